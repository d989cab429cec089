package simulation

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/named"
)

// namedLocks keep the losses that they report.
type namedLocks struct {
	*named.Locks
	*world
	host   *host
	losses chan error
}

func (w *world) newNamedLocks(opts ...holdfast.Option) *namedLocks {
	n := &namedLocks{world: w, host: w.newHost(holdfast.WithTTL(ttl)), losses: make(chan error, 100)}
	n.Locks = named.New(n.host.Client, func(name string, err error) {
		if name != "job" {
			w.Errorf("%q was lost", name)
		}
		n.losses <- err
	}, opts...)
	return n
}

func (n *namedLocks) lock() *call[struct{}] {
	return n.run(func() error { return n.Lock(n.Context(), "job") })
}

func (n *namedLocks) unlock() error { return n.Unlock(n.Context(), "job") }

// wantLosses checks those since the last check.
func (n *namedLocks) wantLosses(want ...error) {
	n.Helper()
	if n.pass(0); len(n.losses) != len(want) {
		n.Fatalf("%d losses were reported, want %d", len(n.losses), len(want))
	}
	for _, target := range want {
		n.wantError(<-n.losses, target, "")
	}
}

func TestNamedLockOutlivesTheContextOfItsCall(t *testing.T) {
	onEachTopology(t, func(w *world) {
		n := w.newNamedLocks()
		ctx, cancel := context.WithCancel(w.Context())
		w.must(n.Lock(ctx, "job"))
		cancel()
		w.pass(3 * ttl)
		w.wantError(errOf(w.newHost().TryAcquire(w.Context(), "job")), holdfast.ErrLocked, "job")
		w.must(n.Unlock(ctx, "job"))
		n.wantLosses()
		w.wantFree("job")
		w.wantError(n.unlock(), holdfast.ErrInvalid, `cannot unlock "job"`)
	})
}

func TestNamedLockThatFailsLeavesNothingToUnlock(t *testing.T) {
	simulate(t, 1, func(w *world) {
		n, held := w.newNamedLocks(), w.hold(w.newHost(), "job")
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		w.wantError(n.Lock(ctx, "job"), context.DeadlineExceeded, "held")
		w.wantError(n.unlock(), holdfast.ErrInvalid, "job")
		w.must(held.Release(w.Context()))
		w.wantFree("job")
		w.wantError(n.Lock(w.Context(), ""), holdfast.ErrInvalid, "empty")
		w.wantError(named.New(nil, nil).Lock(w.Context(), "job"), holdfast.ErrInvalid, "client")
		n.wantLosses()
	})
}

func TestGoroutinesTakeTurnsAtANamedLock(t *testing.T) {
	simulate(t, 1, func(w *world) {
		n := w.newNamedLocks()
		var inside atomic.Int64
		var callers sync.WaitGroup
		for range 5 {
			callers.Go(func() {
				for range 10 {
					if err := n.Lock(w.Context(), "job"); err != nil || inside.Add(1) > 1 {
						w.Errorf("%d are inside, after %v", inside.Load(), err)
					}
					time.Sleep(time.Millisecond)
					inside.Add(-1)
					if err := n.unlock(); err != nil {
						w.Error(err)
					}
				}
			})
		}
		callers.Wait()
		n.wantLosses()
		w.wantFree("job")
	})
}

func TestEachLossOfANamedLockIsReportedOnceAndLeaksNothing(t *testing.T) {
	simulate(t, 1, func(w *world) {
		n := w.newNamedLocks()
		for range 3 {
			for _, lose := range []func(){
				func() { w.must(n.host.ForceRelease(w.Context(), "job")) },
				func() { w.must(n.host.Revoke(w.Context(), "job")); w.pass(time.Second) },
				func() { w.servers[0].Del("job") }, // which only the release finds
			} {
				n.lock().succeeded(w)
				lose()
				w.wantError(n.unlock(), holdfast.ErrLost, "job")
				n.wantLosses(holdfast.ErrLost)
				w.wantFree("job")
			}
		}
		w.must(n.host.Shutdown(w.Context()))
		n.wantLosses()
	})
}

func TestLateUnlockDoesNotFreeTheNextHoldersNamedLock(t *testing.T) {
	simulate(t, 1, func(w *world) {
		n := w.newNamedLocks(holdfast.WithWait(time.Minute))
		n.lock().succeeded(w)
		w.must(n.host.ForceRelease(w.Context(), "job"))
		w.wantError(errOf(n.lock().result(w)), holdfast.ErrLocked, "has yet to call Unlock")
		w.wantNow(time.Minute)
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		w.wantError(n.Lock(ctx, "job"), context.DeadlineExceeded, "has yet to call Unlock")
		w.wantFree("job")

		next := n.lock()
		w.wantError(n.unlock(), holdfast.ErrLost, "job")
		next.succeeded(w)
		w.wantError(errOf(w.newHost().TryAcquire(w.Context(), "job")), holdfast.ErrLocked, "job")
		w.must(n.unlock())
		n.wantLosses(holdfast.ErrLost)
		w.wantFree("job")
	})
}

func TestUnlockOfANamedSemaphoreEndsALostHoldFirst(t *testing.T) {
	simulate(t, 1, func(w *world) {
		n := w.newNamedLocks(holdfast.Semaphore(2))
		n.lock().succeeded(w)
		w.must(n.host.ForceRelease(w.Context(), "job"))
		w.pass(time.Second)
		n.lock().succeeded(w)
		w.wantError(n.unlock(), holdfast.ErrLost, "job")
		if holders := w.holders(n.host, "job"); len(holders) != 1 {
			w.Errorf("the holders are %v", holders)
		}
		w.must(n.unlock())
		w.wantFree("job")
	})
}

func TestNamedLockMayBeUnlockedByTheReportOfItsLoss(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, unlocked := w.newHost(), make(chan error, 1)
		var locks *named.Locks
		locks = named.New(h.Client, func(name string, _ error) { unlocked <- locks.Unlock(w.Context(), name) })
		w.must(locks.Lock(w.Context(), "job"))
		w.must(h.Revoke(w.Context(), "job"))
		w.wantError(<-unlocked, holdfast.ErrRevoked, "job")
		w.wantFree("job")
	})
}

func TestShutdownWaitsForTheUnlockOfANamedLock(t *testing.T) {
	simulate(t, 1, func(w *world) {
		n := w.newNamedLocks()
		n.lock().succeeded(w)
		waiter := n.lock()
		shutdown := w.run(func() error { return n.host.Shutdown(w.Context()) })
		w.wantError(errOf(waiter.result(w)), holdfast.ErrClosed, "closed")
		if w.pass(2 * ttl); shutdown.returned() {
			w.Fatalf("Shutdown returned %v", shutdown.err)
		}
		w.must(n.unlock())
		shutdown.succeeded(w)
		n.wantLosses()
		w.wantFree("job")
	})
}

func TestCloseEndsANamedLock(t *testing.T) {
	simulate(t, 1, func(w *world) {
		n := w.newNamedLocks()
		n.lock().succeeded(w)
		w.must(n.host.Close())
		n.wantLosses(holdfast.ErrClosed)
		w.wantError(n.unlock(), holdfast.ErrClosed, "closed")
		n.wantLosses()
		w.wantFree("job")
	})
}

func TestNamedLockIsLostOnlyToALongOutage(t *testing.T) {
	simulate(t, 1, func(w *world) {
		n := w.newNamedLocks()
		n.lock().succeeded(w)
		outage := n.host.link.BlackHole()
		w.pass(ttl / 2)
		outage.Lift()
		w.pass(ttl)
		n.wantLosses()

		outage = n.host.link.BlackHole()
		w.pass(ttl)
		n.wantLosses(holdfast.ErrLost)
		w.wantError(n.unlock(), holdfast.ErrLost, "expired")
		w.wantError(errOf(n.lock().result(w)), holdfast.ErrUnavailable, "job")
		outage.Lift()
		n.lock().succeeded(w)
		w.must(n.unlock())
		n.wantLosses()
	})
}
