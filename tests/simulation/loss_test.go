package simulation

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/embedded"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// The clients here have the default settings, and their servers lose locks with no restart, which no connection shows.

const (
	window = store.DefaultRecovery
	// look is how often a lease makes sure of its grant, however long its TTL.
	look = window / 3
	// spareDB is the database that is swapped with that of the locks.
	spareDB = 2
)

// A loss takes the lock "job" from a server.
type loss struct {
	policy embedded.Policy
	strike func(*embedded.Server)
}

func flush(server *embedded.Server) { server.Flush() }

func swapWithEmpty(server *embedded.Server) {
	server.DB(spareDB).FlushDB()
	server.Swap(0, spareDB)
}

func evictAll(server *embedded.Server) {
	for _, key := range server.Evictable() {
		server.Evict(key)
	}
}

func evictJob(server *embedded.Server) { server.Evict("job") }

var losses = map[string]loss{
	"flush":              {embedded.NoEviction, flush},
	"swap":               {embedded.NoEviction, swapWithEmpty},
	"the lock evicted":   {embedded.VolatileLRU, evictJob},
	"all volatile keys":  {embedded.VolatileLRU, evictAll},
	"the marker as well": {embedded.AllKeysLRU, evictAll},
}

// prepare returns the function that makes every server suffer the loss.
func (l loss) prepare(w *world) (lose func()) {
	for _, server := range w.servers {
		server.SetPolicy(l.policy)
	}
	return func() {
		for _, server := range w.servers {
			l.strike(server)
		}
	}
}

func afterEachLoss(t *testing.T, servers int, test func(w *world, lose func())) {
	for name, l := range losses {
		t.Run(name, func(t *testing.T) { simulate(t, servers, func(w *world) { test(w, l.prepare(w)) }) })
	}
}

func TestLongAndFixedLeasesAreBackWithinAThirdOfTheWindow(t *testing.T) {
	for name, c := range map[string]struct {
		servers int
		opts    []holdfast.Option
	}{
		"long":        {1, []holdfast.Option{holdfast.WithTTL(time.Hour)}},
		"fixed":       {1, fixedFor(time.Hour)},
		"fixed share": {1, fixedFor(time.Hour, holdfast.Shared())},
		"quorum":      {3, fixedFor(time.Hour)},
	} {
		t.Run(name, func(t *testing.T) {
			afterEachLoss(t, c.servers, func(w *world, lose func()) {
				h, events := w.newObservedHost()
				h.onEveryLink((*testenv.Proxy).BlackHoleSubscribers) // whose coming would make it look
				lease := w.hold(h, "job", c.opts...)
				expiry := lease.Expiry()
				w.pass(time.Second)
				lose()
				rival := w.newHost()
				w.wantError(errOf(rival.TryAcquire(w.Context(), "job")), holdfast.ErrRecovering, "for 20s more")

				w.pass(2 * window)
				events.want(holdfast.EventRestored, look)
				w.wantError(errOf(rival.TryAcquire(w.Context(), "job")), holdfast.ErrLocked, "is held")
				// It has all the time that it had, and no more.
				if left := w.servers[0].TTL("job"); lease.Err() != nil || !lease.Expiry().Equal(expiry) || left < time.Until(expiry) || w.now()+left > time.Hour+time.Second {
					w.Errorf("the lease has %v and %s left, and its key %s", lease.Err(), time.Until(lease.Expiry()), left)
				}
			})
		})
	}
}

func TestLongLeaseThatIsCutOffForMostOfTheWindowIsBackInTime(t *testing.T) {
	afterEachLoss(t, 1, func(w *world, lose func()) {
		h := w.newHost()
		lease := w.hold(h, "job", holdfast.WithTTL(time.Hour))
		time.AfterFunc(window-3*time.Second, h.link.Reject(testenv.Script, "LOADING the dataset").Lift)
		lose()
		rival := w.acquire(w.newHost(), "job")
		w.pass(2 * window)
		w.must(lease.Release(w.Context()))
		w.wantGrantedAfter(rival, 2*window)
	})
}

func TestHolderThatIsCutOffIsToldBeforeAnybodyIsGranted(t *testing.T) {
	for mode, opts := range modes {
		t.Run(string(mode), func(t *testing.T) {
			afterEachLoss(t, 1, func(w *world, lose func()) {
				h := w.newHost()
				lease := w.hold(h, "job", opts...)
				h.link.BlackHole()
				lose()
				rival := w.acquire(w.newHost(), "job")
				<-lease.Context().Done()
				w.wantNow(store.DefaultTTL * 89 / 100)
				w.wantGrantedAfter(rival, window)
			})
		})
	}
}

func TestEvictedLockIsShutAloneAndOnlyUntilItWouldHaveExpired(t *testing.T) {
	simulate(t, 1, func(w *world) {
		lose, h := losses["the lock evicted"].prepare(w), w.newHost()
		w.hold(h, "job", holdfast.WithTTL(3*time.Second)).Detach()
		lose()
		w.hold(h, "other")
		w.wantGrantedAfter(w.acquire(h, "job"), 3*time.Second)
	})
}

func TestEveryEvictedReaderIsRestored(t *testing.T) {
	for _, side := range []string{"", "holders", "shares"} {
		t.Run("key "+side, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				w.servers[0].SetPolicy(embedded.VolatileLRU)
				var readers []*holdfast.Lease
				for range 3 {
					readers = append(readers, w.hold(w.newHost(), "job", holdfast.Shared()))
					w.pass(2 * time.Second)
				}
				for _, key := range w.servers[0].Evictable() {
					if side == "" && key == "job" || side != "" && strings.Contains(key, side) {
						w.servers[0].Evict(key)
					}
				}
				writer := w.acquire(w.newHost(), "job")

				// The lock is empty again once the first has come and gone.
				w.must(readers[0].Renew(w.Context()))
				w.must(readers[0].Release(w.Context()))
				w.pass(2 * window)
				for _, reader := range readers[1:] {
					w.must(reader.Release(w.Context()))
				}
				w.wantGrantedAfter(writer, 6*time.Second+2*window)
			})
		})
	}
}

// In a lock's own window only the id on the list is restored, also while the whole server recovers.
func TestForcedHolderDoesNotEndTheWindowOfItsEvictedSuccessor(t *testing.T) {
	for name, names := range map[string][]string{"alone": {"job"}, "merged": append(numbered(20), "job")} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				w.servers[0].SetPolicy(embedded.VolatileLRU)
				stale, live, rival := w.newHost(), w.newHost(), w.newHost()
				stale.link.BlackHoleSubscribers()
				group, err := stale.AcquireAll(w.Context(), names)
				w.must(err)
				w.pass(time.Second)
				w.must(rival.ForceRelease(w.Context(), "job"))
				lease := w.hold(live, "job")

				w.servers[0].Flush() // which forgets the forced release
				w.must(lease.Renew(w.Context()))
				w.pass(5 * time.Second)
				w.must(lease.Renew(w.Context())) // so it outlasts the server's window
				live.link.BlackHole()
				w.servers[0].Evict("job")
				w.pass(time.Second) // in which the forced holder renews
				_ = group.Release(w.Context())

				if w.acquire(rival, "job").succeeded(w); lease.Err() == nil {
					w.Errorf("two holders at %s", w.now())
				}
			})
		})
	}
}

// A restore takes its id out of the queue.
func TestRestoredShareIsNotGrantedAgainForALateRequest(t *testing.T) {
	simulate(t, 1, func(w *world) {
		lose, h := losses["the lock evicted"].prepare(w), w.newHost()
		w.warmUp(h)
		w.hold(w.newHost(), "other", holdfast.Shared()) // teaches the script
		late := h.link.Strand(testenv.First(1, testenv.Script), "upstream failure")
		lease := w.acquire(h, "job", holdfast.Shared(), holdfast.WithTTL(1500*time.Millisecond)).succeeded(w)
		w.pass(2250 * time.Millisecond) // so that the place outlasts the lock's window
		lose()
		late.Lift()
		w.pass(0)
		w.must(lease.Renew(w.Context()))
		w.acquire(w.newHost(), "job", holdfast.Shared()).succeeded(w)
		w.must(lease.Renew(w.Context()))
	})
}

func TestResumeWaitsForTheWindowAndKeepsItsLockAlive(t *testing.T) {
	for mode, opts := range modes {
		t.Run(string(mode), func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				token := w.hold(w.newHost(), "job", fixedFor(3*time.Second, opts...)...).Detach()
				w.restartAllWithTheirData()
				lease, err := w.newHost().Resume(w.Context(), "job", token)
				w.must(err)
				w.wantWithin("resumed", w.now(), window, window+5*time.Millisecond)
				w.must(lease.Release(w.Context()))
			})
		})
	}
}

func TestResumeWaitsForTheFirstHandleToRestore(t *testing.T) {
	afterEachLoss(t, 1, func(w *world, lose func()) {
		first := w.hold(w.newHost(), "job")
		lose()
		second, err := w.newHost().Resume(w.Context(), "job", first.Token())
		w.must(err)
		w.wantWithin("resumed", w.now(), 0, window+5*time.Millisecond)
		w.must(second.Release(w.Context()))
		w.wantError(first.Renew(w.Context()), holdfast.ErrLost, "job")
	})
}

func TestWaiterSkipsARunThatEndsInTheWindow(t *testing.T) {
	afterEachLoss(t, 1, func(w *world, lose func()) {
		var runs atomic.Int32
		once := func(h *host) *call[bool] {
			return start(w, func() (bool, error) {
				return h.Once(w.Context(), "job", 0, func(context.Context, *holdfast.Lease) error {
					runs.Add(1)
					time.Sleep(2 * time.Second)
					return nil
				})
			})
		}
		slow := w.newHost()
		runner, waiter := once(w.newHost()), once(slow)
		w.pass(time.Second)
		time.AfterFunc(10*time.Second, slow.link.BlackHole().Lift)
		lose()
		if !runner.succeeded(w) || waiter.succeeded(w) || runs.Load() != 1 {
			w.Errorf("there were %d runs", runs.Load())
		}
		w.wantWithin("the waiter skipped", waiter.at, 11*time.Second, window)
	})
}

func TestNestedReadGetsInBesideItsOwnShareInTheWindow(t *testing.T) {
	for name, ask := range map[string]func(*holdfast.Client, context.Context, string, ...holdfast.Option) (*holdfast.Lease, error){
		"Acquire": (*holdfast.Client).Acquire, "TryAcquire": (*holdfast.Client).TryAcquire,
	} {
		t.Run(name, func(t *testing.T) {
			afterEachLoss(t, 1, func(w *world, lose func()) {
				h := w.newHost()
				w.under(h, func(ctx context.Context, outer *holdfast.Lease) {
					lose()
					inner, err := ask(h.Client, ctx, "job", holdfast.Shared())
					w.must(err)
					w.wantWithin("it got in", w.now(), 0, moment)
					w.wantError(errOf(h.TryAcquire(w.Context(), "job", holdfast.Shared())), holdfast.ErrRecovering, "job")
					w.pass(2 * window)
					w.must(inner.Release(w.Context()))
					w.must(outer.Err())
				}, holdfast.Shared())
			})
		})
	}
}

func TestWatchSeesAWindowBeginAndEnd(t *testing.T) {
	const poll = 250 * time.Millisecond
	afterEachLoss(t, 1, func(w *world, lose func()) {
		h := w.newHost()
		w.hold(h, "job", holdfast.WithTTL(time.Hour)).Detach()
		time.AfterFunc(time.Second+poll/2, lose)
		ctx, cancel := context.WithTimeout(w.Context(), 2*window)
		defer cancel()
		var times []time.Duration
		for status, err := range h.Watch(ctx, "job") {
			if w.must(err); (status.Recovering > 0) != (len(times) == 1) {
				w.Errorf("at %s it has %+v", w.now(), status)
			}
			times = append(times, w.now())
		}
		if len(times) != 3 {
			w.Fatalf("it yielded at %v", times)
		}
		w.wantWithin("the window began", times[1], time.Second, time.Second+poll)
		w.wantWithin("the window ended", times[2], times[1]+window, times[1]+window+poll)
	})
}

// A warningCount is a log that counts what it is told of recovery.
type warningCount struct{ atomic.Int32 }

func (c *warningCount) Write(line []byte) (int, error) {
	if strings.Contains(string(line), "holdfast: waiting, since") && strings.Contains(string(line), "WithRecovery(0)") {
		c.Add(1)
	}
	return len(line), nil
}

func TestClientSaysOnceForEachWindowWhyItWaits(t *testing.T) {
	onEachTopology(t, func(w *world) {
		var warnings warningCount
		h, lose := w.newHost(holdfast.WithLogger(slog.New(slog.NewTextHandler(&warnings, nil)))), losses["flush"].prepare(w)
		for windows := range int32(2) {
			w.pass(time.Minute)
			lose()
			var waiters []*call[struct{}]
			for _, name := range numbered(3) {
				waiters = append(waiters, w.run(func() error { return h.Do(w.Context(), name, nothing, holdfast.WithPolling(time.Second)) }))
				if w.pass(5 * time.Second); warnings.Load() != windows+1 {
					w.Errorf("%d warnings at %s", warnings.Load(), w.now())
				}
			}
			for _, waiter := range waiters {
				waiter.succeeded(w)
			}
		}
		if warnings.Load() != 2 {
			w.Errorf("%d warnings for two windows", warnings.Load())
		}
	})
}

func TestWaitForAWindowEndsAtOnceWithItsContextOrItsClient(t *testing.T) {
	for name, wait := range map[string]func(ctx context.Context, h *host, token string) error{
		"Acquire": func(ctx context.Context, h *host, _ string) error { return errOf(h.Acquire(ctx, "job")) },
		"Once": func(ctx context.Context, h *host, _ string) error {
			return errOf(h.Once(ctx, "job", time.Hour, nothing))
		},
		"DoAny":  func(ctx context.Context, h *host, _ string) error { return h.DoAny(ctx, []string{"job"}, nothing) },
		"Resume": func(ctx context.Context, h *host, token string) error { return errOf(h.Resume(ctx, "job", token)) },
	} {
		t.Run(name, func(t *testing.T) {
			afterEachLoss(t, 1, func(w *world, lose func()) {
				const patience = 1100 * time.Millisecond // between two polls
				h, token := w.newHost(), w.hold(w.newHost(), "job").Detach()
				lose()
				ctx, cancel := context.WithTimeout(w.Context(), patience)
				defer cancel()
				err := wait(ctx, h, token)
				w.wantError(err, context.DeadlineExceeded, "recovering")
				w.wantError(err, holdfast.ErrRecovering, "job")
				w.wantNow(patience)

				waiter := w.run(func() error { return wait(w.Context(), h, token) })
				w.pass(patience)
				w.must(h.Shutdown(w.Context()))
				w.wantError(errOf(waiter.result(w)), holdfast.ErrClosed, "")
				w.wantNow(2 * patience)
				if status, err := w.newHost().Status(w.Context(), "job"); err != nil || len(status.Waiters) > 0 {
					w.Errorf("got %+v and %v", status, err)
				}
			})
		})
	}
}

func TestHolderThatStopsBeforeItHasRestoredLeavesNothing(t *testing.T) {
	for name, stop := range map[string]func(*world, *host, context.CancelFunc){
		"cancelled": func(_ *world, _ *host, cancel context.CancelFunc) { cancel() },
		"Shutdown":  func(w *world, h *host, _ context.CancelFunc) { w.must(h.Shutdown(w.Context())) },
	} {
		t.Run(name, func(t *testing.T) {
			afterEachLoss(t, 1, func(w *world, lose func()) {
				h := w.newHost(holdfast.WithTTL(time.Hour))
				ctx, cancel := context.WithCancel(w.Context())
				defer cancel()
				holder := w.run(func() error {
					return h.Do(ctx, "job", func(ctx context.Context, _ *holdfast.Lease) error { <-ctx.Done(); return nil })
				})
				lose()
				rival := w.acquire(w.newHost(), "job")
				stop(w, h, cancel)
				holder.succeeded(w)
				w.wantNow(0)
				rival.succeeded(w)
				w.wantWithin("granted", rival.at, 0, window+5*time.Millisecond)
			})
		})
	}
}

// The id on the list counts only for the loss of its own grant.
func TestHolderThatMissedItsWindowDoesNotRestoreInThatOfItsSuccessor(t *testing.T) {
	simulate(t, 1, func(w *world) {
		lose, absent := losses["the lock evicted"].prepare(w), w.newHost()
		stale := w.hold(absent, "job", holdfast.WithTTL(time.Hour))
		outage := absent.link.Reject(testenv.Script, "LOADING the dataset")
		lose()
		successor := w.acquire(w.newHost(), "job").succeeded(w)
		w.pass(time.Second)
		lose()
		outage.Lift()
		w.wantError(stale.Renew(w.Context()), holdfast.ErrLost, "job")
		w.must(successor.Renew(w.Context()))
	})
}

// A marker that has been away shows no more than one that is missing.
func TestDatabaseThatIsSwappedAwayAndBackGetsAWindow(t *testing.T) {
	simulate(t, 1, func(w *world) {
		lease := w.hold(w.newHost(), "job", holdfast.WithTTL(ttl))
		w.servers[0].Swap(0, spareDB)
		w.pass(ttl + time.Second) // the lease is renewed in one database, and its key runs out in the other
		w.servers[0].Swap(0, spareDB)
		rival := w.acquire(w.newHost(), "job")
		w.pass(2 * window)
		w.must(lease.Release(w.Context()))
		w.wantGrantedAfter(rival, w.now())
	})
}
