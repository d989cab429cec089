package holdfast

import (
	"context"
	"time"

	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/validity"
)

// listenAfter is when a lease starts to listen for its revocation. Shorter holds pay nothing for that.
const listenAfter = 750 * time.Millisecond

// renewals is what a lease knows of the requests that keep it. The lease's mutex guards it.
type renewals struct {
	latest *renewal // of those that the timer has sent
	// notBefore keeps the timer from sending another too soon. A confirmation clears it.
	notBefore time.Time
	fault     *store.Fault // of the last, if it failed

	// lookedAt is when the latest check that the server confirmed was sent.
	lookedAt time.Time

	listens bool
	wanted  chan struct{} // made by the first call of Wanted
	// nudges counts the times that the lease may have missed a notice, and checked those that a confirmation has followed.
	nudges, checked int
}

// A renewal is one request. The lease's mutex guards it.
type renewal struct {
	caller context.Context // nil for the timer's
	lease  *Lease
	// ttl is zero for a check, which asks for no more time than the lease has.
	ttl   time.Duration
	state renewalState
	// These are set when its turn comes.
	sent   time.Time
	nudges int
}

type renewalState uint8

const (
	queued renewalState = iota
	unanswered
	answered
	calledOff
)

func (r *renewal) awaitsAnswer() bool { return r != nil && r.state <= unanswered }

// Renew makes the lease last for its TTL from now. It never shortens the lock or takes it anew, though it
// restores it on a recovering server. [ErrUnavailable] is not a loss: the lease stands until its time runs out.
func (l *Lease) Renew(ctx context.Context) error {
	l.awaitTransactions(ctx)
	return l.renewNow(ctx, nil)
}

// Extend renews the lease with a new TTL, which later renewals use too. It never shortens the time that the lock
// already has. The grace follows the TTL, unless [WithGrace] set it. After an error the old TTL stays.
//
// The token does not change, so [Client.Resume] still takes the first TTL from it.
func (l *Lease) Extend(ctx context.Context, ttl time.Duration) error {
	s := *l.settings
	s.ttl = ttl
	if err := l.config.apply(&s, nil); err != nil {
		return err
	}
	l.awaitTransactions(ctx)
	return l.renewNow(ctx, &s)
}

// awaitTransactions lets a transaction go first that has been disturbed already.
func (l *Lease) awaitTransactions(ctx context.Context) {
	select {
	case <-l.transactions.Idle():
	case <-ctx.Done():
	}
}

// renewNow waits for a renewal. If that is for other settings, the lease takes their TTL and grace from then on.
func (l *Lease) renewNow(ctx context.Context, other *settings) error {
	if err := l.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.Context(), cancel)()

	_, _, fault := retry.Do(ctx, retry.Briefly, func(try *retry.Try[struct{}]) {
		l.mu.Lock()
		r := &renewal{lease: l, ttl: l.clock.TTL, caller: ctx}
		l.mu.Unlock()
		if other != nil {
			r.ttl = other.ttl
		}
		r.send(try.Depart, func(fault *store.Fault) { try.Done(struct{}{}, fault) })
	})
	if fault == nil && other != nil {
		l.mu.Lock()
		l.clock.TTL, l.clock.Grace = other.ttl, other.grace
		l.schedule()
		l.mu.Unlock()
	}
	if ended := l.Err(); ended != nil || fault == nil {
		return ended
	}
	return failed("renew", l.name, fault)
}

// renewalDue is from when the lease needs a confirmation, or zero if it needs none. l.mu is held.
func (l *Lease) renewalDue() (due time.Time) {
	if l.renewals.checked < l.renewals.nudges {
		return l.granted
	}
	if l.settings.autoRenew {
		due = l.clock.RenewalDue()
	}
	if window := l.config.recovery; window > 0 {
		// However long its TTL, it must find out within a window that its grant is missing.
		look := later(l.clock.Confirmed, l.renewals.lookedAt).Add(window / 3)
		if due.IsZero() || look.Before(due) {
			return look
		}
	}
	return due
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// nextRenewal is when the timer sends one, or zero for never. l.mu is held.
func (l *Lease) nextRenewal() time.Time {
	due := l.renewalDue()
	if !due.IsZero() && due.Before(l.renewals.notBefore) {
		return l.renewals.notBefore
	}
	return due
}

func hasCome(moment time.Time) bool { return !moment.IsZero() && validity.Reached(time.Now(), moment) }

// renewIfDue is the timer's part in renewing. It does not wait for the answer.
func (l *Lease) renewIfDue() {
	l.mu.Lock()
	isDue := l.state.isRenewed() && hasCome(l.nextRenewal())
	isOverdue := isDue && l.state == held && l.renewals.latest.awaitsAnswer() && l.renewals.latest.ttl > 0
	gap := l.clock.RetryGap()
	var r *renewal
	if isDue {
		r = l.planRenewal()
	}
	l.schedule()
	l.mu.Unlock()

	if r != nil {
		r.send(nil, nil)
	}
	if isOverdue {
		l.emit(EventRenewFailed, failed("renew", l.name, retry.Silence(gap)))
	}
}

// planRenewal returns the request to send now, if any, and says when to think again. l.mu is held.
func (l *Lease) planRenewal() *renewal {
	all := &l.renewals
	var ttl time.Duration
	if l.settings.autoRenew && hasCome(l.clock.RenewalDue()) {
		ttl = l.clock.TTL
	}
	if latest := l.clock.LatestRenewal(); ttl > 0 && l.transactions.Busy() && !hasCome(latest) {
		all.notBefore = latest
		return nil
	}
	all.notBefore = time.Now().Add(l.clock.RetryGap())
	if due := l.clock.RenewalDue(); ttl == 0 && l.settings.autoRenew && due.Before(all.notBefore) {
		all.notBefore = due // a check does not put off a renewal
	}
	if all.latest != nil && all.latest.state == queued && all.latest.ttl >= ttl {
		return nil // another would only add to the backlog that holds that one up
	}
	all.latest = &renewal{lease: l, ttl: ttl}
	return all.latest
}

// send returns at once. A caller that waits for the outcome says whether it still does, and is told once the lease has
// taken that in. The timer gives neither function.
func (r *renewal) send(callerWaits func() bool, done func(*store.Fault)) {
	l := r.lease
	l.mu.Lock()
	request := store.Renewal{
		Token: l.token, TTL: l.clock.Covering(time.Now(), r.ttl), Replicas: l.settings.replicas,
		ValidUntil: l.clock.End(), Resumed: l.resumed, Revoked: l.state == leaving, Caller: r.caller,
	}
	l.mu.Unlock()
	request.Wanted = func() bool { return r.depart(callerWaits) }
	l.claim.Renew(request, func(standing store.Standing, fault *store.Fault) {
		conclude := func() {
			r.conclude(standing, fault)
			if done != nil {
				done(fault)
			}
		}
		if len(l.config.observers) > 0 {
			go conclude() // not on the goroutine that carries requests, since an observer may wait for one
		} else {
			conclude()
		}
	})
}

// depart calls the timer's renewal off if the lease has ended, or another has got through meanwhile. It may be asked
// again, for another server or another script.
func (r *renewal) depart(callerWaits func() bool) bool {
	l := r.lease
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case r.state != queued:
	case callerWaits != nil && callerWaits(), callerWaits == nil && l.state.isRenewed() && hasCome(l.renewalDue()):
		r.state, r.sent, r.nudges = unanswered, time.Now(), l.renewals.nudges
	default:
		r.state = calledOff
	}
	return !r.sent.IsZero()
}

// conclude takes in the answer.
func (r *renewal) conclude(standing store.Standing, fault *store.Fault) {
	l := r.lease
	l.mu.Lock()
	wasCalledOff := r.state == calledOff
	r.state = answered
	l.mu.Unlock()
	switch {
	case wasCalledOff:
	case !l.isRenewed(): // a confirmation that comes after the lease's time does not bring it back
	case fault != nil && r.ttl == 0: // the lease is no worse off, and checks again
	case fault != nil:
		l.mu.Lock()
		l.renewals.fault = fault
		l.mu.Unlock()
		l.emitIfHeld(EventRenewFailed, failed("renew", l.name, fault))
	case standing == store.Held:
		if l.confirm(r) {
			l.emitIfHeld(EventRenewed, nil)
		}
	case standing == store.Restored:
		l.confirm(r)
		l.emitIfHeld(EventRestored, nil)
	default:
		l.evicted(standing)
	}
}

// emitIfHeld keeps the renewals of a revoked grant from the observers, who have been told of a loss.
func (l *Lease) emitIfHeld(kind EventKind, err error) {
	if l.Err() == nil {
		l.emit(kind, err)
	}
}

// isRenewed reports whether the lease still keeps its grant. As Err does, it reads the clocks.
func (l *Lease) isRenewed() bool {
	_ = l.Err()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state.isRenewed()
}

// renewAsRevoked keeps the grant from running out under a function that is slow to stop. l.mu is held.
func (l *Lease) renewAsRevoked() {
	l.state = leaving
	l.clock.Grace = 0 // which is the time to stop in, and the holder has been told
	// The server refuses the renewals that are under way, so the next does not wait for them.
	l.renewals.latest, l.renewals.notBefore = nil, time.Time{}
	l.schedule()
}

// confirm counts from when the renewal was sent, and reports whether that moved the expiry on.
func (l *Lease) confirm(r *renewal) (moved bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.state.isRenewed() {
		return false
	}
	all := &l.renewals
	expiry := l.clock.Expiry
	if r.ttl > 0 {
		l.clock = l.clock.Renewed(r.sent, r.ttl)
		all.fault = nil
	}
	all.lookedAt = later(all.lookedAt, r.sent)
	all.checked = max(all.checked, r.nudges)
	if !all.latest.awaitsAnswer() || !hasCome(l.renewalDue()) {
		all.notBefore = time.Time{}
	}
	l.schedule()
	return l.clock.Expiry.After(expiry)
}

// evicted ends a lease whose grant is revoked or gone.
func (l *Lease) evicted(standing store.Standing) {
	loseAll(l.alone[:], evictionError(l.name, standing), standing)
}

func (l *Lease) listenIfDue() {
	if hasCome(l.granted.Add(listenAfter)) {
		l.listen()
	}
}

// listen subscribes to the notices of a revocation and of a waiter.
func (l *Lease) listen() {
	l.mu.Lock()
	begins := !l.renewals.listens
	l.renewals.listens = true
	l.mu.Unlock()

	if begins {
		l.claim.Listen(noticeListener{l}) // not under l.mu, since it may nudge the lease at once
		if !l.isRenewed() {
			l.claim.Listen(nil) // it has ended meanwhile
		}
	}
}

// nudge makes a renewal due now, for a lease that may have missed a notice.
func (l *Lease) nudge() {
	l.mu.Lock()
	l.renewals.nudges++
	var r *renewal
	if l.state.isRenewed() {
		r = l.planRenewal()
	}
	l.schedule()
	l.mu.Unlock()
	if r != nil {
		r.send(nil, nil)
	}
}

// A noticeListener tells a lease of a revocation or a forced release, ahead of its next renewal.
type noticeListener struct{ lease *Lease }

func (n noticeListener) Hear(notice store.Answer) {
	switch {
	case notice.Verdict == store.Evicted && notice.Fence == n.lease.token.Fence:
		go n.lease.evicted(notice.Standing)
	case notice.Verdict == store.Nudged:
		n.lease.nudge()
	}
}
