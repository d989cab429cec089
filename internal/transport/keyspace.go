package transport

import (
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A proxy such as twemproxy or Envoy sends a script to the shard of its first key, or to any shard if it has none.
// A merged call would then take locks on a shard where nobody else looks for them. So calls are merged only after a
// proof that the address is one keyspace: scripts of the very form of a merged call each write several keys, and
// every one of those is then found by a command that names it alone.

const (
	// So many keys make it all but certain that one belongs to any shard that has a tenth of them, and so many
	// scripts that one goes astray if they are sent to shards at random.
	proofScripts, keysPerProofScript = 16, 8
	// After a failure the next proof waits this long at first, and twice as long each time.
	minProofPause, maxProofPause = 250 * time.Millisecond, 10 * time.Minute
)

var (
	writeProbes = NewScript(`for _, key in ipairs(KEYS[1] and KEYS or ARGV) do redis.call('SET', key, '', 'PX', '10000') end return {}`)
	findProbe   = NewScript(`return {redis.call('EXISTS', KEYS[1])}`)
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
	}
	if k.proven.Load() {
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
	k.proving = false
	k.pause = min(max(2*k.pause, minProofPause), maxProofPause)
	k.notBefore = time.Now().Add(k.pause)
}

func (n *node) proveKeyspace() bool {
	onCluster := n.address != ""
	if onCluster {
		info, _ := read(background, n.connections, func(via commander) (string, error) { return via.Info(background, "server").Result() })
		if !mayWriteAcrossSlots(info) {
			return false
		}
	}
	probes := n.probeKeys()
	if probes == nil {
		return false
	}

	var commands []Command
	for keys := range slices.Chunk(probes, keysPerProofScript) {
		command := Command{Script: writeProbes, Keys: keys}
		if onCluster { // where a merged call cannot declare its keys
			command = Command{Script: writeProbes, Args: keys}
		}
		commands = append(commands, command)
	}
	failed := func(r Result) bool { return r.Fault != nil }
	written := !slices.ContainsFunc(exchange{connections: n.connections}.run(commands), failed)
	if written && onCluster {
		// A hook that renames keys sees only those that are declared, as a lone call's are.
		found := exchange{connections: n.connections}.run([]Command{{Script: findProbe, Keys: probes[:1]}})
		written = slices.Equal(found[0].Reply, []string{"1"})
	}

	w := n.connections.borrow()
	pipe := w.Pipeline()
	deletions := make([]*redis.IntCmd, len(probes))
	for i, probe := range probes {
		deletions[i] = pipe.Del(background, probe)
	}
	_, err := pipe.Exec(background) // each command has its own error
	n.connections.giveBack(w, err)
	missed := func(deletion *redis.IntCmd) bool { return deletion.Val() != 1 }
	return written && !slices.ContainsFunc(deletions, missed)
}

// probeKeys returns new names that are spread over the node's slots, or nil if it has too few.
func (n *node) probeKeys() (keys []string) {
	const wanted, maxTries = proofScripts * keysPerProofScript, 1 << 16
	stem := n.transport.namespace + "probe:" + rand.Text()[:8]
	for i := range int64(maxTries) {
		if key := stem + strconv.FormatInt(i, 36); n.has(key) {
			keys = append(keys, key)
		}
		if len(keys) == wanted {
			return keys
		}
	}
	return nil
}

// mayWriteAcrossSlots takes a cluster node's reply to INFO. Valkey 9.0.0 and 9.0.1 load a script's writes from the
// append-only file as if all were in one slot, and may then fail to start. A server that does not say what it is
// could be one of those.
func mayWriteAcrossSlots(info string) bool {
	lines := strings.Fields(info)
	identified := strings.Contains(info, "redis_version:")
	return identified && !slices.Contains(lines, "valkey_version:9.0.0") && !slices.Contains(lines, "valkey_version:9.0.1")
}
