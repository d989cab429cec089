package simulation

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func (w *world) acquireAny(h *host, names []string, opts ...holdfast.Option) *call[*holdfast.Lease] {
	return start(w, func() (*holdfast.Lease, error) { return h.AcquireAny(w.Context(), names, opts...) })
}

func TestCallersWhoComeTogetherEachGetAFreeName(t *testing.T) {
	onEachTopology(t, func(w *world) {
		names := numbered(5)
		var calls []*call[*holdfast.Lease]
		for i := range names {
			h := w.newHost()
			h.onEveryLink(func(p *testenv.Proxy) *testenv.Rule { return p.Distance(time.Millisecond + time.Duration(i)) })
			calls = append(calls, w.acquireAny(h, names, holdfast.WithWait(0)))
		}
		taken := map[string]bool{}
		for _, c := range calls {
			taken[c.succeeded(w).Name()] = true
		}
		if len(taken) != len(names) {
			w.Errorf("they took %v", taken)
		}
		w.wantError(errOf(w.acquireAny(w.newHost(), names, holdfast.WithWait(0)).result(w)), holdfast.ErrLocked, names[0])
		w.wantError(errOf(w.acquireAny(w.newHost(), names, holdfast.WithWait(time.Second)).result(w)), holdfast.ErrLocked, names[0])
	})
}

func TestPoolServesItsCallersInOrderAndUndoesExtraGrants(t *testing.T) {
	simulate(t, 1, func(w *world) {
		names := numbered(3)
		all, err := w.newHost().AcquireAll(w.Context(), names)
		w.must(err)
		var waiters []*call[*holdfast.Lease]
		h, events := w.newObservedHost()
		for range 5 {
			waiters = append(waiters, w.acquireAny(h, names, holdfast.WithMinHold(time.Second)))
			w.pass(time.Millisecond)
		}
		w.must(all.Release(w.Context())) // the first waiter is handed all three
		for i, waiter := range waiters {
			if waiter.returned() != (i < 3) {
				w.Fatalf("waiter %d has returned: %t", i, waiter.returned())
			}
		}
		if granted, waited := events.timesOf(holdfast.EventGranted), events.timesOf(holdfast.EventWaiting); len(granted) != 3 || len(waited) != 5 {
			w.Errorf("grants at %v, and waits at %v", granted, waited)
		}
		events.want(holdfast.EventReleased)
		events.want(holdfast.EventGaveUp)

		freed := waiters[1].succeeded(w)
		w.pass(time.Second)
		w.must(freed.Release(w.Context()))
		if got := waiters[3].succeeded(w).Name(); got != freed.Name() || waiters[4].returned() {
			w.Errorf("the next waiter took %s", got)
		}
		for _, name := range names {
			if status, _ := h.Status(w.Context(), name); len(status.Waiters) != 1 {
				w.Errorf("%s has %d waiters", name, len(status.Waiters))
			}
		}
	})
}

func TestPoolOfSemaphoresFillsEachBeforeItWaits(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, count := w.newHost(), map[string]int{}
		for range 6 {
			count[w.acquireAny(h, numbered(3), holdfast.Semaphore(2)).succeeded(w).Name()]++
		}
		if len(count) != 3 || w.acquireAny(h, numbered(3), holdfast.Semaphore(2)).returned() {
			w.Errorf("the permits went to %v, or a seventh was given", count)
		}
	})
}

func TestLastFreeNameOfAThousandTakesAFewRoundTrips(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, names := w.newHost(), numbered(1000)
		for _, name := range names[:999] {
			w.must(w.servers[0].Set(name, "foreign"))
		}
		h.link.Distance(500 * time.Microsecond)
		if got := w.acquireAny(h, names).succeeded(w).Name(); got != names[999] || w.now() > 12*time.Millisecond {
			w.Errorf("it took %s after %s", got, w.now())
		}
	})
}

func TestPoolReportsWhatStopsIt(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h, names := w.newHost(holdfast.WithRecovery(time.Minute)), numbered(3)
		lift := h.onEveryLink((*testenv.Proxy).BlackHole)
		w.wantError(errOf(h.AcquireAny(w.Context(), names, holdfast.WithWait(0))), holdfast.ErrUnavailable, "no answer")
		if w.now() > 5*time.Second {
			w.Errorf("a silent server took %s", w.now())
		}
		lift()
		w.wipeAll()
		w.wantError(errOf(h.AcquireAny(w.Context(), names, holdfast.WithWait(0))), holdfast.ErrRecovering, "more")
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		w.wantError(errOf(h.AcquireAny(ctx, names)), context.DeadlineExceeded, "recovering")
		w.acquireAny(h, names).succeeded(w)
	})
}

func TestBadListsAndIntervalsAreRefusedWithNothingSent(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, ctx := w.newHost(), w.Context()
		sent := h.link.Record(nil)
		all := func(context.Context, *holdfast.Group) error { return nil }
		for cause, names := range map[string][]string{"0 names": nil, "1001 names": numbered(1001), "given twice": {"a", "b", "a"}, "empty": {"a", ""}} {
			w.wantError(errOf(h.AcquireAny(ctx, names)), holdfast.ErrInvalid, cause)
			w.wantError(h.DoAny(ctx, names, nothing), holdfast.ErrInvalid, cause)
			w.wantError(h.DoAll(ctx, names, all), holdfast.ErrInvalid, cause)
		}
		w.wantError(h.DoAny(ctx, []string{"a"}, nil), holdfast.ErrInvalid, "nil")
		w.wantError(h.DoAll(ctx, []string{"a"}, nil), holdfast.ErrInvalid, "nil")
		for _, interval := range []time.Duration{0, -1, 1 << 62} {
			w.wantError(h.Do(ctx, "a", nothing, holdfast.WithPolling(interval)), holdfast.ErrInvalid, "polling interval")
		}
		w.wantError(errOf(h.Once(ctx, "a", -1, nothing)), holdfast.ErrInvalid, "window")
		w.wantError(h.Forget(ctx, ""), holdfast.ErrInvalid, "empty")
		if sent.Count() > 0 {
			w.Errorf("sent %q", sent.Requests())
		}
	})
}

func TestDoAllEndsWithItsFirstLossAndReleasesTheRest(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h := w.newHost()
		err := h.DoAll(w.Context(), []string{"b", "a"}, func(ctx context.Context, g *holdfast.Group) error {
			if lease, _ := holdfast.FromContext(ctx, "b"); lease == nil || g.Lease("b") != lease || g.Lease("c") != nil {
				w.Error("the group or its context does not have the right leases")
			}
			w.must(h.Revoke(ctx, "b"))
			<-ctx.Done()
			return g.Lease("a").Err()
		})
		w.wantError(err, holdfast.ErrRevoked, `"b"`)
		w.pass(0)
		w.wantFree("a")
		w.wantFree("b")
	})
}

func TestPollerTakesNoPlaceAndKeepsToItsInterval(t *testing.T) {
	simulate(t, 1, func(w *world) {
		holder, h := w.newHost(), w.newHost(holdfast.WithPolling(time.Minute))
		lease := w.hold(holder, "job")
		waiter := w.acquire(h, "job")
		polls := w.scriptTimes(h)
		w.pass(5*time.Minute + 30*time.Second)
		if status, _ := holder.Status(w.Context(), "job"); len(status.Waiters) > 0 || len(polls()) < 5 || len(polls()) > 12 || h.link.Subscribers() > 0 {
			w.Errorf("the queue is %v, after polls at %v", status.Waiters, polls())
		}
		w.must(lease.Release(w.Context()))
		waiter.succeeded(w)
	})
}

func TestPoolKeepsANameThroughItsOutage(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, other := w.newHost(), w.newHost()
		w.hold(other, "a")
		b := w.hold(other, "b")
		waiter := w.acquireAny(h, []string{"a", "b"})
		down := h.link.Reject(func(args []string) bool { return slices.Contains(args, "b") }, "CLUSTERDOWN Hash slot not served")
		w.pass(30 * time.Second)
		down.Lift()
		w.must(b.Release(w.Context()))
		if w.pass(5 * time.Minute); !waiter.returned() {
			w.Error("b has been free for five minutes, and AcquireAny has neither taken it nor failed")
		}
	})
}

func TestPoolGivesUpWhenNoNameIsAnswered(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, other := w.newHost(), w.newHost()
		w.hold(other, "a")
		w.hold(other, "b")
		waiter := w.acquireAny(h, []string{"a", "b"})
		h.link.Reject(testenv.Script, "CLUSTERDOWN Hash slot not served")
		if w.pass(30 * time.Second); !waiter.returned() {
			w.Fatal("it still waits")
		}
		w.wantError(errOf(waiter.result(w)), holdfast.ErrUnavailable, "CLUSTERDOWN")
	})
}
