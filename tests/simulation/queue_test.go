package simulation

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// wantWaiters takes the owners of those who wait for "job".
func (w *world) wantWaiters(h *host, want ...string) {
	w.Helper()
	status, err := h.Status(w.Context(), "job")
	w.must(err)
	var got []string
	for _, waiter := range status.Waiters {
		got = append(got, waiter.Owner)
	}
	if !slices.Equal(got, want) {
		w.Errorf("the waiters are %q, want %q", got, want)
	}
}

func TestFullQueueTurnsAwayOnlyNewcomers(t *testing.T) {
	for mode, opts := range modes {
		t.Run(string(mode), func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				h := w.newHost(holdfast.WithMaxWaiters(2))
				as := func(owner string, more ...holdfast.Option) []holdfast.Option {
					return slices.Concat(opts, more, []holdfast.Option{holdfast.WithOwner(owner)})
				}
				lease := w.hold(h, "job")
				w.acquire(h, "job", as("a")...)
				second := w.acquire(h, "job", as("b")...)

				_, err := w.acquire(h, "job", as("c")...).result(w)
				w.wantNow(0)
				w.wantError(err, holdfast.ErrQueueFull, "waiting ahead: 2")
				var locked *holdfast.LockedError
				if !errors.As(err, &locked) || locked.Name != "job" || !errors.Is(err, holdfast.ErrLocked) {
					w.Errorf("%v does not say which lock is held", err)
				}
				_, err = h.AcquireAll(w.Context(), []string{"free", "job"}, opts...)
				w.wantError(err, holdfast.ErrQueueFull, "job")
				w.wantFree("free")

				w.acquire(h, "job", as("urgent", holdfast.WithHeadStart(time.Second))...)
				w.pass(time.Minute)
				w.wantWaiters(h, "urgent", "a", "b")
				if second.returned() {
					w.Errorf("a caller in the queue was sent away: %v", second.err)
				}
				w.must(lease.Release(w.Context()))
			})
		})
	}
}

func TestWaiterWhosePlaceWasLostIsNoNewcomer(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, other := w.newHost(holdfast.WithMaxWaiters(1)), w.newHost()
		w.hold(other, "job")
		first := w.acquire(h, "job", holdfast.WithOwner("first"), holdfast.WithTTL(3*time.Second))
		w.pass(time.Second)
		w.acquire(other, "job", holdfast.WithOwner("second"))
		outage := h.link.BlackHole()
		w.pass(5 * time.Second)
		outage.Lift()
		w.pass(10 * time.Second)
		w.wantWaiters(other, "first", "second")
		if first.returned() {
			w.Error(first.err)
		}
	})
}

func TestWaitersKeepTheirOrderThroughAnOutageThatOutlastsTheirPlaces(t *testing.T) {
	simulate(t, 1, func(w *world) {
		observer := w.newHost()
		w.hold(observer, "job")
		owners := []string{"a", "b", "c"}
		var hosts []*host
		for _, owner := range owners {
			h := w.newHost()
			hosts = append(hosts, h)
			w.acquire(h, "job", holdfast.WithOwner(owner), holdfast.WithTTL(4*time.Second))
			w.pass(100 * time.Millisecond)
		}
		var outages []*testenv.Rule
		for _, h := range hosts {
			outages = append(outages, h.link.Refuse())
			h.link.Cut()
		}
		w.pass(5 * time.Second)
		w.wantWaiters(observer)
		for _, outage := range slices.Backward(outages) {
			outage.Lift()
			w.pass(3 * time.Second)
		}
		w.wantWaiters(observer, owners...)
	})
}

func TestHeadStartPassesOnlyThoseWhoCameWithinIt(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		lease := w.hold(h, "job")
		old := w.acquire(h, "job", holdfast.WithOwner("old"))
		w.pass(10 * time.Second)
		w.acquire(h, "job", holdfast.WithOwner("recent"))
		w.pass(time.Second)
		for _, owner := range []string{"z", "y", "x"} { // all in one instant
			w.acquire(h, "job", holdfast.WithOwner(owner), holdfast.WithHeadStart(5*time.Second))
		}
		w.pass(time.Minute)
		w.wantWaiters(h, "old", "z", "y", "x", "recent")
		if status, _ := h.Status(w.Context(), "job"); status.Waiters[1].Waited != time.Minute {
			w.Errorf("it is shown as having waited %s", status.Waiters[1].Waited)
		}
		w.must(lease.Release(w.Context()))
		old.succeeded(w)
	})
}

func TestReaderWithAHeadStartJoinsTheReadersAheadOfARecentWriter(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		w.hold(h, "job", holdfast.Shared())
		w.acquire(h, "job")
		w.pass(time.Second)
		if w.acquire(h, "job", holdfast.Shared(), holdfast.WithHeadStart(time.Second/2)).returned() {
			w.Error("a reader passed a writer that had waited for longer than its head start")
		}
		w.acquire(h, "job", holdfast.Shared(), holdfast.WithHeadStart(2*time.Second)).succeeded(w)
		w.wantNow(time.Second)
	})
}

func TestChangedLimitReachesThoseWhoWait(t *testing.T) {
	simulate(t, 1, func(w *world) {
		var limit, running, most atomic.Int64
		limit.Store(10)
		h := w.newHost(holdfast.WithTTL(3 * time.Second))
		for range 100 {
			w.run(func() error {
				return h.Do(w.Context(), "api", func(context.Context, *holdfast.Lease) error {
					most.Store(max(most.Load(), running.Add(1)))
					defer running.Add(-1)
					time.Sleep(2 * time.Second)
					return nil
				}, holdfast.SemaphoreFunc(func() int { return int(limit.Load()) }))
			})
		}
		_, err := h.TryAcquire(w.Context(), "api", holdfast.Semaphore(10))
		w.wantError(err, holdfast.ErrLocked, "(holding: 10, waiting: 90)")

		for _, next := range []int64{2, 0, 5} {
			limit.Store(next)
			w.pass(3500 * time.Millisecond) // a heartbeat, and a job
			most.Store(running.Load())
			w.pass(4 * time.Second)
			if most.Load() != next {
				w.Errorf("%d ran at once under a limit of %d", most.Load(), next)
			}
		}
	})
}

func TestQueueOptionsAreRefusedWhereThereIsNoQueue(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h := w.newHost()
		sent := h.link.Record(testenv.Script)
		try := func(opts ...holdfast.Option) error { return errOf(h.Acquire(w.Context(), "job", opts...)) }
		for _, option := range []holdfast.Option{holdfast.WithMaxWaiters(1), holdfast.WithHeadStart(time.Second)} {
			w.wantError(try(option, holdfast.WithPolling(time.Second)), holdfast.ErrInvalid, "polls")
			if w.isQuorum() {
				w.wantError(try(option), errors.ErrUnsupported, "no queue")
			}
		}
		w.wantError(try(holdfast.WithMaxWaiters(0)), holdfast.ErrInvalid, "at least 1")
		w.wantError(try(holdfast.WithHeadStart(-1)), holdfast.ErrInvalid, "head start")
		w.wantError(try(holdfast.WithHeadStart(31*24*time.Hour)), holdfast.ErrInvalid, "30 days")
		w.wantError(try(holdfast.SemaphoreFunc(nil)), holdfast.ErrInvalid, "nil")
		if sent.Count() > 0 {
			w.Error("a request was sent")
		}
	})
}

// A waiter's limit may fall after its place was stored. The test raises the limit in the stored place instead.
func TestWaiterGivesBackAHandOffThatItsLimitForbids(t *testing.T) {
	simulate(t, 1, func(w *world) {
		var limit atomic.Int64
		h, server := w.newHost(), w.servers[0]
		changing := holdfast.SemaphoreFunc(func() int { return int(limit.Load()) })
		held := w.hold(w.newHost(), "job", holdfast.Semaphore(1))
		paused := w.acquire(h, "job", changing)
		w.pass(time.Second)
		for _, key := range server.Keys() {
			ids, _ := server.HKeys(key)
			for _, id := range ids {
				server.HSet(key, id, strings.Replace(server.HGet(key, id), " semaphore 1 0 ", " semaphore 1 1 ", 1))
			}
		}
		later := w.acquire(h, "job", changing)

		w.must(held.Release(w.Context()))
		if w.pass(time.Second); paused.returned() {
			w.Fatalf("under a limit of zero it returned with %v", paused.err)
		}
		w.wantFree("job")
		limit.Store(1)
		if paused.succeeded(w); later.returned() {
			w.Error("it has lost its place")
		}
	})
}
