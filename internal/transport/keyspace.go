package transport

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A proxy such as twemproxy or Envoy sends a script to the shard of its first key. A merged call would then take
// locks on a shard where nobody else looks for them. So calls are merged only once the address has been shown to
// be one keyspace: scripts that start with many different keys all find the same marker, and a script with no
// key at all, which such a proxy cannot route, is answered. On a cluster node the marker is an undeclared key,
// as those of a merged call are there, so a server that forbids those fails the proof too.

const (
	// keyspaceProbes makes it all but certain that one goes to any shard that has a tenth of the keys.
	keyspaceProbes = 128
	// After a failure the next proof waits this long at first, and twice as long each time.
	minProofPause, maxProofPause = 250 * time.Millisecond, 10 * time.Minute
)

var (
	setMarker   = NewScript(`return {redis.call('SET', KEYS[1], '', 'PX', '10000').ok}`)
	findMarker  = NewScript(`return {redis.call('EXISTS', KEYS[2])}`)
	findStray   = NewScript(`return {redis.call('EXISTS', ARGV[1])}`)
	clearMarker = NewScript(`return {redis.call('DEL', KEYS[1])}`)
	keyless     = NewScript(`return {1}`)
)

// keyspace is what is known of a node's.
type keyspace struct {
	proven atomic.Bool

	mu        sync.Mutex
	proving   bool
	pause     time.Duration
	notBefore time.Time
}

// isOneKeyspace answers at once, and starts a proof if one is due.
func (n *node) isOneKeyspace() bool {
	k := &n.keyspace
	if n.address == "" && n.transport.slotted.Load() {
		return false // a cluster behind a proxy
	} else if k.proven.Load() {
		return true
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.proving && !time.Now().Before(k.notBefore) {
		k.proving = true
		n.transport.mail.tasks.Go(func() { k.conclude(n.proveKeyspace()) })
	}
	return false
}

func (k *keyspace) conclude(proven bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.proven.Store(proven)
	k.proving, k.pause = false, min(max(2*k.pause, minProofPause), maxProofPause)
	k.notBefore = time.Now().Add(k.pause)
}

func (n *node) proveKeyspace() bool {
	newKey := func() string { return n.ownName("probe:", "") }
	marker, via := newKey(), exchange{rdb: n.rdb}
	commands := []Command{{Script: setMarker, Keys: []string{marker}}}
	for range keyspaceProbes {
		find := Command{Script: findMarker, Keys: []string{newKey(), marker}}
		if find.Keys[0] == "" || marker == "" {
			return false
		} else if n.address != "" {
			find = Command{Script: findStray, Keys: find.Keys[:1], Args: []string{marker}}
		}
		commands = append(commands, find)
	}
	commands = append(commands, Command{Script: clearMarker, Keys: []string{marker}})
	failed := func(r Result) bool { return r.Fault != nil || !slices.Equal(r.Reply, []string{"1"}) }
	// With their sources, since a script that had to be taught first would run out of turn.
	return !slices.ContainsFunc(via.pipeline(commands, true)[1:], failed) && !failed(via.pipeline([]Command{{Script: keyless}}, true)[0])
}
