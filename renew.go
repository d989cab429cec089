package holdfast

import (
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
func (l *Lease) Renew(ctx context.Context) error {
	if err := l.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.Context(), cancel)()

	_, _, fault := retry.Do(ctx, retry.Briefly, func(done func(struct{}, *store.Fault)) {
		sent := time.Now()
		l.claim.Renew(l.renewal(), func(standing store.Standing, fault *store.Fault) {
			l.client.aside(func() {
				l.applyRenewal(sent, standing, fault)
				done(struct{}{}, fault)
			})
		})
	})
	if ended := l.Err(); ended != nil || fault == nil {
		return ended
	}
	return failed("renew", l.name, fault)
}

func (l *Lease) renewal() store.Renewal {
	return store.Renewal{Token: l.token, TTL: l.settings.ttl, Replicas: l.settings.replicas, ValidUntil: l.Expiry().Add(-l.settings.grace)}
}

// A backgroundRenewal is one that the lease's timer has called for. The lease's mutex guards it.
type backgroundRenewal struct {
	*Lease
	sent      time.Time // zero until its turn has come
	calledOff bool
}

func (l *Lease) renewInBackground() {
	r, renewal := &backgroundRenewal{Lease: l}, l.renewal()
	renewal.Wanted = r.depart
	l.claim.Renew(renewal, r.finish)
}

// depart calls the renewal off if the lease has ended, or an earlier renewal has got through meanwhile.
func (r *backgroundRenewal) depart() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch now := time.Now(); {
	case r.calledOff || !r.sent.IsZero(): // asked again, for another server
	case r.cause == nil && validity.Reached(now, r.confirmed.Add(r.settings.ttl/3)):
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
		r.client.aside(func() { r.applyRenewal(r.sent, standing, fault) })
	}
}

func (l *Lease) applyRenewal(sent time.Time, standing store.Standing, fault *store.Fault) {
	switch {
	case l.Err() != nil: // a confirmation that comes after the lease's time does not bring it back
	case fault != nil:
		l.mu.Lock()
		l.renewError = fault
		l.mu.Unlock()
		l.emit(EventRenewFailed, failed("renew", l.name, fault))
	case standing == store.Held:
		if l.confirm(sent) {
			l.emit(EventRenewed, nil)
		}
	case standing == store.Restored:
		l.confirm(sent)
		l.emit(EventRestored, nil)
	case standing == store.Revoked:
		_ = l.end(revoked(l.name))
	default:
		l.expireAt(time.Now())
		_ = l.end(goneError(l.name))
	}
}

// confirm moves the expiry on for a request that was sent at the given time, and reports whether it did.
func (l *Lease) confirm(sent time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cause != nil || l.freed || !sent.Add(validity.Of(l.settings.ttl)).After(l.expiry) {
		return false
	}
	l.countFrom(sent)
	l.schedule()
	return true
}

func (l *Lease) countFrom(sent time.Time) {
	l.confirmed, l.renewError = sent, nil
	l.expiry, l.renewAt = sent.Add(validity.Of(l.settings.ttl)), sent.Add(l.settings.ttl/3)
}

// retryGap is how long after an unconfirmed renewal the next goes out. It does not wait for the first to fail:
// a dead connection can take longer than the lease has.
func (s *settings) retryGap() time.Duration {
	return min(max(s.ttl/12, 20*time.Millisecond), 2*time.Second)
}

func goneError(name string) error {
	return lost(name, "its key expired, was deleted or was taken over")
}
