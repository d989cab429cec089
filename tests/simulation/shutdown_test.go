package simulation

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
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
		"AcquireAll": {5 * time.Millisecond, func(w *world, h *host) error { return errOf(h.AcquireAll(w.Context(), names)) }},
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

// A function that starts during Shutdown is told to stop.
func TestReentrantCallAfterShutdownHasBegunIsToldToStop(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		lease := w.hold(h, "job")
		shutdown := w.run(func() error { return h.Shutdown(w.Context()) })
		err := h.Do(lease.Context(), "job", func(ctx context.Context, _ *holdfast.Lease) error { return context.Cause(ctx) }, holdfast.Reentrant())
		w.wantError(err, holdfast.ErrClosed, "closed")
		w.must(lease.Release(w.Context()))
		shutdown.succeeded(w)
	})
}

// Shutdown counts a lock whose release has failed. Shutdown tries a failed release again.
func TestShutdownTriesAFailedReleaseAgain(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h := w.newHost(holdfast.WithTTL(time.Hour))
		lease := w.hold(h, "job")
		mend := h.onEveryLink((*testenv.Proxy).BlackHole)
		w.wantError(lease.Release(w.Context()), holdfast.ErrUnavailable, "release")
		shutdown := w.run(func() error { return h.Shutdown(w.Context()) })
		w.pass(time.Minute)
		if shutdown.returned() {
			w.Fatalf("Shutdown returned %v while the lock was taken", shutdown.err)
		}
		mend()
		shutdown.succeeded(w)
		w.pass(10 * time.Second)
		w.wantFree("job")
	})
}

// Shutdown counts the lock of a lease that is lost.
func TestShutdownCountsTheLocksThatNoLeaseHolds(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithTTL(time.Minute))
		w.hold(h, "held")
		w.hold(h, "lost", holdfast.WithMaxHold(time.Second))
		w.hold(h, "detached").Detach()
		w.must(w.hold(h, "cooling", holdfast.WithMinHold(time.Hour)).Release(w.Context()))
		ctx, cancel := context.WithTimeout(w.Context(), 2*time.Second)
		defer cancel()
		w.wantError(h.Shutdown(ctx), context.DeadlineExceeded, "locks that may be left: 2")

		w.must(h.Shutdown(w.Context()))
		w.wantFree("held")
		w.wantFree("lost")
		w.wantWithin("the return", w.now(), time.Minute, time.Minute+2*time.Second)
	})
}

func TestShutdownWaitsForAPlaceThatCouldNotBeWithdrawn(t *testing.T) {
	simulate(t, 1, func(w *world) {
		holder, h := w.hold(w.newHost(), "job"), w.newHost()
		w.acquire(h, "job")
		w.pass(time.Second)
		outage := h.link.BlackHole()
		shutdown := start(w, func() (struct{}, error) { return struct{}{}, h.Shutdown(w.Context()) })
		w.must(holder.Release(w.Context())) // which hands the lock to that place
		w.pass(10 * time.Second)
		if shutdown.returned() {
			w.Fatalf("Shutdown returned %v while its waiter had the lock", shutdown.err)
		}
		outage.Lift()
		shutdown.succeeded(w)
		w.wantFree("job")
	})
}

func TestShutdownAfterARejectedCall(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithTTL(time.Hour))
		h.link.Reject(testenv.Script, "NOAUTH Authentication required.")
		_, err := h.TryAcquire(w.Context(), "job")
		w.wantError(err, holdfast.ErrRejected, "NOAUTH")
		ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
		defer cancel()
		if err := h.Shutdown(ctx); err != nil {
			w.Errorf("after %s: %v", w.now(), err)
		}
	})
}

func TestShutdownKnowsHowLongATokensLockLasts(t *testing.T) {
	check := func(w *world, h *host) {
		ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
		defer cancel()
		if err := h.Shutdown(ctx); err == nil && w.servers[0].Exists("job") {
			w.Errorf("Shutdown returned nil at %s, and the lock has %s left", w.now(), w.servers[0].TTL("job"))
		}
	}
	t.Run("extended", func(t *testing.T) {
		simulate(t, 1, func(w *world) {
			h := w.newHost(holdfast.WithTTL(ttl))
			lease := w.hold(h, "job")
			w.must(lease.Extend(w.Context(), time.Hour))
			h.link.BlackHole()
			w.wantError(h.Release(w.Context(), "job", lease.Token()), holdfast.ErrUnavailable, "")
			check(w, h)
		})
	})
	t.Run("resumed", func(t *testing.T) {
		simulate(t, 1, func(w *world) {
			token := w.hold(w.newHost(), "job", holdfast.WithTTL(time.Hour)).Token()
			h := w.newHost()
			lease, err := h.Resume(w.Context(), "job", token, holdfast.WithTTL(ttl))
			w.must(err)
			h.link.BlackHole()
			w.wantError(lease.Release(w.Context()), holdfast.ErrUnavailable, "")
			check(w, h)
		})
	})
}

func TestShutdownAfterARevokedLeaseWasReleasedByToken(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithTTL(time.Hour))
		lease := w.hold(h, "job")
		w.must(w.newHost().Revoke(w.Context(), "job"))
		w.pass(2 * time.Second)
		w.must(h.Release(w.Context(), "job", lease.Token()))
		w.wantFree("job")
		ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
		defer cancel()
		if err := h.Shutdown(ctx); err != nil {
			w.Errorf("after %s: %v", w.now(), err)
		}
	})
}

func TestShutdownAllowsForARequestThatIsStillOnItsWay(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithTTL(time.Second))
		w.warmUp(h)
		late := h.link.Strand(testenv.First(1, testenv.Script), "upstream failure")
		ctx, cancel := context.WithTimeout(w.Context(), time.Millisecond)
		defer cancel()
		call := start(w, func() (*holdfast.Lease, error) { return h.Acquire(ctx, "job") })
		loading := h.link.Reject(testenv.Script, "LOADING Redis is loading the dataset in memory")
		w.wantError(errOf(call.result(w)), context.DeadlineExceeded, "job")
		w.pass(10 * time.Second) // in which the release that would bar it gives up
		loading.Lift()
		late.Lift()
		w.pass(0)
		w.must(h.Shutdown(w.Context()))
		w.wantFree("job")
	})
}
