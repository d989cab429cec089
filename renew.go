package holdfast

import (
	"cmp"
	"context"
	"time"

	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/validity"
)

// renewalState is that of a lease's latest automatic renewal.
type renewalState uint8

const (
	idle renewalState = iota
	// unsent: it waits for its turn. A second would only lengthen the line that holds it up.
	unsent
	unanswered
)

// Renew makes the lease last for its TTL from now. It never shortens the lock or takes it anew, though it
// restores it on a recovering server. [ErrUnavailable] is not a loss: the lease stands until its time runs out.
func (l *Lease) Renew(ctx context.Context) error { return l.renewInTurn(ctx, nil) }

// Extend renews the lease with a new TTL, which later renewals use too. It never shortens the time that the lock
// already has. The grace follows the TTL, unless [WithGrace] set it. After an error the old TTL stays.
//
// The token does not change, so [Client.Resume] still takes the first TTL from it.
func (l *Lease) Extend(ctx context.Context, ttl time.Duration) error {
	s := *l.settings
	s.ttl = ttl
	if err := l.client.configure(&s, nil); err != nil {
		return err
	}
	return l.renewInTurn(ctx, &pace{s.ttl, s.grace})
}

// renewInTurn lets a transaction go first that has been disturbed already.
func (l *Lease) renewInTurn(ctx context.Context, newPace *pace) error {
	if l.transactions.Busy() {
		select {
		case <-l.transactions.Idle():
		case <-ctx.Done():
		}
	}
	return l.renewNow(ctx, newPace)
}

func (l *Lease) renewNow(ctx context.Context, newPace *pace) error {
	if err := l.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.Context(), cancel)()

	sent, _, fault := retry.Do(ctx, retry.Briefly, func(done func(time.Time, *store.Fault)) {
		sent := time.Now()
		renewal, ttl := l.renewal(newPace)
		l.claim.Renew(renewal, func(standing store.Standing, fault *store.Fault) {
			l.client.aside(func() {
				l.applyRenewal(sent, ttl, standing, fault)
				done(sent, fault)
			})
		})
	})
	if fault == nil && newPace != nil {
		l.mu.Lock()
		l.pace, l.renewAt = *newPace, sent.Add(newPace.ttl/3)
		l.schedule()
		l.mu.Unlock()
	}
	if ended := l.Err(); ended != nil || fault == nil {
		return ended
	}
	return failed("renew", l.name, fault)
}

// renewal returns a request at the lease's pace or a new one, and the TTL that it can be counted on for.
func (l *Lease) renewal(newPace *pace) (_ store.Renewal, ttl time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ttl = cmp.Or(newPace, &l.pace).ttl
	renewal := store.Renewal{Token: l.token, TTL: ttl, Replicas: l.settings.replicas, ValidUntil: l.expiry.Add(-l.pace.grace)}
	if left := time.Until(l.expiry); left > validity.Of(ttl) {
		// Extend has lowered the TTL. A key that this puts back must still last for what the lease counts on.
		renewal.TTL = ceilMillisecond(left + left/99)
	}
	return renewal, ttl
}

// A backgroundRenewal is one that the lease's timer has called for. The lease's mutex guards it.
type backgroundRenewal struct {
	*Lease
	ttl       time.Duration
	sent      time.Time // zero until its turn has come
	calledOff bool
}

func (l *Lease) renewInBackground() {
	renewal, ttl := l.renewal(nil)
	r := &backgroundRenewal{Lease: l, ttl: ttl}
	renewal.Wanted = r.depart
	l.claim.Renew(renewal, r.finish)
}

// depart calls the renewal off if the lease has ended, or an earlier renewal has got through meanwhile.
func (r *backgroundRenewal) depart() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch now := time.Now(); {
	case r.calledOff || !r.sent.IsZero(): // asked again, for another server
	case r.cause == nil && validity.Reached(now, r.confirmed.Add(r.pace.ttl/3)):
		r.renewing, r.sent = unanswered, now
	default:
		r.renewing, r.calledOff = idle, true
	}
	return !r.calledOff
}

func (r *backgroundRenewal) finish(standing store.Standing, fault *store.Fault) {
	r.mu.Lock()
	counts := !r.calledOff
	if r.calledOff = r.sent.IsZero(); counts && (r.calledOff || r.renewing == unanswered) {
		r.renewing = idle
	}
	r.mu.Unlock()
	if counts {
		r.client.aside(func() { r.applyRenewal(r.sent, r.ttl, standing, fault) })
	}
}

func (l *Lease) applyRenewal(sent time.Time, ttl time.Duration, standing store.Standing, fault *store.Fault) {
	switch {
	case l.Err() != nil: // a confirmation that comes after the lease's time does not bring it back
	case fault != nil:
		l.mu.Lock()
		l.renewError = fault
		l.mu.Unlock()
		l.emit(EventRenewFailed, failed("renew", l.name, fault))
	case standing == store.Held:
		if l.confirm(sent, ttl) {
			l.emit(EventRenewed, nil)
		}
	case standing == store.Restored:
		l.confirm(sent, ttl)
		l.emit(EventRestored, nil)
	default:
		l.lose(standing)
	}
}

// lose ends a lease whose grant is revoked or gone.
func (l *Lease) lose(standing store.Standing) {
	if standing == store.Revoked {
		_ = l.end(revoked(l.name))
		return
	}
	l.expireAt(time.Now())
	_ = l.end(goneError(l.name))
}

// An evictionListener tells a lease of a revocation or a forced release, ahead of its next renewal.
type evictionListener struct{ lease *Lease }

func (e evictionListener) Hear(notice store.Answer) {
	if notice.Verdict == store.Evicted && notice.Fence == e.lease.token.Fence {
		e.lease.client.aside(func() { e.lease.lose(notice.Standing) })
	}
}

// confirm counts from a request that was sent at the given time, and reports whether that moved the expiry on.
func (l *Lease) confirm(sent time.Time, ttl time.Duration) (moved bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cause != nil || l.freed {
		return false
	}
	if sent.After(l.confirmed) {
		l.confirmed, l.renewAt, l.renewError = sent, sent.Add(l.pace.ttl/3), nil
	}
	if expiry := sent.Add(validity.Of(ttl)); expiry.After(l.expiry) {
		l.expiry, moved = expiry, true
	}
	l.schedule()
	return moved
}

// countFrom starts the lease's clock.
func (l *Lease) countFrom(sent time.Time) {
	l.confirmed, l.renewAt, l.expiry = sent, sent.Add(l.pace.ttl/3), sent.Add(validity.Of(l.pace.ttl))
}

// retryGap is how long after an unconfirmed renewal the next goes out. It does not wait for the first to fail:
// a dead connection can take longer than the lease has.
func (p pace) retryGap() time.Duration {
	return min(max(p.ttl/12, 20*time.Millisecond), 2*time.Second)
}

// latestRenewal is how long after the last one a renewal makes way for transactions. It leaves two thirds of the
// time that the renewal would have had.
func (p pace) latestRenewal() time.Duration { return p.ttl/3 + (p.ttl-p.grace-p.ttl/3)/3 }

func goneError(name string) error {
	return lost(name, "its key expired, was deleted or was taken over")
}
