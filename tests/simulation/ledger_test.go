package simulation

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/embedded"
)

// An attempt is one call for a lock. Its number is the owner's label, so the server's keys lead back to it.
type attempt struct {
	number  int
	host    *host
	mode    holdfast.Mode
	permits int
	began   time.Duration

	// The rest is guarded by the ledger's mutex. A time is zero until it has come.
	name                  string
	queued, granted, left time.Duration
	lease                 *holdfast.Lease
}

func (a *attempt) String() string {
	return fmt.Sprintf("attempt %d (%s on %q, began %s, queued %s, granted %s, left %s)", a.number, a.mode, a.name, a.began, a.queued, a.granted, a.left)
}

// A ledger checks the promises as things happen.
type ledger struct {
	*world
	faults episodes

	mu       sync.Mutex
	attempts []*attempt
	grants   []*attempt               // with one lease each
	foreign  map[string]time.Duration // until when a SETNX client holds a name
}

func (l *ledger) begin(h *host, mode holdfast.Mode, permits int) *attempt {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := &attempt{number: len(l.attempts), host: h, mode: mode, permits: permits, began: l.now()}
	l.attempts = append(l.attempts, a)
	return a
}

func (l *ledger) leave(a *attempt) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a.left = l.now()
}

func (l *ledger) breach(a *attempt, format string, args ...any) {
	l.Errorf("at %s, %s: %v\nits faults: %v", l.now(), fmt.Sprintf(format, args...), a, l.faults.touching(a.host, a.began, l.now()))
}

type attemptKey struct{}

func (l *ledger) observe(event holdfast.Event) {
	a, ok := event.Context.Value(attemptKey{}).(*attempt)
	if !ok {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch now := l.now(); {
	case event.Kind == holdfast.EventWaiting:
		a.name, a.queued = event.Name, now
	case event.Kind == holdfast.EventLost && errors.Is(event.Err, holdfast.ErrLost) && !errors.Is(event.Err, holdfast.ErrRevoked):
		// A lease outlasts half a TTL without its server.
		if l.faults.cutOff(a.host, now-ttl, now) < ttl/4 {
			l.breach(a, "a lease was lost while its server could be reached (%v)", event.Err)
		}
	}
}

// enter is called by the holder. It checks promises 1 to 4, and 6.
func (l *ledger) enter(a *attempt, lease *holdfast.Lease) {
	if lease.Err() != nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	a.name, a.granted, a.lease = lease.Name(), l.now(), lease
	grant := *a
	if l.now() < l.foreign[a.name] {
		l.breach(a, "a SETNX client holds the lock")
	}
	permits := a.permits
	for _, other := range l.grants {
		if other.name != a.name {
			continue
		}
		conflicts := other.mode != a.mode || a.mode == holdfast.ModeExclusive
		// The context, unlike Err, does not read the clock: the holder must have been told.
		if other.lease.Context().Err() == nil {
			if permits += other.permits; conflicts || a.mode == holdfast.ModeSemaphore && permits > semaphoreLimit {
				l.breach(a, "the lock is held by %v", other)
			}
		}
		if fence := other.lease.Fence(); fence == lease.Fence() || fence > lease.Fence() && (conflicts || other.granted < a.began) {
			l.breach(a, "fence %d came after %d of %v", lease.Fence(), fence, other)
		}
		if l.keptItsPlace(a) && a.queued < other.began && other.lease.Fence() < lease.Fence() {
			l.breach(a, "the waiter was overtaken by %v", other)
		}
	}
	l.grants = append(l.grants, &grant)
}

// keptItsPlace reports whether a waiter has been in reach since before it came.
func (l *ledger) keptItsPlace(a *attempt) bool {
	return !l.isQuorum() && a.queued > 0 && len(l.faults.touching(a.host, a.began-ttl, l.now())) == 0
}

// enterForeign is for a SETNX client that has just got a name.
func (l *ledger) enterForeign(name string, hold time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.foreign[name] = l.now() + hold
	for _, other := range l.grants {
		if other.name == name && other.lease.Context().Err() == nil {
			l.breach(other, "SETNX got in")
		}
	}
}

// giveBackLimit is how long a caller that leaves tries to tell the server.
const giveBackLimit = 5 * time.Second

// inspect checks that every key expires, and that no lock stays taken for a caller that has left.
func (l *ledger) inspect(server *embedded.Server) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range server.Keys() {
		if server.TTL(key) <= 0 && server.Exists(key) {
			l.Errorf("%q has no TTL", key)
		}
		for _, owner := range owners(server, key) {
			a := l.attempts[owner]
			// Old data can bring a grant back.
			excused := l.faults.cutOff(a.host, a.began, a.left+giveBackLimit) > 0 || len(l.faults.touching(nil, a.began, l.now())) > 0
			if a.left > 0 && l.now() > a.left+giveBackLimit && !excused {
				l.breach(a, "%q is taken with no holder", key)
				a.left = 0 // once is enough
			}
		}
	}
}

// owners returns the attempts whose grants a key has, by the stored format.
func owners(server *embedded.Server, key string) (numbers []int) {
	var grants []string
	if value, _ := server.Get(key); strings.HasPrefix(value, "hf1:h:") {
		grants = append(grants, value)
	} else if name, _, isShares := strings.Cut(key, ":~hf:shares"); isShares {
		for _, holders := range slices.DeleteFunc(server.Keys(), func(k string) bool { return !strings.HasPrefix(k, name+":~hf:holders") }) {
			ids, _ := server.ZMembers(holders)
			for _, id := range ids {
				if end, _ := server.ZScore(holders, id); int64(end) > time.Now().UnixMilli() {
					grants = append(grants, server.HGet(key, id))
				}
			}
		}
	}
	for _, grant := range grants {
		label, _ := url.QueryUnescape(grant[strings.LastIndex(grant, ":")+1:])
		if number, err := strconv.Atoi(label); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers
}
