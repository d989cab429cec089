package simulation

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// The safety rule of this file: a revoked function keeps its lock until it returns.

const (
	revokedAt = time.Second
	// stoppedAt is over two TTLs later.
	stoppedAt = revokedAt + 26*time.Second
)

// slowToStop is a function that is told of its revocation at once, and returns only at stoppedAt.
func (w *world) slowToStop(ctx context.Context, _ *holdfast.Lease) error {
	<-ctx.Done()
	if !errors.Is(context.Cause(ctx), holdfast.ErrRevoked) || w.now() != revokedAt {
		w.Errorf("the function is told %v at %s", context.Cause(ctx), w.now())
	}
	time.Sleep(stoppedAt - w.now())
	return nil
}

func (w *world) runSlowJob(h *host, opts ...holdfast.Option) *call[struct{}] {
	return w.run(func() error { return h.Do(w.Context(), "job", w.slowToStop, opts...) })
}

// revokeAndWait revokes the job at revokedAt, and returns a waiter for it.
func (w *world) revokeAndWait() *call[*holdfast.Lease] {
	rival := w.newHost(holdfast.WithTTL(ttl), holdfast.WithRecovery(ttl))
	w.pass(revokedAt - w.now())
	w.must(rival.Revoke(w.Context(), "job"))
	return w.acquire(rival, "job")
}

// wantFollows allows for a quorum's waiter, which polls.
func (w *world) wantFollows(waiter *call[*holdfast.Lease], moment time.Duration) {
	w.Helper()
	if !w.isQuorum() {
		w.wantGrantedAfter(waiter, moment)
		return
	}
	waiter.succeeded(w)
	w.wantWithin("granted", waiter.at, moment, moment+time.Second)
}

func TestRevokedFunctionOfEveryCallKeepsItsLock(t *testing.T) {
	calls := map[string]func(*world, *host) error{
		"Do":    func(w *world, h *host) error { return h.Do(w.Context(), "job", w.slowToStop) },
		"DoAny": func(w *world, h *host) error { return h.DoAny(w.Context(), []string{"job"}, w.slowToStop) },
		"DoAll": func(w *world, h *host) error {
			return h.DoAll(w.Context(), []string{"job", "other"}, func(ctx context.Context, _ *holdfast.Group) error { return w.slowToStop(ctx, nil) })
		},
		"Once": func(w *world, h *host) error { return errOf(h.Once(w.Context(), "job", time.Hour, w.slowToStop)) },
		"Lead": func(w *world, h *host) error {
			ctx, cancel := context.WithCancel(w.Context())
			defer cancel()
			var lost error
			_ = h.Lead(ctx, "job", func(ctx context.Context, lease *holdfast.Lease) error {
				defer cancel()
				defer func() { lost = lease.Err() }()
				return w.slowToStop(ctx, lease)
			})
			return lost
		},
		"after a reentrant Do has returned": func(w *world, h *host) error {
			return h.Do(w.Context(), "job", func(ctx context.Context, lease *holdfast.Lease) error {
				_ = h.Do(ctx, "job", func(ctx context.Context, _ *holdfast.Lease) error { <-ctx.Done(); return nil }, holdfast.Reentrant())
				return w.slowToStop(ctx, lease)
			})
		},
		"a reentrant Do under Acquire": func(w *world, h *host) error {
			lease, err := h.Acquire(w.Context(), "job")
			if err != nil {
				return err
			}
			_ = h.Do(lease.Context(), "job", w.slowToStop, holdfast.Reentrant())
			return lease.Release(w.Context())
		},
	}
	for name, call := range calls {
		t.Run(name, func(t *testing.T) {
			onEachTopology(t, func(w *world) {
				if w.isQuorum() && name != "Do" {
					return
				}
				h := w.newRecoveringHost()
				job := w.run(func() error { return call(w, h) })
				w.wantFollows(w.revokeAndWait(), stoppedAt)
				w.wantError(errOf(job.result(w)), holdfast.ErrRevoked, "revoked")
			})
		})
	}
}

func TestRevokedFunctionKeepsItsLockInEveryModeThroughALossOfData(t *testing.T) {
	losses := map[string]func(*world){
		"none":    func(*world) {},
		"restart": (*world).wipeAll,
		"flush":   func(w *world) { w.servers[0].FlushAll() },
		"snapshot from before the revocation": func(w *world) {
			for server := range w.servers {
				w.restartFromSnapshot(server)
			}
		},
	}
	for name, lose := range losses {
		for mode, opts := range modes {
			t.Run(name+"/"+string(mode), func(t *testing.T) {
				onEachTopology(t, func(w *world) {
					if w.isQuorum() && (mode != holdfast.ModeExclusive || name != "restart") {
						return
					}
					h := w.newRecoveringHost()
					w.runSlowJob(h, opts...)
					for server := range w.servers {
						w.takeSnapshot(server)
					}
					waiter := w.revokeAndWait()
					w.pass(time.Second)
					lose(w)
					w.pass(ttl + ttl/2)
					if holders := w.holders(h, "job"); len(holders) != 1 || !holders[0].Revoked {
						w.Errorf("the holders are %+v", holders)
					}
					w.wantFollows(waiter, stoppedAt)
				})
			})
		}
	}
}

func TestRevokedFunctionKeepsItsLockThroughAShortOutage(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newRecoveringHost()
		w.runSlowJob(h)
		waiter := w.revokeAndWait()
		outage := h.link.BlackHole()
		w.pass(ttl / 2)
		outage.Lift()
		w.wantFollows(waiter, stoppedAt)
	})
}

func TestShutdownWaitsForARevokedFunction(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newRecoveringHost()
		w.runSlowJob(h)
		waiter := w.revokeAndWait()
		w.must(h.Shutdown(w.Context()))
		w.wantNow(stoppedAt)
		w.wantFollows(waiter, stoppedAt)
	})
}

func TestRevokedLockRunsOutWhereNothingVouchesForItsHolder(t *testing.T) {
	// Each acts at 5 s. The last renewal was at 4 s.
	const runsOutAt = ttl/3 + ttl
	for name, test := range map[string]struct {
		opts []holdfast.Option
		act  func(*world, *host)
		free time.Duration
	}{
		"past its maximum hold": {opts: []holdfast.Option{holdfast.WithMaxHold(5 * time.Second)}, free: runsOutAt},
		"a fixed lease":         {opts: fixedFor(ttl), free: ttl},
		"closed":                {act: func(w *world, h *host) { w.must(h.Close()) }, free: runsOutAt},
		"cut off":               {act: func(_ *world, h *host) { h.onEveryLink((*testenv.Proxy).BlackHole) }, free: runsOutAt},
		"freed by force":        {act: func(w *world, _ *host) { w.must(w.newRecoveringHost().ForceRelease(w.Context(), "job")) }, free: 5 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				h := w.newRecoveringHost()
				job := w.runSlowJob(h, test.opts...)
				waiter := w.revokeAndWait()
				if w.pass(5*time.Second - w.now()); test.act != nil {
					test.act(w, h)
				}
				successor := w.wantGrantedAfter(waiter, test.free)
				w.wantError(errOf(job.result(w)), holdfast.ErrRevoked, "revoked")
				w.must(successor.Renew(w.Context()))
			})
		})
	}
}

func TestRevokedLeaseFromAcquireRunsOutOnceNoFunctionIsUnderIt(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newRecoveringHost()
		lease := w.hold(h, "job")
		w.run(func() error { return h.Do(lease.Context(), "job", w.slowToStop, holdfast.Reentrant()) })
		const lastRenewal = stoppedAt - stoppedAt%(ttl/3)
		w.wantFollows(w.revokeAndWait(), lastRenewal+ttl)
	})
}

func TestObserversHearNothingOfARevokedGrantsRenewals(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, events := w.newObservedHost()
		w.runSlowJob(h)
		w.wantFollows(w.revokeAndWait(), stoppedAt)
		w.pass(0)
		events.want(holdfast.EventLost, revokedAt)
		events.want(holdfast.EventRenewed)
		events.want(holdfast.EventStopped, stoppedAt)
	})
}

func TestThousandRevokedReadersKeepTheirLock(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newRecoveringHost()
		const stopsAt = ttl + time.Second
		for range 1000 {
			go func() {
				_ = h.Do(w.Context(), "job", func(context.Context, *holdfast.Lease) error {
					time.Sleep(stopsAt - w.now())
					return nil
				}, holdfast.Shared())
			}()
		}
		waiter := w.revokeAndWait()
		w.pass(stopsAt - time.Millisecond - w.now())
		if holders := w.holders(h, "job"); len(holders) != 1000 {
			w.Errorf("%d still hold the lock", len(holders))
		}
		w.wantFollows(waiter, stopsAt)
	})
}
