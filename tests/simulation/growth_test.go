package simulation

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func TestWatchersShareCallsThatReadOnlyTheHolders(t *testing.T) {
	simulate(t, 1, func(w *world) {
		const watchers = 100
		other, h := w.newHost(), w.newHost()
		lease := w.hold(other, "leader", holdfast.WithTTL(time.Hour))
		next := w.acquire(other, "leader")
		w.acquire(other, "leader")
		ctx, cancel := context.WithCancel(w.Context())
		defer cancel()
		var yields, waitersSeen atomic.Int64
		for range watchers {
			go func() {
				for status := range h.Watch(ctx, "leader") {
					yields.Add(1)
					waitersSeen.Add(int64(len(status.Waiters)))
				}
			}()
		}
		w.pass(time.Second)
		polls := h.link.Record(testenv.Script)
		commandsBefore := w.servers[0].CommandCount()
		w.pass(time.Second)
		if commands := w.servers[0].CommandCount() - commandsBefore; polls.Count() != 4 || commands > 4*6 {
			w.Errorf("%d polls in a second, with %d commands", polls.Count(), commands)
		}
		w.must(lease.Release(ctx))
		next.succeeded(w)
		if w.pass(time.Second); yields.Load() != 2*watchers || waitersSeen.Load() != (2+1)*watchers {
			w.Errorf("the watchers had %d statuses, with %d waiters", yields.Load(), waitersSeen.Load())
		}
		cancel()
		w.pass(0)
		before := polls.Count()
		if w.pass(time.Second); polls.Count() > before {
			w.Error("the polls go on with no watcher")
		}
	})
}

func TestOnlyTheHeadOfAQueueKeepsPaceWithTheHolder(t *testing.T) {
	for name, hold := range map[string]func(*world) (leave func()){
		"short TTL": func(w *world) func() {
			h := w.newHost()
			w.hold(h, "job", holdfast.WithTTL(time.Second))
			return func() { _ = h.Close() }
		},
		"foreign": func(w *world) func() {
			w.must(w.servers[0].Set("job", "foreign"))
			return func() { w.servers[0].Del("job") }
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				leave, h := hold(w), w.newHost()
				first := w.acquire(h, "job")
				for range 70 {
					w.acquire(h, "job")
				}
				far := w.newHost()
				w.acquire(far, "job")
				asked := far.link.Record(testenv.Script)
				if w.pass(6 * time.Second); asked.Count() > 0 {
					w.Errorf("a waiter far from the head asked %d times between heartbeats", asked.Count())
				}
				leave()
				if first.succeeded(w); first.at > 7100*time.Millisecond {
					w.Errorf("the head got the lock at %s", first.at)
				}
			})
		})
	}
}

func TestWaiterThatBecomesTheHeadBehindAForeignHolderPolls(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.must(w.servers[0].Set("job", "foreign"))
		h := w.newHost()
		for range 70 {
			w.acquire(h, "job", holdfast.WithWait(time.Second))
		}
		last := w.acquire(h, "job")
		w.pass(2 * time.Second)
		w.servers[0].Del("job")
		if last.succeeded(w); last.at > 2100*time.Millisecond {
			w.Errorf("it got the lock at %s", last.at)
		}
	})
}

func numbered(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf("job%04d", i))
	}
	return names
}

func TestFreeNamesOfAGroupTakeAFewRoundTrips(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		w.warmUp(h)
		h.link.Distance(500 * time.Microsecond)
		group, err := h.AcquireAll(w.Context(), numbered(1000))
		if w.must(err); len(group.Leases()) != 1000 || w.now() > 12*time.Millisecond {
			w.Errorf("%d leases took %s", len(group.Leases()), w.now())
		}
	})
}

func TestGroupHoldsNothingBeyondTheNameThatItWaitsFor(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h, events := w.newObservedHost()
		names := numbered(8)
		blocker := w.hold(w.newHost(), names[3])
		group := start(w, func() (*holdfast.Group, error) {
			return h.AcquireAll(w.Context(), names, holdfast.WithMinHold(time.Hour))
		})
		w.pass(100 * time.Millisecond)
		for _, name := range names[4:] {
			w.wantFree(name)
		}
		events.want(holdfast.EventGranted, 0, 0, 0)
		events.want(holdfast.EventGaveUp)
		w.must(blocker.Release(w.Context()))
		if got := len(group.succeeded(w).Leases()); got != len(names) {
			w.Errorf("it has %d leases", got)
		}
	})
}

func TestRenewalsThatAreDueTogetherShareCalls(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithTTL(ttl))
		h.link.Distance(time.Millisecond)
		group, err := h.AcquireAll(w.Context(), numbered(500))
		w.must(err)
		long, err := h.Resume(w.Context(), "job0007", group.Leases()[7].Token(), holdfast.WithTTL(time.Hour))
		w.must(err)
		w.servers[0].Del("job0009")
		calls := h.link.Record(testenv.Command("evalsha"))
		if w.pass(ttl / 2); calls.Count() > 50 {
			w.Errorf("500 renewals took %d calls", calls.Count())
		}
		for i, lease := range group.Leases() {
			if left := w.servers[0].TTL(lease.Name()); (lease.Err() != nil) != (i == 9) || i != 9 && left < 2*ttl/3 {
				w.Errorf("%s has %v, and its key %s", lease.Name(), lease.Err(), left)
			}
		}
		if left := w.servers[0].TTL("job0007"); left < time.Until(long.Expiry()) {
			w.Errorf("a renewal has shortened a lock to %s", left)
		}
	})
}
