package holdfast

import (
	"context"
	"time"

	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// askPolicy is for calls that are harmless to repeat, and whose caller would rather hear of an outage.
var askPolicy = transport.Policy{Limit: silenceLimit, Patience: 2 * time.Second}

// Renew makes the lease last for its TTL from now. It never shortens the lock or takes it anew.
// [ErrUnavailable] is not a loss: the lease stands until its time runs out.
func (l *Lease) Renew(ctx context.Context) error {
	if err := l.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.Context(), cancel)()

	_, _, err := transport.Resend(ctx, askPolicy, l.sendRenewal)
	if ended := l.Err(); ended != nil || err == nil {
		return ended
	}
	return failed("renew", l.name, err)
}

// sendRenewal sends one renewal and applies its outcome. done gets an error if there was no answer.
func (l *Lease) sendRenewal(done func(struct{}, error)) {
	sent := time.Now()
	renewal := protocol.Renewal{Key: l.key, Token: l.token, TTL: l.settings.ttl, Replicas: l.settings.replicas}
	l.client.store.Renew(renewal, func(standing protocol.Standing, err error) {
		// A confirmation that comes after the lease's time does not bring it back.
		if l.Err() == nil {
			l.applyRenewal(sent, standing, err)
		}
		done(struct{}{}, err)
	})
}

func (l *Lease) applyRenewal(sent time.Time, standing protocol.Standing, err error) {
	switch {
	case err != nil:
		l.mu.Lock()
		l.renewError = err
		l.mu.Unlock()
		l.emit(EventRenewFailed, failed("renew", l.name, err))
	case standing == protocol.Held:
		if l.confirm(sent) {
			l.emit(EventRenewed, nil)
		}
	case standing == protocol.Revoked:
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
	if l.cause != nil || l.freed || !sent.Add(validFor(l.settings.ttl)).After(l.expiry) {
		return false
	}
	l.countFrom(sent)
	l.schedule()
	return true
}

func (l *Lease) countFrom(sent time.Time) {
	l.expiry, l.renewAt, l.renewError = sent.Add(validFor(l.settings.ttl)), sent.Add(l.settings.ttl/3), nil
}

// retryGap is how long after an unconfirmed renewal the next goes out. It does not wait for the first to fail:
// a dead connection can take longer than the lease has.
func (s *settings) retryGap() time.Duration {
	return min(max(s.ttl/12, 20*time.Millisecond), 2*time.Second)
}

func goneError(name string) error {
	return lost(name, "its key expired, was deleted or was taken over")
}
