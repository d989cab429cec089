package simulation

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func nothing(context.Context, *holdfast.Lease) error { return nil }

// warmUp teaches the servers the scripts, so that each later call is one request.
func (w *world) warmUp(h *host) {
	lease := w.hold(h, "warm")
	w.must(errors.Join(lease.Renew(w.Context()), lease.Release(w.Context())))
	w.pass(0)
}

// The server answers a barred id with void. An error counts as Redis's answer only in one of Redis's forms. A release
// bars the id if a request's fate is unknown.
func TestRequestThatArrivesAfterItsCallerHasLeftTakesNothing(t *testing.T) {
	first := func() testenv.Match { return testenv.First(1, testenv.Script) }
	for name, delay := range map[string]func(*testenv.Proxy) *testenv.Rule{
		"reset":       func(p *testenv.Proxy) *testenv.Rule { return p.Strand(first(), "") },
		"proxy error": func(p *testenv.Proxy) *testenv.Rule { return p.Strand(first(), "ERR Connection timed out") },
		"timeout":     func(p *testenv.Proxy) *testenv.Rule { return p.HoldRequests(first()) },
	} {
		t.Run(name, func(t *testing.T) {
			onEachTopology(t, func(w *world) {
				h := w.newHost(holdfast.WithTTL(time.Hour))
				w.warmUp(h)
				deliver := h.onEveryLink(delay)
				w.must(h.Do(w.Context(), "job", func(context.Context, *holdfast.Lease) error {
					w.pass(0) // a quorum's last request may not have left yet, and the release would withdraw it
					return nil
				}))
				w.pass(time.Second)
				deliver()
				w.pass(time.Second)
				w.wantFree("job")
			})
		})
	}
}

func TestCancelledRequestThatIsAnsweredLeavesNoKeyAtAll(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h := w.newHost(holdfast.WithTTL(time.Hour))
		w.warmUp(h)
		deliver := h.onEveryLink(func(p *testenv.Proxy) *testenv.Rule { return p.HoldRequests(testenv.First(1, testenv.Script)) })
		ctx, cancel := context.WithTimeout(w.Context(), time.Millisecond)
		defer cancel()
		_, err := h.Acquire(ctx, "job")
		w.wantError(err, context.DeadlineExceeded, "job")
		deliver()
		w.pass(time.Millisecond)
		for _, server := range w.servers {
			if keys := server.Keys(); len(keys) != 2 {
				w.Errorf("the keys are %q, want the fence and the marker alone", keys)
			}
		}
	})
}

func TestProxysOwnErrorIsAPassingFaultOfUnknownFate(t *testing.T) {
	for _, text := range proxyErrors {
		t.Run(text, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				h := w.newHost()
				w.warmUp(h)
				h.link.Reject(testenv.First(5, testenv.Script), text)
				lease := w.acquire(h, "job").succeeded(w)

				// The release runs although the proxy says otherwise, so its resend finds nothing.
				h.link.Strand(testenv.First(1, testenv.Script), text)
				time.AfterFunc(time.Microsecond, h.link.Heal)
				w.must(lease.Release(w.Context()))
				w.wantFree("job")
			})
		})
	}
}

func TestCallThatMayNotWaitGivesASilentServerFiveSeconds(t *testing.T) {
	for name, try := range map[string]func(context.Context, *host) error{
		"TryAcquire": func(ctx context.Context, h *host) error { return errOf(h.TryAcquire(ctx, "a")) },
		"tiny wait":  func(ctx context.Context, h *host) error { return h.Do(ctx, "a", nothing, holdfast.WithWait(1)) },
		"AcquireAll": func(ctx context.Context, h *host) error {
			return errOf(h.AcquireAll(ctx, []string{"a", "b"}, holdfast.WithWait(0)))
		},
		"Once": func(ctx context.Context, h *host) error {
			return errOf(h.Once(ctx, "a", time.Minute, nothing, holdfast.WithWait(0)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachTopology(t, func(w *world) {
				h := w.newHost()
				if name == "Once" && w.isQuorum() {
					w.wantError(try(w.Context(), h), errors.ErrUnsupported, "")
					return
				}
				h.onEveryLink((*testenv.Proxy).BlackHole)
				w.wantError(try(w.Context(), h), holdfast.ErrUnavailable, "cannot acquire")
				if w.now() > 5*time.Second {
					w.Errorf("it took %s", w.now())
				}
			})
		})
	}
}

func errOf[T any](_ T, err error) error { return err }

func TestTryOutlivesOneDeadConnection(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h := w.newHost()
		h.onEveryLink(func(p *testenv.Proxy) *testenv.Rule { return p.HoldRequests(testenv.First(1, testenv.Script)) })
		w.hold(h, "job")
	})
}

func TestRejectionEndsAWatchAlsoInAnOutage(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		outage := h.link.Refuse()
		time.AfterFunc(time.Second, func() {
			w.servers[0].RequireAuth("changed")
			outage.Lift()
		})
		ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
		defer cancel()
		var errs []error
		for _, err := range h.Watch(ctx, "leader") {
			errs = append(errs, err)
		}
		if len(errs) != 2 || ctx.Err() != nil {
			w.Fatalf("got %v, and the context has %v", errs, ctx.Err())
		}
		w.wantError(errs[1], holdfast.ErrRejected, "NOAUTH")
	})
}

func TestReleaseOfALostLeaseUndoesARequestThatTookTheLockAnew(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		w.warmUp(h)
		slow := h.link.HoldRequests(testenv.First(1, testenv.Script))
		lease := w.acquire(h, "job", holdfast.WithAutoRenew(false), holdfast.WithTTL(time.Second)).succeeded(w)
		w.pass(1100 * time.Millisecond)
		slow.Lift()
		w.pass(time.Millisecond)
		w.wantError(lease.Release(w.Context()), holdfast.ErrLost, "expired")
		w.wantFree("job")
	})
}

func TestLeaseThatIsNeverReleasedLeavesNoListener(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		first := w.hold(w.newHost(), "job")
		waiter := w.acquire(h, "job", holdfast.WithAutoRenew(false), holdfast.WithTTL(5*time.Second))
		w.must(first.Release(w.Context()))
		waiter.succeeded(w)
		if w.pass(2 * time.Minute); h.link.Subscribers() > 0 {
			w.Error("the client is still subscribed")
		}
	})
}

func TestFreeGroupTakesTwoRoundTrips(t *testing.T) {
	for _, size := range []int{10, 100} {
		simulate(t, 1, func(w *world) {
			h := w.newMergingHost()
			began, calls := w.now(), h.link.Record(testenv.Script)
			w.must(h.DoAll(w.Context(), numbered(size), func(context.Context, *holdfast.Group) error { return nil }))
			if took := w.now() - began; took != 4*time.Millisecond || calls.Count() > 4 {
				w.Errorf("%d names took %s and %d calls", size, took, calls.Count())
			}
		})
	}
}

func TestSharesAreMergedAndKeepTheirLimitAndTheirFences(t *testing.T) {
	simulate(t, 1, func(w *world) {
		const callers, limit = 100, 60
		h := w.newMergingHost()
		w.must(w.hold(h, "warm", holdfast.Shared()).Release(w.Context()))
		calls := h.link.Record(testenv.Script)
		leases := make([]*holdfast.Lease, callers)
		var wg sync.WaitGroup
		for i := range leases {
			wg.Go(func() { leases[i], _ = h.TryAcquire(w.Context(), "pool", holdfast.Semaphore(limit)) })
		}
		wg.Wait()
		leases = slices.DeleteFunc(leases, func(l *holdfast.Lease) bool { return l == nil })
		fences := map[int64]bool{}
		for _, lease := range leases {
			fences[lease.Fence()] = true
		}
		if len(leases) != limit || len(fences) != limit || calls.Count() > callers-limit+10 {
			w.Errorf("%d were granted, with %d fences, in %d calls", len(leases), len(fences), calls.Count())
		}

		w.pass(2 * time.Second)
		calls = h.link.Record(testenv.Script)
		w.pass(time.Minute)
		w.wantAllHeld(leases)
		for _, lease := range leases {
			wg.Go(func() { w.must(lease.Release(w.Context())) })
		}
		wg.Wait()
		if w.wantFree("pool"); calls.Count() > 10*limit/4 {
			w.Errorf("nine rounds of renewals and the releases took %d calls", calls.Count())
		}
	})
}
