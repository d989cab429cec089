package simulation

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
)

// under runs inner inside a Do on "job".
func (w *world) under(h *host, inner func(context.Context, *holdfast.Lease), opts ...holdfast.Option) {
	w.Helper()
	w.must(h.Do(w.Context(), "job", func(ctx context.Context, l *holdfast.Lease) error { inner(ctx, l); return nil }, opts...))
}

func TestWaitForTheCallersOwnLockFailsAtOnce(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h := w.newHost()
		w.under(h, func(ctx context.Context, lease *holdfast.Lease) {
			sent := h.link.Record(func(args []string) bool { return len(args) > 3 && args[3] == "job" })
			w.pass(0)
			before := sent.Count()
			for _, err := range []error{
				h.Do(ctx, "job", nothing),
				errOf(h.Acquire(lease.Context(), "job")),
				errOf(h.AcquireAll(ctx, []string{"a", "b", "job"})),
				errOf(h.AcquireAny(ctx, []string{"job"})),
				h.Lead(ctx, "job", nothing),
				h.Do(ctx, "between", func(ctx context.Context, _ *holdfast.Lease) error { return h.Do(ctx, "job", nothing) }),
			} {
				var locked *holdfast.LockedError
				if w.wantError(err, holdfast.ErrDeadlock, "holds it itself"); !errors.Is(err, holdfast.ErrLocked) || !errors.As(err, &locked) {
					w.Errorf("%v is no LockedError", err)
				}
			}
			if w.wantNow(0); sent.Count() > before {
				w.Error("it asked the server")
			}
			other, err := h.AcquireAny(ctx, []string{"job", "other"})
			if w.must(err); other.Name() != "other" {
				w.Errorf("it took %s", other.Name())
			}
		})
		w.must(h.DoAll(w.Context(), []string{"x", "y"}, func(ctx context.Context, _ *holdfast.Group) error {
			w.wantError(h.DoAny(ctx, []string{"x", "y"}, nothing), holdfast.ErrDeadlock, "holds it itself")
			return nil
		}))
	})
}

func TestOnlyAWaitThatCannotSucceedIsADeadlock(t *testing.T) {
	shared, one, two := holdfast.Shared(), holdfast.Semaphore(2), holdfast.WithPermits(2)
	for name, c := range map[string]struct {
		outer, inner []holdfast.Option
		deadlock     bool
		covered      bool
	}{
		"reader in reader":      {[]holdfast.Option{shared}, []holdfast.Option{shared}, false, true},
		"writer in reader":      {[]holdfast.Option{shared}, nil, true, false},
		"reader in writer":      {nil, []holdfast.Option{shared}, true, true},
		"a permit that is left": {[]holdfast.Option{one}, []holdfast.Option{one}, false, true},
		"more permits than are": {[]holdfast.Option{one}, []holdfast.Option{one, two}, true, false},
		"fewer than it has":     {[]holdfast.Option{one, two}, []holdfast.Option{one}, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				h := w.newHost()
				w.under(h, func(ctx context.Context, outer *holdfast.Lease) {
					if err := h.Do(ctx, "job", nothing, c.inner...); errors.Is(err, holdfast.ErrDeadlock) != c.deadlock || !c.deadlock && err != nil {
						w.Errorf("got %v", err)
					}
					var inner *holdfast.Lease
					_ = h.Do(ctx, "job", func(_ context.Context, l *holdfast.Lease) error { inner = l; return nil }, append(c.inner, holdfast.Reentrant())...)
					if (inner == outer) != c.covered || outer.Err() != nil {
						w.Errorf("Reentrant ran under the outer lease: %t, which has %v", inner == outer, outer.Err())
					}
				}, c.outer...)
			})
		})
	}
}

func TestDetachedWaitBehindItsOwnLeaseGoesOnAndIsLogged(t *testing.T) {
	simulate(t, 1, func(w *world) {
		var log bytes.Buffer
		h := w.newHost(holdfast.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		var detached *call[*holdfast.Lease]
		w.under(h, func(ctx context.Context, _ *holdfast.Lease) {
			brief, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			err := h.Do(brief, "job", nothing)
			if w.wantError(err, holdfast.ErrLocked, "holds it itself"); errors.Is(err, holdfast.ErrDeadlock) {
				w.Errorf("got %v", err)
			}
			detached = start(w, func() (*holdfast.Lease, error) { return h.Acquire(context.WithoutCancel(ctx), "job") })
		})
		if detached.succeeded(w); strings.Count(log.String(), "WARN") != 2 || !strings.Contains(log.String(), "holds it itself") {
			w.Errorf("the log is:\n%s", &log)
		}
	})
}

func TestReentrantGoesByTheClientAndTheKey(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, prefixed, twin := w.newHost(), w.newHost(holdfast.WithPrefix("p:")), w.newHost()
		w.under(h, func(ctx context.Context, _ *holdfast.Lease) {
			w.must(prefixed.Do(ctx, "job", func(_ context.Context, l *holdfast.Lease) error {
				if l.Key() != "p:job" || !w.servers[0].Exists("p:job") {
					w.Errorf("it ran under %q", l.Key())
				}
				return nil
			}, holdfast.Reentrant()))
			w.wantError(twin.Do(ctx, "job", nothing, holdfast.Reentrant(), holdfast.WithWait(0)), holdfast.ErrLocked, "is held by")
			w.wantError(errOf(h.Acquire(ctx, "job", holdfast.Reentrant())), holdfast.ErrInvalid, "Do only")
		})
	})
}

func TestNestedWorkHearsOfTheLossEvenIfItIsDetached(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		lease := w.hold(h, "job")
		w.servers[0].Del("job")
		err := h.Do(context.WithoutCancel(lease.Context()), "job", func(ctx context.Context, _ *holdfast.Lease) error {
			<-ctx.Done()
			return nil
		}, holdfast.Reentrant())
		w.wantError(err, holdfast.ErrLost, "deleted")
	})
}

func TestReentrantCallThatOutlivesItsLeaseReportsTheLoss(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		var inner *call[struct{}]
		w.under(h, func(ctx context.Context, _ *holdfast.Lease) {
			inner = w.run(func() error {
				return h.Do(context.WithoutCancel(ctx), "job", func(ctx context.Context, _ *holdfast.Lease) error {
					<-ctx.Done()
					return nil
				}, holdfast.Reentrant())
			})
		})
		w.wantError(errOf(inner.result(w)), holdfast.ErrLost, "has ended")
	})
}

func TestReentrantLeaseCountsOnceAgainstASemaphore(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, two := w.newHost(), holdfast.Semaphore(2)
		w.must(h.Do(w.Context(), "job", func(ctx context.Context, _ *holdfast.Lease) error {
			return h.Do(ctx, "job", func(ctx context.Context, _ *holdfast.Lease) error {
				return h.Do(ctx, "job", nothing, two) // one permit of two is out
			}, two, holdfast.Reentrant())
		}, two))
	})
}

func TestNestedCallWaitsForALimitThatMayRise(t *testing.T) {
	simulate(t, 1, func(w *world) {
		var limit atomic.Int64
		h := w.newHost()
		changing := func() holdfast.Option { return holdfast.SemaphoreFunc(func() int { return int(limit.Load()) }) }
		for _, lowered := range []int64{0, 1} {
			limit.Store(2)
			w.under(h, func(ctx context.Context, _ *holdfast.Lease) {
				limit.Store(lowered)
				inner := w.run(func() error { return h.Do(ctx, "job", nothing, changing()) })
				if inner.returned() {
					w.Fatalf("under a limit of %d it returned with %v", lowered, inner.err)
				}
				limit.Store(2)
				inner.succeeded(w)
			}, changing())
		}

		// The outer grant keeps its limit, however the function's rises.
		limit.Store(1)
		w.under(h, func(ctx context.Context, _ *holdfast.Lease) {
			limit.Store(2)
			w.wantError(h.Do(ctx, "job", nothing, changing()), holdfast.ErrDeadlock, "holds it itself")
		}, changing())
	})
}

// A nested call does not queue behind its own waiters.
func TestNestedReadGoesAheadOfTheWriterThatWaitsForIt(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		var writer *call[*holdfast.Lease]
		var read func(ctx context.Context, depth int) error
		read = func(ctx context.Context, depth int) error {
			return h.Do(ctx, "job", func(ctx context.Context, _ *holdfast.Lease) error {
				if writer == nil {
					writer = w.acquire(w.newHost(), "job")
				}
				if depth == 3 {
					return nil
				}
				return read(ctx, depth+1)
			}, holdfast.Shared(), holdfast.WithWait(time.Minute))
		}
		w.must(read(w.Context(), 1))
		writer.succeeded(w)
		w.wantNow(0)
	})
}

// A nested call that fits is granted at once. A lease that was granted out of turn lets nobody go ahead.
func TestChainOfNestedReadsCannotStarveAWriter(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		first := w.hold(h, "job", holdfast.Shared())
		w.acquire(w.newHost(), "job")
		second, err := h.TryAcquire(first.Context(), "job", holdfast.Shared())
		w.must(err)
		w.must(first.Release(w.Context()))
		w.wantError(errOf(h.TryAcquire(second.Context(), "job", holdfast.Shared())), holdfast.ErrLocked, "holds it itself")
	})
}

// A nested call that does not fit waits ahead of the others.
func TestNestedCallThatDoesNotFitWaitsAheadOfTheOthers(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		two := holdfast.Semaphore(2)
		outer, other := w.hold(h, "job", two), w.hold(h, "job", two)
		w.acquire(h, "job", two, holdfast.WithOwner("early"), holdfast.WithHeadStart(30*24*time.Hour))
		nested := start(w, func() (*holdfast.Lease, error) {
			return h.Acquire(outer.Context(), "job", two, holdfast.WithOwner("nested"), holdfast.WithMaxWaiters(1))
		})
		w.wantWaiters(h, "nested", "early")
		w.must(other.Release(w.Context()))
		nested.succeeded(w)
		w.wantNow(0)
	})
}

// A lease that was granted out of turn lets nobody go ahead, even if it was handed off or resumed.
func TestLeaseThatWentAheadStaysOutOfTurn(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		two := holdfast.Semaphore(2)
		outer, other := w.hold(h, "job", two), w.hold(h, "job", two)
		w.acquire(w.newHost(), "job")
		nested := start(w, func() (*holdfast.Lease, error) { return h.Acquire(outer.Context(), "job", two) })
		w.must(other.Release(w.Context()))
		handedOff := nested.succeeded(w)
		w.must(outer.Release(w.Context()))
		resumed, err := h.Resume(w.Context(), "job", handedOff.Token())
		w.must(err)
		for _, lease := range []*holdfast.Lease{handedOff, resumed} {
			w.wantError(errOf(h.TryAcquire(lease.Context(), "job", two)), holdfast.ErrLocked, "holds it itself")
		}
	})
}

func TestNestedCallGoesByTheLimitOfTheGrant(t *testing.T) {
	for _, limits := range [][2]int64{{0, 5}, {5, 1}} {
		t.Run(fmt.Sprint(limits), func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				h := w.newHost()
				var limit atomic.Int64
				limit.Store(limits[0])
				changing := holdfast.SemaphoreFunc(func() int { return int(limit.Load()) })
				blocker := w.hold(h, "job")
				waiter := w.acquire(h, "job", changing)
				limit.Store(limits[1])
				w.pass(10 * time.Second)
				w.must(blocker.Release(w.Context()))
				outer := waiter.succeeded(w)
				limit.Store(5)
				_, err := h.Acquire(outer.Context(), "job", changing, holdfast.WithWait(time.Minute))
				if fits := limits[1] > 1; fits && err != nil || !fits && !errors.Is(err, holdfast.ErrDeadlock) {
					w.Errorf("under a grant with the limit %d, at %s: %v", limits[1], w.now(), err)
				}
			})
		})
	}
}
