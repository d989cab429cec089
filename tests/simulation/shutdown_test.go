package simulation

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
)

func (w *world) run(do func() error) *call[struct{}] {
	return start(w, func() (struct{}, error) { return struct{}{}, do() })
}

func TestShutdownHandsOverWithinARoundTrip(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, standby := w.newHost(), w.newHost()
		leader := w.run(func() error {
			return h.Lead(w.Context(), "leader", func(ctx context.Context, _ *holdfast.Lease) error { <-ctx.Done(); return nil })
		})
		next := w.acquire(standby, "leader")
		// A client that has met no contention would need a second round trip.
		w.wantError(errOf(h.TryAcquire(w.Context(), "leader")), holdfast.ErrLocked, "is held")
		w.warmUp(h)
		const oneWay = 10 * time.Millisecond
		h.link.Distance(oneWay)
		standby.link.Distance(oneWay)
		began := w.now()
		w.must(errors.Join(h.Shutdown(w.Context()), h.rdb.Close()))
		if next.succeeded(w); next.at-began != 2*oneWay {
			w.Errorf("the hand-over took %s", next.at-began)
		}
		w.wantError(errOf(leader.result(w)), holdfast.ErrClosed, "closed")
	})
}

func TestShutdownKeepsEachLockUntilItsWorkHasEnded(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h := w.newHost(holdfast.WithTTL(ttl))
		slowToStop := func(ctx context.Context, held func() error) error {
			<-ctx.Done()
			time.Sleep(3 * ttl)
			if !errors.Is(context.Cause(ctx), holdfast.ErrClosed) {
				return context.Cause(ctx)
			}
			return held()
		}
		one := func(ctx context.Context, l *holdfast.Lease) error { return slowToStop(ctx, l.Err) }
		all := func(ctx context.Context, g *holdfast.Group) error { return slowToStop(ctx, g.Err) }
		calls := []*call[struct{}]{
			w.run(func() error { return h.Do(w.Context(), "do", one) }),
			w.run(func() error { return h.DoAny(w.Context(), []string{"any", "other"}, one) }),
			w.run(func() error { return h.DoAll(w.Context(), []string{"all", "more"}, all) }),
		}
		lease, waiter := w.hold(h, "acquired"), w.acquire(h, "do")

		shutdown := w.run(func() error { return h.Shutdown(w.Context()) })
		w.wantError(errOf(waiter.result(w)), holdfast.ErrClosed, "closed")
		w.wantError(errOf(h.TryAcquire(w.Context(), "new")), holdfast.ErrClosed, "closed")
		for _, c := range calls {
			c.succeeded(w)
		}
		if w.pass(ttl); shutdown.returned() || lease.Context().Err() != nil {
			w.Fatalf("Shutdown did not wait for a lease, which has %v", lease.Err())
		}
		w.must(lease.Release(w.Context()))
		shutdown.succeeded(w)
		w.wantNow(4 * ttl)
		for _, name := range []string{"do", "any", "all", "more", "acquired"} {
			w.wantFree(name)
		}
	})
}

func TestShutdownThatRunsOutOfTimeFreesNothing(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		stuck := make(chan struct{})
		work := w.run(func() error {
			return h.Do(w.Context(), "job", func(context.Context, *holdfast.Lease) error { <-stuck; return nil })
		})
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		w.wantError(h.Shutdown(ctx), context.DeadlineExceeded, "")
		w.wantError(errOf(w.newHost().TryAcquire(w.Context(), "job")), holdfast.ErrLocked, "is held")
		close(stuck)
		w.wantError(errOf(work.result(w)), holdfast.ErrClosed, "closed")
		w.wantFree("job")
		w.must(h.Shutdown(ctx))
	})
}

func TestRunThatShutdownCutsShortIsNoSuccess(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		run := start(w, func() (bool, error) {
			return h.Once(w.Context(), "job", time.Hour, func(ctx context.Context, _ *holdfast.Lease) error { <-ctx.Done(); return nil })
		})
		w.must(h.Shutdown(w.Context()))
		w.wantError(errOf(run.result(w)), holdfast.ErrClosed, "closed")
		if ran, err := w.newHost().Once(w.Context(), "job", time.Hour, nothing); !ran || err != nil {
			w.Errorf("the next caller got %t and %v", ran, err)
		}
	})
}

func (w *world) taken(names []string) (count int) {
	for _, name := range names {
		if w.servers[0].Exists(name) {
			count++
		}
	}
	return count
}

func TestShutdownUndoesGrantsThatAreOnTheirWay(t *testing.T) {
	names := numbered(20)
	for kind, c := range map[string]struct {
		after time.Duration
		call  func(*world, *host) error
	}{
		"Do":         {5 * time.Millisecond, func(w *world, h *host) error { return h.Do(w.Context(), names[0], nothing) }},
		"AcquireAny": {5 * time.Millisecond, func(w *world, h *host) error { return errOf(h.AcquireAny(w.Context(), names)) }},
		"AcquireAll": {25 * time.Millisecond, func(w *world, h *host) error { return errOf(h.AcquireAll(w.Context(), names)) }},
	} {
		t.Run(kind, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				h := w.newHost()
				w.warmUp(h)
				h.link.Distance(10 * time.Millisecond)
				call := w.run(func() error { return c.call(w, h) })
				w.pass(c.after)
				w.must(h.Shutdown(w.Context()))
				atReturn := w.taken(names)
				w.must(h.rdb.Close())
				w.wantError(errOf(call.result(w)), holdfast.ErrClosed, "closed")
				w.pass(10 * time.Second)
				if later := w.taken(names); atReturn+later > 0 {
					w.Errorf("%d locks were taken when Shutdown returned, and %d still are 10s later", atReturn, later)
				}
			})
		})
	}
}

func TestShutdownEndsAReentrantCall(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		lease := w.hold(h, "job")
		w.run(func() error {
			defer func() { w.must(lease.Release(w.Context())) }()
			return h.Do(lease.Context(), "job", func(ctx context.Context, _ *holdfast.Lease) error { <-ctx.Done(); return nil }, holdfast.Reentrant())
		})
		ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
		defer cancel()
		w.must(h.Shutdown(ctx))
	})
}
