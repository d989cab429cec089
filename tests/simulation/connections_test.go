package simulation

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// occupyPools has an application's workers block on every connection of both of a client's pools.
func (w *world) occupyPools(rdb *redis.Client, length time.Duration) {
	w.fillsPools.Store(true)
	ctx, options := context.Background(), rdb.Options()
	for range options.PoolSize {
		go rdb.BLPop(ctx, length, "queue")
	}
	// Pipelines have a pool of their own. They are not given the time of a blocking command.
	patient := rdb.WithTimeout(length + time.Second)
	for range redis.DefaultPipelinePoolSize {
		pipe := patient.Pipeline()
		pipe.BLPop(ctx, length, "queue")
		go func() { _, _ = pipe.Exec(ctx) }()
	}
}

func (w *world) fillPools(rdb *redis.Client, length time.Duration) {
	w.occupyPools(rdb, length)
	w.pass(100 * time.Millisecond)
}

// newHostWith returns a host whose Redis client has other options.
func (w *world) newHostWith(change func(*redis.Options), opts ...holdfast.ClientOption) *host {
	w.changeOptions = change
	defer func() { w.changeOptions = nil }()
	h := w.newHost(opts...)
	h.onEveryLink(func(link *testenv.Proxy) *testenv.Rule { return link.Distance(time.Millisecond) })
	w.must(h.Do(w.Context(), "warm", nothing))
	return h
}

var poolShapes = map[string]func(*redis.Options){
	"twenty":            func(o *redis.Options) { o.PoolSize = 20 },
	"one":               func(o *redis.Options) { o.PoolSize = 1 },
	"no pipeline pool":  func(o *redis.Options) { o.PoolSize, o.PipelinePoolSize = 2, -1 },
	"a limit, no queue": func(o *redis.Options) { o.PoolSize, o.MaxActiveConns = 20, 4 },
	"oldest first":      func(o *redis.Options) { o.PoolSize, o.PoolFIFO = 20, true },
	"no read timeout":   func(o *redis.Options) { o.PoolSize, o.ReadTimeout = 20, -1 },
}

func onEachPoolShape(t *testing.T, test func(*world, *host)) {
	for name, shape := range poolShapes {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(w *world) { test(w, w.newHostWith(shape, holdfast.WithTTL(2*time.Second))) })
		})
	}
}

// callsOfEachKind must each work within a second.
var callsOfEachKind = map[string]func(*world, *host, *holdfast.Lease) error{
	"a try": func(w *world, h *host, _ *holdfast.Lease) error {
		return h.Do(w.Context(), "other", nothing, holdfast.WithWait(0))
	},
	"a short wait": func(w *world, h *host, _ *holdfast.Lease) error {
		return h.Do(w.Context(), "other", nothing, holdfast.WithWait(100*time.Millisecond))
	},
	"a transaction": func(w *world, _ *host, lease *holdfast.Lease) error {
		return errOf(lease.TxPipelined(w.Context(), func(pipe redis.Pipeliner) error { return pipe.Incr(w.Context(), "count").Err() }))
	},
	"a list": func(w *world, h *host, _ *holdfast.Lease) error {
		for _, err := range h.List(w.Context(), "") {
			return err
		}
		return errors.New("no lock is listed")
	},
}

func (w *world) wantSoon(what string, call func() error) {
	w.Helper()
	began := w.now()
	if err := call(); err != nil || w.now()-began > time.Second {
		w.Errorf("%s gave %v after %s", what, err, w.now()-began)
	}
}

func TestFullPoolCostsNothing(t *testing.T) {
	for kind, call := range callsOfEachKind {
		t.Run(kind, func(t *testing.T) {
			onEachPoolShape(t, func(w *world, h *host) {
				lease := w.hold(h, "job")
				w.fillPools(h.rdb, 20*time.Second)
				w.wantSoon(kind, func() error { return call(w, h, lease) })
				w.pass(10 * time.Second)
				w.wantSoon("the release", func() error { return lease.Release(w.Context()) })
				w.wantFree("job")
			})
		})
	}
}

func TestSpareConnectionsAreOnlyForTheTimeOfNeed(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHostWith(poolShapes["twenty"])
		w.fillPools(h.rdb, 5*time.Second)
		pooled := h.link.Conns()
		for range 100 {
			w.must(h.Do(w.Context(), "job", nothing))
		}
		if spares := h.link.Conns() - pooled; spares != 1 {
			w.Errorf("one caller has %d connections beside the pools", spares)
		}
		w.pass(10 * time.Second)
		w.must(h.Do(w.Context(), "job", nothing)) // which finds the pools sound
		w.pass(10 * time.Second)
		w.must(h.Do(w.Context(), "job", nothing))
		if spares := h.link.Conns() - pooled; spares != 0 {
			w.Errorf("%d are left when the pools have room", spares)
		}
	})
}

func TestSilentConnectionsCostNothing(t *testing.T) {
	for kind, call := range callsOfEachKind {
		t.Run(kind, func(t *testing.T) {
			onEachPoolShape(t, func(w *world, h *host) {
				w.fillPools(h.rdb, time.Second)
				w.pass(20 * time.Second)
				lease := w.hold(h, "job")
				defer h.link.Silence().Lift()
				w.wantSoon(kind, func() error { return call(w, h, lease) })
				w.pass(20 * time.Second)
				w.wantSoon("the release", func() error { return lease.Release(w.Context()) })
				w.wantFree("job")
			})
		})
	}
}

func TestSilentConnectionsCostNoLeaseAndLeaveNoLock(t *testing.T) {
	for name, length := range map[string]time.Duration{"renewed": 2 * time.Second, "for an hour": time.Hour} {
		t.Run(name, func(t *testing.T) {
			onEachPoolShape(t, func(w *world, h *host) {
				w.fillPools(h.rdb, time.Second)
				w.pass(20 * time.Second)
				w.must(h.Do(w.Context(), "job", func(context.Context, *holdfast.Lease) error {
					w.pass(time.Second)
					w.Cleanup(h.link.Silence().Lift)
					w.pass(10 * time.Second)
					return nil
				}, holdfast.WithTTL(length)))
				w.wantFree("job")
			})
		})
	}
}

// Every sender of the lane is on a silent connection before the first is overdue.
func TestCrowdGetsPastSilentConnections(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHostWith(poolShapes["twenty"])
		w.fillPools(h.rdb, time.Second)
		w.pass(20 * time.Second)
		defer h.link.Silence().Lift()
		var callers sync.WaitGroup
		for _, name := range numbered(400) {
			callers.Go(func() {
				w.wantSoon(name, func() error { return h.Do(w.Context(), name, nothing, holdfast.WithWait(0)) })
			})
			time.Sleep(time.Millisecond)
		}
		callers.Wait()
	})
}

func TestReleaseGoesOnAfterItsCallHasReturned(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h := w.newHost(holdfast.WithTTL(time.Hour))
		var mend func()
		w.must(h.Do(w.Context(), "job", func(context.Context, *holdfast.Lease) error {
			mend = h.onEveryLink((*testenv.Proxy).BlackHole)
			return nil
		}))
		w.pass(time.Minute)
		mend()
		w.pass(10 * time.Second)
		w.wantFree("job")
	})
}

func TestReleaseThatGoesOnHasAnEnd(t *testing.T) {
	for name, end := range map[string]func(*world, *host, *holdfast.Lease){
		"the lock expires":     func(w *world, _ *host, _ *holdfast.Lease) { w.pass(time.Minute) },
		"the client is closed": func(w *world, h *host, _ *holdfast.Lease) { w.must(h.Close()) },
		"it is detached":       func(_ *world, _ *host, lease *holdfast.Lease) { lease.Detach() },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				h := w.newHost(holdfast.WithTTL(time.Minute))
				lease := w.hold(h, "job")
				tries := h.link.Reject(testenv.Script, "LOADING Redis is loading the dataset in memory")
				w.wantError(lease.Release(w.Context()), holdfast.ErrUnavailable, "release")
				w.pass(time.Second)
				end(w, h, lease)
				w.pass(6 * time.Second)
				before := tries.Count()
				if w.pass(20 * time.Second); tries.Count() > before {
					w.Errorf("%d more requests were sent", tries.Count()-before)
				}
			})
		})
	}
}

func TestManyReleasesWaitOutAnOutageCheaply(t *testing.T) {
	simulate(t, 1, func(w *world) {
		const count = 300
		h := w.newMergingHost()
		leases := w.holdMany(h, count, func(int) time.Duration { return time.Hour })
		outage := h.link.Reject(testenv.Script, "LOADING Redis is loading the dataset in memory")
		for _, lease := range leases {
			go func() { _ = lease.Release(w.Context()) }()
		}
		w.pass(10 * time.Second)
		before := outage.Count()
		if w.pass(10 * time.Second); outage.Count()-before > 2*count {
			w.Errorf("%d requests were sent in 10s", outage.Count()-before)
		}
		outage.Lift()
		if w.pass(5 * time.Second); w.taken(numbered(count)) > 0 {
			w.Errorf("%d locks are left", w.taken(numbered(count)))
		}
	})
}

func TestLatencyIsNotOverload(t *testing.T) {
	const ms = time.Millisecond
	for name, change := range map[string]func(*testenv.Proxy) *testenv.Rule{
		"a step to 130 ms":  func(p *testenv.Proxy) *testenv.Rule { return p.Delay(64 * ms) },
		"a step to 230 ms":  func(p *testenv.Proxy) *testenv.Rule { return p.Delay(114 * ms) },
		"from 20 to 250 ms": func(p *testenv.Proxy) *testenv.Rule { return p.Vary(9*ms, 124*ms) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				const rate, seconds = 200, 7
				h := w.newMergingHost()
				w.warmUp(h)
				time.AfterFunc(time.Second, func() { change(h.link) })
				if granted := w.offer(h, rate, seconds*time.Second); granted < rate*seconds {
					w.Errorf("%d of %d were granted", granted, rate*seconds)
				}
			})
		})
	}
}

func TestPasswordThatWasNeverRightFailsAReleaseAtOnce(t *testing.T) {
	simulate(t, 1, func(w *world) {
		token, h := w.hold(w.newHost(), "job").Detach(), w.newHost()
		h.link.Reject(nil, "WRONGPASS invalid username-password pair or user is disabled.")
		w.wantError(h.Release(w.Context(), "job", token), holdfast.ErrRejected, "WRONGPASS")
		w.wantNow(0)
	})
}

func TestShutdownBesideAFullPoolLeavesNoLock(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h, names := w.newHostWith(poolShapes["twenty"], holdfast.WithTTL(3*time.Second)), numbered(20)
		w.hold(w.newHost(), "held elsewhere")
		for _, name := range names {
			w.run(func() error {
				return h.Do(w.Context(), name, func(ctx context.Context, _ *holdfast.Lease) error {
					// A nested call that is cancelled while it waits.
					return errOf(h.Acquire(ctx, "held elsewhere", holdfast.WithPolling(time.Second)))
				})
			})
		}
		for _, rdb := range h.rdbs {
			w.fillPools(rdb.(*redis.Client), 30*time.Second)
		}
		if w.pass(10 * time.Second); w.taken(names) != len(names) {
			w.Errorf("only %d locks are still held", w.taken(names))
		}
		w.wantSoon("Shutdown", func() error { return h.Shutdown(w.Context()) })
		if w.pass(time.Second); w.taken(names) > 0 {
			w.Errorf("%d locks are left", w.taken(names))
		}
	})
}

// The server has the new password a second before the client has.
func TestChangeOfPasswordIsRiddenOut(t *testing.T) {
	changePassword := func(h *host) {
		time.AfterFunc(time.Second, h.link.Reject(nil, "WRONGPASS invalid username-password pair or user is disabled.").Lift)
		h.link.Cut()
	}
	t.Run("a success", func(t *testing.T) {
		simulate(t, 1, func(w *world) {
			h := w.newHost()
			w.must(errOf(h.Once(w.Context(), "job", time.Hour, func(context.Context, *holdfast.Lease) error {
				changePassword(h)
				return nil
			})))
			if ran, err := w.newHost().Once(w.Context(), "job", time.Hour, nothing); ran || err != nil {
				w.Errorf("the next caller got %t and %v", ran, err)
			}
		})
	})
	t.Run("a revocation", func(t *testing.T) {
		simulate(t, 1, func(w *world) {
			h := w.newHost(holdfast.WithTTL(time.Hour))
			lease := w.hold(h, "job")
			w.pass(3 * time.Second) // and the end comes before its next look at the grant
			changePassword(h)
			w.pass(2 * time.Second)
			w.must(w.newHost().Revoke(w.Context(), "job"))
			w.pass(time.Second)
			w.wantError(lease.Err(), holdfast.ErrRevoked, "")
		})
	})
}
