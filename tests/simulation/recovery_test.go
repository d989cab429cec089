package simulation

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func (w *world) newRecoveringHost() *host {
	return w.newHost(holdfast.WithTTL(ttl), holdfast.WithRecovery(ttl))
}

var modes = map[holdfast.Mode][]holdfast.Option{
	holdfast.ModeExclusive: nil,
	holdfast.ModeShared:    {holdfast.Shared()},
	holdfast.ModeSemaphore: {holdfast.Semaphore(2), holdfast.WithPermits(2)},
}

func (w *world) holders(h *host, name string) []holdfast.Holder {
	w.Helper()
	status, err := h.Status(w.Context(), name)
	w.must(err)
	return status.Holders
}

// A free exclusive lock is not granted in the window. No waiter has its turn in the window.
func TestHolderCarriesOnThroughAWipeAndItsRivalWaits(t *testing.T) {
	for mode, opts := range modes {
		t.Run(string(mode), func(t *testing.T) {
			onEachTopology(t, func(w *world) {
				if w.isQuorum() && mode != holdfast.ModeExclusive {
					return
				}
				h, events := w.newObservedHost(holdfast.WithRecovery(ttl))
				h.onEveryLink((*testenv.Proxy).BlackHoleSubscribers) // so that only its renewal tells it
				lease := w.hold(h, "job", opts...)
				w.pass(time.Second)
				w.wipeAll()

				rival := w.newRecoveringHost() // which has never seen the old server
				_, err := rival.TryAcquire(w.Context(), "job")
				w.wantError(err, holdfast.ErrRecovering, "for 12s more")
				if !errors.Is(err, holdfast.ErrUnavailable) || errors.Is(err, holdfast.ErrRejected) || errors.Is(err, holdfast.ErrLocked) {
					w.Errorf("%v matches the wrong errors", err)
				}
				w.pass(2 * ttl)
				events.want(holdfast.EventRestored, ttl/3)
				_, err = rival.TryAcquire(w.Context(), "job")
				w.wantError(err, holdfast.ErrLocked, "is held")
				if got := w.holders(rival, "job"); len(got) != 1 || got[0].Fence != lease.Fence() || got[0].Mode != mode {
					w.Errorf("the holders are %+v", got)
				}
				w.must(lease.Release(w.Context()))
				if next := w.acquire(rival, "job").succeeded(w); next.Fence() <= lease.Fence() {
					w.Errorf("fence %d after %d", next.Fence(), lease.Fence())
				}
			})
		})
	}
}

func TestWaitersOutlastALongWindowAndKeepTheirOrder(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.wipe(0)
		var waiters []*call[*holdfast.Lease]
		for range 4 {
			waiters = append(waiters, w.acquire(w.newHost(holdfast.WithRecovery(2*time.Minute)), "job"))
			w.pass(time.Second)
		}
		for i, waiter := range waiters {
			w.must(waiter.succeeded(w).Release(w.Context()))
			if late := waiter.at - 2*time.Minute; late < 0 || late > time.Second {
				w.Errorf("waiter %d was granted at %s", i, waiter.at)
			}
		}
	})
}

// A release hands nothing to the next waiter in the window. A release serves no queue in the window.
func TestReleaseInTheWindowHandsNothingOn(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newRecoveringHost()
		lease := w.hold(h, "job")
		waiter := w.acquire(w.newRecoveringHost(), "job")
		w.restart(0, func() {})
		w.pass(time.Second)
		w.must(lease.Release(w.Context()))
		w.pass(time.Second)
		w.wantFree("job")
		if waiter.succeeded(w); waiter.at < ttl {
			w.Errorf("it was granted at %s", waiter.at)
		}
	})
}

func TestClientThatHasOnlyATokenWakesTheNextWaiter(t *testing.T) {
	simulate(t, 1, func(w *world) {
		token := w.hold(w.newRecoveringHost(), "job").Token()
		waiter := w.acquire(w.newRecoveringHost(), "job")
		w.must(w.newRecoveringHost().Release(w.Context(), "job", token))
		waiter.succeeded(w)
		w.wantNow(0)
	})
}

func TestHolderThatIsOutOfReachHasHeardBeforeTheFirstGrant(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h := w.newRecoveringHost()
		lease := w.hold(h, "job")
		lift := h.onEveryLink((*testenv.Proxy).BlackHole)
		w.wipeAll()
		next := w.acquire(w.newRecoveringHost(), "job").succeeded(w)
		if lease.Context().Err() == nil || time.Now().Before(lease.Expiry()) {
			w.Error("the lock was granted while its holder still counted on it")
		}
		lift()
		w.pass(ttl)
		w.must(next.Err())
	})
}

func TestSecondRestartBeginsTheWindowAnew(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h := w.newRecoveringHost()
		lease := w.hold(h, "job")
		w.wipeAll()
		rival := w.acquire(w.newRecoveringHost(), "job")
		w.pass(2*ttl/3 + time.Second) // restored, and renewed once more
		h.onEveryLink((*testenv.Proxy).BlackHole)
		w.wipeAll()
		if rival.succeeded(w); lease.Context().Err() == nil {
			w.Errorf("two holders at %s", w.now())
		}
	})
}

func TestLiveHolderReplacesWhatAnOldSnapshotBringsBack(t *testing.T) {
	for oldMode, oldOpts := range modes {
		for liveMode, liveOpts := range modes {
			t.Run(string(oldMode)+" then "+string(liveMode), func(t *testing.T) {
				simulate(t, 1, func(w *world) {
					h := w.newRecoveringHost()
					old := w.hold(h, "job", oldOpts...)
					w.takeSnapshot(0)
					w.must(old.Release(w.Context()))
					w.pass(time.Second)
					live := w.hold(h, "job", liveOpts...)
					w.restartFromSnapshot(0)

					if oldMode == holdfast.ModeExclusive {
						_, err := h.Resume(w.Context(), "job", old.Token(), holdfast.WithWait(0))
						w.wantError(err, holdfast.ErrRecovering, "cannot resume")
					}
					w.must(live.Renew(w.Context()))
					w.pass(2 * ttl)
					if got := w.holders(h, "job"); live.Err() != nil || len(got) != 1 || got[0].Fence != live.Fence() {
						w.Errorf("the lease has %v, and the holders are %+v", live.Err(), got)
					}
				})
			})
		}
	}
}

func TestRestoreYieldsToALaterGrantAndToAForeignKey(t *testing.T) {
	for oldMode, oldOpts := range modes {
		for liveMode, liveOpts := range modes {
			if oldMode == liveMode && oldMode != holdfast.ModeExclusive {
				continue // which do not conflict
			}
			simulate(t, 1, func(w *world) {
				h := w.newRecoveringHost()
				deposed := w.hold(h, "job", oldOpts...)
				w.servers[0].Del("job")
				w.pass(time.Second)
				live, other := w.hold(h, "job", liveOpts...), w.hold(h, "other", oldOpts...)
				w.wipe(0)
				w.must(errors.Join(live.Renew(w.Context()), w.servers[0].Set("other", "foreign")))
				w.wantError(deposed.Renew(w.Context()), holdfast.ErrLost, "taken over")
				w.wantError(other.Renew(w.Context()), holdfast.ErrLost, "taken over")
				w.must(live.Renew(w.Context()))
			})
		}
	}
}

func TestRestoreRaisesTheFenceKey(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newRecoveringHost()
		w.must(w.servers[0].Set(":~hf:fence", "4000000000000000")) // as if the old server's clock were years ahead
		lease := w.hold(h, "job")
		w.wipe(0)
		w.pass(2 * ttl)
		w.must(lease.Release(w.Context()))
		if next := w.hold(h, "job"); next.Fence() <= lease.Fence() {
			w.Errorf("fence %d after %d", next.Fence(), lease.Fence())
		}
	})
}

// A bare token restores nothing. Nothing is restored outside the window.
func TestNothingIsRestoredOutsideTheWindowOrFromABareToken(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h := w.newRecoveringHost()
		deleted, token := w.hold(h, "deleted"), w.hold(h, "token", holdfast.WithAutoRenew(false)).Detach()
		for _, server := range w.servers {
			server.Del("deleted")
		}
		w.wantError(deleted.Renew(w.Context()), holdfast.ErrLost, "deleted")
		w.pass(0) // or a renewal that the majority left behind could reach a wiped server
		w.wipeAll()
		_, err := h.Resume(w.Context(), "token", token, holdfast.WithWait(0))
		w.wantError(err, holdfast.ErrRecovering, "recovering")
		w.wantError(h.Release(w.Context(), "token", token), holdfast.ErrLost, "does not hold")
		w.wantFree("deleted")
		w.wantFree("token")
	})
}

// The release of a lease whose restore may be on its way writes the key ended.
func TestRestoreThatArrivesAfterTheReleaseTakesNothing(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newRecoveringHost()
		lease := w.hold(h, "job")
		w.wipe(0)
		_, _ = h.Status(w.Context(), "job") // so that the client knows the new server
		isRestore := func(args []string) bool { return testenv.Script(args) && args[2] == "10" && len(args) > 3+10+9 }
		late := h.link.Strand(testenv.First(2, isRestore), "upstream failure")
		w.pass(ttl / 2)
		w.must(lease.Release(w.Context()))
		late.Lift()
		if w.pass(time.Second); late.Count() != 2 {
			w.Errorf("%d restores were late", late.Count())
		}
		w.wantFree("job")
	})
}

func TestValidLeaseThatIsReleasedAfterAWipeIsNotLost(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h := w.newRecoveringHost()
		wipe := func(context.Context, *holdfast.Lease) error { w.wipeAll(); return nil }
		w.must(h.Do(w.Context(), "job", wipe))
		w.pass(2 * ttl)
		w.must(h.Do(w.Context(), "cooling", wipe, holdfast.WithMinHold(time.Hour)))
		w.pass(2 * ttl)
		_, err := h.TryAcquire(w.Context(), "cooling")
		w.wantError(err, holdfast.ErrLocked, "is held")
		for _, want := range []bool{true, false} {
			if ran, err := h.Once(w.Context(), "once", time.Hour, wipe); !w.isQuorum() && (ran != want || err != nil) {
				w.Errorf("Once gave %t and %v", ran, err)
			}
		}
	})
}

func TestQuorumGrantsWhileAMinorityRecovers(t *testing.T) {
	simulate(t, 3, func(w *world) {
		h := w.newRecoveringHost()
		h.links[2].Refuse()
		w.hold(h, "bare majority")
		w.wipe(0)
		rival := w.newRecoveringHost()
		w.hold(rival, "other")
		if _, err := rival.TryAcquire(w.Context(), "bare majority"); err == nil {
			w.Error("an empty server made a second majority")
		}
		if status, err := rival.Status(w.Context(), "other"); err != nil || status.Recovering != 0 {
			w.Errorf("got %+v and %v", status, err)
		}
	})
}

// No TTL is longer than the window.
func TestTTLAboveTheWindowIsRefused(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h := w.newHost(holdfast.WithRecovery(time.Second))
		sent := h.link.Record(nil)
		_, err := h.TryAcquire(w.Context(), "job", holdfast.WithTTL(20*time.Second))
		w.wantError(err, holdfast.ErrInvalid, "TTL is 20s, and may not be above the recovery window of 1s")
		_, err = h.Resume(w.Context(), "job", "hf1:h:ID:1:1001:0:me")
		w.wantError(err, holdfast.ErrInvalid, "recovery window")
		for _, opts := range [][]holdfast.ClientOption{
			{holdfast.WithRecovery(time.Second), holdfast.WithTTL(2 * time.Second)},
			{holdfast.WithRecovery(-time.Second)}, {holdfast.WithRecovery(99 * time.Millisecond)}, {holdfast.WithRecovery(31 * 24 * time.Hour)},
		} {
			_, err = holdfast.New(h.rdb, opts...)
			w.wantError(err, holdfast.ErrInvalid, "recovery window")
		}
		if sent.Count() > 0 {
			w.Errorf("sent %q", sent.Requests())
		}
		w.hold(h, "job", holdfast.WithTTL(time.Second))
	})
}

// Nothing is forced in the window.
func TestRevocationThatARestoreWouldUndoIsRefused(t *testing.T) {
	simulate(t, 1, func(w *world) {
		lease, operator := w.hold(w.newRecoveringHost(), "job"), w.newRecoveringHost()
		w.wipe(0)
		w.wantError(operator.Revoke(w.Context(), "job"), holdfast.ErrRecovering, "cannot revoke")
		w.must(lease.Renew(w.Context()))
		w.wantError(operator.ForceRelease(w.Context(), "job"), holdfast.ErrRecovering, "cannot revoke")
		w.wantError(operator.Revoke(w.Context(), "job"), holdfast.ErrRecovering, "every holder")
		w.wantError(lease.Renew(w.Context()), holdfast.ErrRevoked, "job")
	})
}

func TestWaitThatEndsInTheWindowSaysWhatIsLeftOfIt(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.wipeAll()
		_, err := w.newRecoveringHost().Acquire(w.Context(), "job", holdfast.WithWait(2*time.Second))
		w.wantError(err, holdfast.ErrRecovering, "for 10s more")
	})
}

// A revocation in the window says that it may have missed a holder. A share that is missing in the window may yet
// come back.
func TestInTheWindowAHolderMayBeMissing(t *testing.T) {
	simulate(t, 1, func(w *world) {
		back, away, admin := w.newRecoveringHost(), w.newRecoveringHost(), w.newRecoveringHost()
		restored, writer := w.hold(back, "doc", holdfast.Shared()), w.hold(back, "job")
		missing := w.hold(away, "doc", holdfast.Shared())
		away.link.BlackHole()
		w.wipe(0)
		w.pass(time.Second)

		w.wantError(errOf(admin.Resume(w.Context(), "doc", missing.Token(), holdfast.WithWait(0))), holdfast.ErrRecovering, "resume")
		w.wantError(admin.Revoke(w.Context(), "doc"), holdfast.ErrRecovering, "every holder")
		w.wantError(admin.Revoke(w.Context(), "job"), holdfast.ErrRecovering, "every holder")
		w.pass(0)
		w.wantError(restored.Err(), holdfast.ErrRevoked, "doc")
		w.wantError(writer.Err(), holdfast.ErrRevoked, "job")
	})
}

// The default TTL fits a short window.
func TestDefaultTTLFitsAShortWindow(t *testing.T) {
	onEachTopology(t, func(w *world) {
		w.hold(w.newHost(holdfast.WithRecovery(10*time.Second)), "job")
		if left := w.servers[0].TTL("job"); left != 10*time.Second {
			w.Errorf("the TTL is %s", left)
		}
	})
}
