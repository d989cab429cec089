package simulation

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// holdMany takes the locks all at once, with a TTL that ttlOf gives for each.
func (w *world) holdMany(h *host, count int, ttlOf func(i int) time.Duration) []*holdfast.Lease {
	leases := make([]*holdfast.Lease, count)
	var wg sync.WaitGroup
	for i, name := range numbered(count) {
		wg.Go(func() {
			var err error
			if leases[i], err = h.Acquire(w.Context(), name, holdfast.WithTTL(ttlOf(i))); err != nil {
				w.Error(err)
			}
		})
	}
	wg.Wait()
	return leases
}

// newMergingHost returns a host that has shown its server to be one keyspace, and has taught it the usual scripts.
func (w *world) newMergingHost(opts ...holdfast.ClientOption) *host {
	h := w.newHost(opts...)
	h.link.Distance(time.Millisecond)
	for range 2 {
		w.must(h.DoAll(w.Context(), []string{"w", "a", "r", "m", "u", "p"}, func(context.Context, *holdfast.Group) error { return nil }))
		w.pass(time.Second)
	}
	return h
}

// newClientWithTwoConnections returns a client that has one for renewals, and one for all else.
func (w *world) newClientWithTwoConnections(h *host) *holdfast.Client {
	options := h.link.Options()
	options.PoolSize, options.PipelinePoolSize = 2, -1
	options.ReadTimeout = time.Minute
	rdb := redis.NewClient(options)
	w.Cleanup(func() { _ = rdb.Close() })
	locks, err := holdfast.New(struct{ *redis.Client }{rdb}) // a wrapper gets no spare connections
	w.must(err)
	w.Cleanup(func() { _ = locks.Close() })
	w.must(locks.Do(w.Context(), "warm", nothing))
	return locks
}

func (w *world) wantAllHeld(leases []*holdfast.Lease) {
	w.Helper()
	if lost := slices.DeleteFunc(slices.Clone(leases), func(l *holdfast.Lease) bool { return l.Err() == nil }); len(lost) > 0 {
		w.Errorf("%d of %d leases were lost, as: %v", len(lost), len(leases), lost[0].Err())
	}
}

// offer makes calls at a steady rate, each for a new name and with half a second to be granted. It returns how many were.
func (w *world) offer(h *host, perSecond int, d time.Duration) int {
	var granted atomic.Int64
	var wg sync.WaitGroup
	for range perSecond * int(d/time.Second) {
		name := w.now().String()
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(w.Context(), 500*time.Millisecond)
			defer cancel()
			if h.Do(ctx, name, nothing) == nil {
				granted.Add(1)
			}
		})
		time.Sleep(time.Second / time.Duration(perSecond))
	}
	wg.Wait()
	return int(granted.Load())
}

// A lane limits its requests in flight.
func TestClientRecoversFromABurstOnALimitedLink(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newMergingHost(holdfast.WithTTL(3 * time.Second))
		w.warmUp(h)
		kept := w.hold(h, "kept")
		h.link.Throttle(8 << 10)
		before := w.offer(h, 5, 2*time.Second)
		during := w.offer(h, 500, 3*time.Second)
		w.offer(h, 5, 4*time.Second)
		if after := w.offer(h, 5, 4*time.Second); before < 10 || during > 750 || after < 18 {
			w.Errorf("%d of 10 were granted before the burst, %d of 1,500 in it, and %d of 20 from 5 s after it", before, during, after)
		}
		w.must(kept.Err())
	})
}

// A lane that is behind puts off hopeless requests.
func TestOverloadedLinkCarriesTheCallsThatCanStillBeGranted(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newMergingHost()
		w.warmUp(h)
		h.link.Throttle(32 << 10) // enough for about 200 merged calls a second
		due := w.now() + 4*time.Second
		patient := start(w, func() (*holdfast.Lease, error) {
			time.Sleep(3 * time.Second)
			return h.Acquire(w.Context(), "patient")
		})
		if granted := w.offer(h, 500, 5*time.Second); granted < 600 || granted > 1250 {
			w.Errorf("%d of 2,500 were granted in 5 s", granted)
		}
		patient.succeeded(w)
		if patient.at > due {
			w.Errorf("a call with no deadline was granted at %s, and not by %s", patient.at, due)
		}
	})
}

// Only a few ids are barred before their answers have come.
func TestCallersThatLeaveASlowServerAreUndoneTogether(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, names := w.newMergingHost(), numbered(200)
		w.warmUp(h)
		h.link.Delay(200 * time.Millisecond)
		calls := h.link.Record(testenv.Script)
		ctx, cancel := context.WithTimeout(w.Context(), 50*time.Millisecond)
		defer cancel()
		for _, name := range names {
			w.run(func() error { return errOf(h.Acquire(ctx, name)) })
		}
		if w.pass(10 * time.Second); w.taken(names) > 0 || calls.Count() > len(names)/2 {
			w.Errorf("%d locks are left after %d calls", w.taken(names), calls.Count())
		}
	})
}

func TestDeadConnectionDoesNotHoldUpALaneThatHasShrunk(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.readTimeout = time.Minute
		h := w.newMergingHost()
		slow := h.link.Delay(100 * time.Millisecond)
		w.holders(h, "slow")
		slow.Lift()
		defer h.link.HoldReplies(testenv.First(1, testenv.Script)).Lift()
		w.run(func() error { return errOf(h.Status(w.Context(), "dead")) })
		began := w.now()
		for range 10 {
			w.must(h.Do(w.Context(), "job", nothing))
		}
		if took := w.now() - began; took > time.Second {
			w.Errorf("ten calls took %s", took)
		}
	})
}

// A caller that leaves costs one release.
func TestCallerThatLeavesCostsOneRelease(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		w.warmUp(h)
		w.must(w.hold(h, "cooling", holdfast.WithMinHold(time.Second)).Release(w.Context())) // teaches the general release
		h.link.Distance(400 * time.Millisecond)
		sent := h.link.Record(testenv.Script)
		ctx, cancel := context.WithTimeout(w.Context(), 100*time.Millisecond)
		defer cancel()
		w.wantError(errOf(h.Acquire(ctx, "job")), context.DeadlineExceeded, "job")
		w.pass(time.Minute)
		if sent.Count() != 2 {
			w.Errorf("it cost %d requests", sent.Count())
		}
		w.wantFree("job")
	})
}

// A request that has yet to leave is replaced.
func TestRequestThatWaitsForItsTurnIsNotQueuedAgain(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		locks := w.newClientWithTwoConnections(h)
		stall := h.link.HoldReplies(testenv.First(1, testenv.Script))
		w.run(func() error { return errOf(locks.Status(w.Context(), "first")) })
		sent := h.link.Record(mentions("job"))
		waiter := start(w, func() (*holdfast.Lease, error) {
			return locks.Acquire(w.Context(), "job", holdfast.WithTTL(3*time.Second))
		})
		w.pass(4500 * time.Millisecond) // in which it asks three more times
		stall.Lift()
		waiter.succeeded(w)
		if sent.Count() != 1 {
			w.Errorf("%d requests were sent", sent.Count())
		}
	})
}

// Releases leave first.
func TestReleaseLeavesAheadOfTheRequestsThatWait(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		locks := w.newClientWithTwoConnections(h)
		lease, err := locks.Acquire(w.Context(), "job")
		w.must(err)
		stall := h.link.HoldReplies(testenv.First(1, testenv.Script))
		for _, name := range numbered(10) {
			w.run(func() error { return errOf(locks.Status(w.Context(), name)) })
		}
		release := w.run(func() error { return lease.Release(w.Context()) })
		sent := h.link.Record(mentions(append(numbered(10), "job")...))
		stall.Lift()
		release.succeeded(w)
		// The first is the stalled request again, whose script the server did not know.
		if position := slices.IndexFunc(sent.Requests(), mentions("job")); position < 0 || position > 1 {
			w.Errorf("the release left after %d other requests", position)
		}
	})
}

// Renewals keep connections of their own.
func TestStalledRequestsLeaveAConnectionForRenewals(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		locks := w.newClientWithTwoConnections(h)
		lease, err := locks.Acquire(w.Context(), "job", holdfast.WithTTL(3*time.Second))
		w.must(err)
		defer h.link.HoldReplies(mentions("stalled")).Lift()
		for range 4 {
			w.run(func() error { return errOf(locks.Status(w.Context(), "stalled")) })
		}
		w.pass(10 * time.Second)
		w.must(lease.Err())
	})
}

// Time behind the client's other releases does not count against one.
func TestShutdownOnASlowLinkLeavesNoLock(t *testing.T) {
	simulate(t, 1, func(w *world) {
		const count = 1000
		h := w.newMergingHost(holdfast.WithTTL(time.Hour))
		leases := w.holdMany(h, count, func(int) time.Duration { return time.Hour })
		w.pass(2 * time.Second)
		h.link.Throttle(12 << 10)
		sent := h.link.Carried()
		var failures atomic.Int64
		for _, lease := range leases {
			go func() {
				if lease.Release(w.Context()) != nil {
					failures.Add(1)
				}
			}()
		}
		began := w.now()
		w.must(h.Shutdown(w.Context()))
		if left := w.taken(numbered(count)); left > 0 || failures.Load() > 0 || w.now()-began < 6*time.Second {
			w.Errorf("%d locks are left and %d releases failed, after %s", left, failures.Load(), w.now()-began)
		}
		if each := (h.link.Carried() - sent) / count; each > 300 {
			w.Errorf("a release cost %d bytes", each)
		}
	})
}

// Renewals are merged whatever their TTLs.
func TestRenewalsAreMergedWhateverTheirTTLs(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newMergingHost()
		leases := w.holdMany(h, 500, func(i int) time.Duration { return ttl + time.Duration(i%50)*time.Millisecond })
		w.pass(2 * time.Second)
		calls := h.link.Record(testenv.Script)
		w.pass(ttl / 3)
		if calls.Count() > 30 {
			w.Errorf("a round took %d calls", calls.Count())
		}
		w.wantAllHeld(leases)
	})
}

// Once one grant has been missing, renewals bring what puts theirs back.
func TestRestoresInAKnownWindowAreMerged(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newMergingHost(holdfast.WithRecovery(ttl))
		h.link.BlackHoleSubscribers() // so that only their renewals tell them
		leases := w.holdMany(h, 500, func(int) time.Duration { return ttl })
		w.wipe(0)
		w.pass(ttl/3 - time.Second)
		w.must(leases[0].Renew(w.Context()))
		calls := h.link.Record(testenv.Script)
		w.pass(ttl / 4)
		if calls.Count() > 30 || w.taken(numbered(500)) != 500 {
			w.Errorf("%d calls restored %d locks", calls.Count(), w.taken(numbered(500)))
		}
		w.pass(2 * ttl)
		w.wantAllHeld(leases)
	})
}

// A pipeline spells a script out once.
func TestScriptIsSpelledOutOnceInAPipeline(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newMergingHost()
		w.must(h.rdb.ScriptFlush(w.Context()).Err())
		sources := h.link.Record(testenv.Command("eval"))
		var wg sync.WaitGroup
		for _, name := range numbered(200) {
			wg.Go(func() { w.holders(h, name) })
		}
		wg.Wait()
		if count := sources.Count(); count == 0 || count > 8 {
			w.Errorf("the source was sent %d times", count)
		}
	})
}

// A busy watcher keeps only the newest reading.
func TestBusyWatcherKeepsOnlyTheNewestReading(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithTTL(time.Hour))
		for i := range 100 {
			w.hold(h, "job", holdfast.Shared(), holdfast.WithOwner(fmt.Sprintf("%0250d", i)))
		}
		heap := func() int {
			runtime.GC()
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			return int(stats.HeapAlloc)
		}
		var sizes []int
		for status, err := range h.Watch(w.Context(), "job") {
			w.must(err)
			sizes = append(sizes, len(status.Holders))
			if len(sizes) == 2 {
				break
			}
			w.pass(time.Second)
			before := heap()
			for range 60 { // each reading has some 50 KB
				w.hold(h, "job", holdfast.Shared())
				w.pass(300 * time.Millisecond)
			}
			if growth := heap() - before; growth > 3<<19 {
				w.Errorf("the heap has grown by %d bytes", growth)
			}
		}
		if sizes[1] != 160 {
			w.Errorf("the loop came back to %d holders", sizes[1])
		}
	})
}
