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
