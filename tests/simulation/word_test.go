package simulation

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// Each test here is one interleaving in which a call could break a contract. The seeded programs look for the rest.

// A run that was told to stop is no success.
func TestOnceThatWasToldToStopIsNoSuccess(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		terminated := errors.New("terminated")
		ctx, cancel := context.WithCancelCause(w.Context())
		ran, err := h.Once(ctx, "job", time.Hour, func(context.Context, *holdfast.Lease) error {
			cancel(terminated)
			return nil
		})
		if !ran || !errors.Is(err, terminated) {
			w.Errorf("got %t and %v", ran, err)
		}
		if ran, err = h.Once(w.Context(), "job", time.Hour, nothing); !ran || err != nil {
			w.Errorf("the next caller got %t and %v", ran, err)
		}
	})
}

// A waiter counts only a run that it has waited for.
func TestOlderRecordFromASnapshotIsNoNewSuccess(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		w.must(errOf(h.Once(w.Context(), "job", time.Hour, nothing)))
		w.pass(time.Minute)
		w.takeSnapshot(0)
		w.must(h.Forget(w.Context(), "job"))
		w.hold(h, "job")
		waiter := start(w, func() (bool, error) { return h.Once(w.Context(), "job", time.Second, nothing) })
		w.restartFromSnapshot(0)
		if !waiter.succeeded(w) {
			w.Error("the waiter took a run of a minute ago for one that it had waited for")
		}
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

// No function starts on a lease that has ended.
func TestWorkDoesNotStartOnALeaseThatAnObserverHasUsedUp(t *testing.T) {
	for name, meddle := range map[string]func(*host, *holdfast.Lease){
		"slow":     func(*host, *holdfast.Lease) { time.Sleep(2 * ttl) },
		"released": func(_ *host, lease *holdfast.Lease) { _ = lease.Release(context.Background()) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				h, _ := w.newMeddlingHost(holdfast.EventGranted, meddle)
				ran, err := h.Once(w.Context(), "job", time.Hour, nothing)
				if ran || !errors.Is(err, holdfast.ErrLost) {
					w.Errorf("got %t and %v", ran, err)
				}
				w.wantFree("job")
			})
		})
	}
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

// A lease checks its grant once it has subscribed.
func TestYoungLeaseHearsOfItsRevocation(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h, admin := w.newHost(holdfast.WithTTL(time.Hour)), w.newHost()
		rounds := 70 // the inbox closes for idleness after each
		if w.isQuorum() {
			rounds = 1
		}
		for range rounds {
			lease := w.hold(h, "job")
			began := w.now()
			w.must(admin.Revoke(w.Context(), "job"))
			<-lease.Context().Done()
			w.wantWithin("the revocation", w.now(), began, began+time.Second)
			w.wantError(lease.Release(w.Context()), holdfast.ErrRevoked, "revoked")
			w.pass(70 * time.Second)
		}
	})
}

// A lease checks its grant again after each new subscription.
func TestRevocationDuringAnOutageIsHeardSoonAfterIt(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithTTL(time.Hour))
		lease := w.hold(h, "job")
		w.pass(time.Second)
		outage := h.link.Refuse()
		h.link.Cut()
		w.must(w.newHost().Revoke(w.Context(), "job"))
		w.pass(time.Minute)
		outage.Lift()
		began := w.now()
		<-lease.Context().Done()
		w.wantWithin("the revocation", w.now(), began, began+2*time.Second) // go-redis takes a second to dial again
	})
}

// A crowd's revocation is one short message, and the holders that get it ask the server.
func TestRevocationOfACrowdIsOneShortMessage(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithTTL(time.Hour))
		bystander := w.hold(h, "other")
		var readers []*holdfast.Lease
		for range 150 {
			readers = append(readers, w.hold(h, "job", holdfast.Shared()))
		}
		w.pass(time.Second)
		spy := w.newHost().rdb.Subscribe(w.Context(), ":~hf:inbox:all")
		defer spy.Close()
		w.must(errOf(spy.Receive(w.Context())))
		messages := spy.Channel()

		w.must(w.newHost().Revoke(w.Context(), "job"))
		w.pass(time.Second / 10)
		isLive := func(lease *holdfast.Lease) bool { return !errors.Is(lease.Err(), holdfast.ErrRevoked) }
		if slices.ContainsFunc(readers, isLive) || bystander.Err() != nil {
			w.Error("a reader has not heard, or the bystander has")
		}
		if count := len(messages); count != 1 || len((<-messages).Payload) > 20 {
			w.Errorf("there were %d messages, or a long one", count)
		}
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

		w.wantError(errOf(admin.Resume(w.Context(), "doc", missing.Token())), holdfast.ErrRecovering, "resume")
		w.wantError(admin.Revoke(w.Context(), "doc"), holdfast.ErrRecovering, "every holder")
		w.must(admin.Revoke(w.Context(), "job"))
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

// The tries of one call share one allowance.
func TestManyTriesShareOneAllowance(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		w.warmUp(h)
		h.link.Distance(time.Second) // so the first name takes two
		h.link.HoldRequests(mentions("second"))
		w.wantError(errOf(h.AcquireAll(w.Context(), []string{"first", "second"}, holdfast.WithWait(0))), holdfast.ErrUnavailable, "no answer")
		w.wantWithin("the return", w.now(), 4*time.Second, 5*time.Second)
	})
}

// A slot that migrates does not prolong a try.
func TestTryKeepsToItsLimitWhileASlotMigrates(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		h.link.Reject(testenv.Script, "TRYAGAIN Multiple keys request during rehashing of slot")
		w.wantError(errOf(h.TryAcquire(w.Context(), "job")), holdfast.ErrUnavailable, "TRYAGAIN")
		w.wantWithin("the return", w.now(), 4*time.Second, 5*time.Second)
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

// A reply without the stamp of its request grants nothing.
func TestReplyToAnotherRequestGrantsNothing(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		w.hold(w.newHost(), "taken")
		swapper := new(replySwapper)
		h.rdb.AddHook(swapper)
		w.hold(h, "free")
		w.wantError(errOf(h.TryAcquire(w.Context(), "taken")), holdfast.ErrLocked, "taken")
		if !swapper.struck {
			w.Error("no reply was swapped")
		}
	})
}

// A request whose reply has the wrong stamp may have run.
func TestRequestThatGotAnothersReplyIsUndone(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		holder := w.hold(w.newHost(), "taken")
		h.rdb.AddHook(new(replySwapper))
		w.hold(h, "free")
		ctx, cancel := context.WithTimeout(w.Context(), time.Microsecond) // before it asks again
		defer cancel()
		w.wantError(errOf(h.Acquire(ctx, "taken")), context.DeadlineExceeded, "not to this request")
		w.pass(0)
		w.must(holder.Release(w.Context()))
		w.wantFree("taken")
	})
}

// A replySwapper gives the first refusal's request the reply of the grant before it, as go-redis before 9.24 can.
type replySwapper struct {
	grant  []string
	struck bool
}

type scriptCommand interface {
	Val() []string
	SetVal([]string)
}

func (*replySwapper) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*replySwapper) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (s *replySwapper) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		script, ok := cmd.(scriptCommand)
		switch {
		case !ok || err != nil:
		case script.Val()[0] == "granted":
			s.grant = script.Val()
		case script.Val()[0] == "locked" && !s.struck:
			s.struck = true
			script.SetVal(s.grant)
		}
		return err
	}
}
