package simulation

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// Each test here is the case that one safety rule exists for, and fails without it.

// A lock's time runs on the server's clock.
func TestServersOwnClockDecidesHowLongALockLasts(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.servers[0].SetTime(time.Now().Add(-time.Hour))
		w.hold(w.newHost(holdfast.WithTTL(ttl)), "job")
		if left := w.servers[0].TTL("job"); left != ttl {
			w.Errorf("a server whose clock is behind keeps the lock for %s", left)
		}
	})
}

// A renewal counts from when it was sent.
func TestRenewalCountsFromWhenItWasSent(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithTTL(ttl))
		w.warmUp(h)
		lease := w.hold(h, "job")
		w.pass(time.Second)
		slow := h.link.HoldReplies(testenv.Script)
		renewal := w.run(func() error { return lease.Renew(w.Context()) })
		w.pass(time.Second)
		slow.Lift()
		renewal.succeeded(w)
		if counted, left := time.Until(lease.Expiry()), w.servers[0].TTL("job"); counted > left {
			w.Errorf("the lease counts on %s, and the lock has %s", counted, left)
		}
	})
}

// The lease's timer ends it, whatever its requests do.
func TestContextEndsAGraceBeforeTheExpiryThoughNothingIsDue(t *testing.T) {
	simulate(t, 1, func(w *world) {
		lease := w.hold(w.newHost(holdfast.WithTTL(ttl)), "job", holdfast.WithAutoRenew(false), holdfast.WithGrace(time.Second))
		<-lease.Context().Done()
		w.wantNow(ttl - ttl/100 - time.Second)
	})
}

// A grant that was long on its way is not taken.
func TestGrantWithTooLittleTimeLeftIsNotTaken(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithTTL(time.Second))
		w.warmUp(h)
		slow := h.link.HoldReplies(testenv.First(1, testenv.Script))
		waiter := w.acquire(h, "job")
		w.pass(800 * time.Millisecond)
		slow.Lift()
		if left := time.Until(waiter.succeeded(w).Expiry()); left < time.Second/2 {
			w.Errorf("the lease has %s left", left)
		}
	})
}

// A message about an earlier request only causes a new request.
func TestHandOffUnderAnEarlierRequestOnlyCausesANewOne(t *testing.T) {
	simulate(t, 1, func(w *world) {
		first := w.hold(w.newHost(), "job", holdfast.WithTTL(time.Hour))
		h := w.newHost(holdfast.WithTTL(ttl))
		waiter := w.acquire(h, "job")
		stall := h.link.HoldRequests(testenv.Script)
		w.pass(ttl/3 + time.Second) // its heartbeat has left, and the place is still that of the request before
		w.must(first.Release(w.Context()))
		if waiter.returned() {
			w.Errorf("Acquire returned %v with a lock that has %s left", waiter.err, w.servers[0].TTL("job"))
		}
		stall.Lift()
		waiter.succeeded(w)
	})
}

// "Gone" after a resend is no loss.
func TestReleaseThatIsResentIsNoLoss(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		w.warmUp(h)
		lease := w.hold(h, "job")
		h.link.DropReply(testenv.First(1, testenv.Script))
		w.must(lease.Release(w.Context()))
		w.wantFree("job")
	})
}

// leaveBehindARequest has a caller give up on "job" while its request is held up on the link.
func (w *world) leaveBehindARequest(h *host) (late *testenv.Rule) {
	w.warmUp(h)
	late = h.link.HoldRequests(testenv.First(1, testenv.Script))
	ctx, cancel := context.WithTimeout(w.Context(), time.Millisecond)
	defer cancel()
	w.wantError(errOf(h.Acquire(ctx, "job")), context.DeadlineExceeded, "job")
	return late
}

// A release bars the id while a request is unanswered.
func TestReleaseThatOvertakesItsRequestBarsIt(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithTTL(time.Hour))
		late := w.leaveBehindARequest(h)
		w.pass(time.Second)
		defer h.link.HoldRequests(testenv.Script).MayMiss().Lift() // so that no second release can make up for it
		late.Lift()
		w.pass(time.Second)
		w.wantFree("job")
	})
}

// A request that takes the lock after its release is undone.
func TestRequestThatOutlastsItsBarIsUndone(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.readTimeout = time.Minute
		late := w.leaveBehindARequest(w.newHost(holdfast.WithTTL(time.Hour)))
		w.pass(30 * time.Second)
		late.Lift()
		w.pass(time.Second)
		w.wantFree("job")
	})
}

// The caller sweeps what a script has left undone.
func TestReleaseAdmitsACrowdOfReadersAtOnce(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		writer := w.hold(h, "job")
		var readers []*call[*holdfast.Lease]
		for range 120 { // more than one script may grant
			readers = append(readers, w.acquire(h, "job", holdfast.Shared()))
		}
		w.must(writer.Release(w.Context()))
		for _, reader := range readers {
			reader.succeeded(w)
		}
		w.wantNow(0)
	})
}

// A merged call grants nothing in the window. A script checks the server's replication id.
func TestMergedCallGrantsNothingInTheWindow(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newMergingHost(holdfast.WithRecovery(ttl))
		w.servers[0].Wipe() // unknown to the client, which merges no acquires in a window that it knows of
		errs := make([]error, 20)
		var wg sync.WaitGroup
		for i, name := range numbered(len(errs)) {
			wg.Go(func() { errs[i] = errOf(h.TryAcquire(w.Context(), name)) })
		}
		wg.Wait()
		for _, err := range errs {
			w.wantError(err, holdfast.ErrRecovering, "recovering")
		}
	})
}

// A grant that a request finds in the window is void.
func TestGrantThatARequestFindsInTheWindowIsVoid(t *testing.T) {
	simulate(t, 1, func(w *world) {
		first, second := w.newRecoveringHost(), w.newRecoveringHost()
		w.warmUp(first)
		// The first caller never hears of its grant, which ends, and is back with old data while a later one is held.
		first.link.HoldReplies(testenv.First(1, testenv.Script))
		waiter := w.acquire(first, "job")
		w.takeSnapshot(0)
		w.servers[0].Del("job")
		later := w.hold(second, "job")
		second.link.BlackHole()
		w.restartFromSnapshot(0)
		waiter.succeeded(w)
		if later.Err() == nil {
			w.Errorf("two holders at %s", w.now())
		}
	})
}

// The release of a lost lease restores nothing.
func TestReleaseOfAnExpiredLeaseRestoresNothing(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newRecoveringHost()
		lease := w.hold(h, "job", holdfast.WithMinHold(time.Hour), holdfast.WithAutoRenew(false))
		w.pass(2 * ttl)
		w.wipe(0)
		if err := lease.Release(w.Context()); !errors.Is(err, holdfast.ErrLost) {
			w.Errorf("the release gave %v", err)
		}
		w.wantFree("job")
	})
}
