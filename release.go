package holdfast

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/transport"
)

type releaseState struct {
	failed   time.Time // when the latest try gave up
	answered bool
	err      error
	// succeeded says that the holder ran a run-once job to its end.
	succeeded bool
}

// Release ends the lease's context, frees the lock and hands it to the next waiter. It goes ahead even if ctx
// has ended, takes at most 5 s, and is safe to call twice and from several goroutines.
//
// It returns [ErrLost] if the lease had been lost, and still frees the key if that is its own. After
// [ErrUnavailable] the lock expires by itself, or another call may try again.
func (l *Lease) Release(_ context.Context) error {
	called := time.Now()
	cause := l.errAt(called)
	if cause == nil {
		cause = l.end(ErrReleased)
	}

	l.releaseMu.Lock()
	defer l.releaseMu.Unlock()
	state := &l.release
	if state.answered || state.failed.After(called) {
		return state.err
	}
	first := state.failed.IsZero()
	release := protocol.Release{Key: l.key, Token: l.token, Straggling: straggling(l.stragglers)}
	if state.succeeded {
		release.Window = l.settings.window
	}
	l.expireAt(called)
	standing, resent, err := l.client.sendRelease(release)

	if state.answered, state.err = err == nil, nil; err != nil {
		state.failed = time.Now()
	}
	switch {
	case errors.Is(cause, ErrLost):
		state.err = cause
	case err != nil:
		state.err = failed("release", l.name, err)
	case standing == protocol.Gone && (first && !resent || time.Since(l.granted) < release.Window):
		// Within its window a recorded success is proof, so there a resend is no excuse.
		state.err = goneError(l.name)
	}
	if first && errors.Is(cause, ErrReleased) {
		if errors.Is(state.err, ErrLost) {
			l.emit(EventLost, state.err)
		} else {
			l.emit(EventReleased, state.err)
		}
	}
	return state.err
}

func (c *Client) sendRelease(release protocol.Release) (standing protocol.Standing, resent bool, err error) {
	policy := transport.Policy{Limit: 5 * time.Second, Persist: true, Patience: time.Second, Pulse: &c.pulse}
	return transport.Resend(context.Background(), policy, func(done func(protocol.Standing, error)) {
		c.store.Release(release, done)
	})
}
