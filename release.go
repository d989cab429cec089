package holdfast

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/validity"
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

	first, err := l.giveBack(called, cause)
	l.retire()
	if first && errors.Is(cause, ErrReleased) {
		if errors.Is(err, ErrLost) {
			l.emit(EventLost, err)
		} else {
			l.emit(EventReleased, err)
		}
	}
	return err
}

// giveBack tells the server, unless another call has since this one was made. first says that none had tried.
func (l *Lease) giveBack(called time.Time, cause error) (first bool, _ error) {
	l.releaseMu.Lock()
	defer l.releaseMu.Unlock()
	state := &l.release
	if state.answered || state.failed.After(called) {
		return false, state.err
	}
	first = state.failed.IsZero()
	valid := !errors.Is(cause, ErrLost) && !validity.Reached(called, l.Expiry())
	l.expireAt(called)
	standing, fault := l.claim.End(store.Ending{Token: l.token, Valid: valid, Succeeded: state.succeeded})

	if state.answered, state.err = fault == nil, nil; fault != nil {
		state.failed = time.Now()
	}
	switch {
	case errors.Is(cause, ErrLost):
		state.err = cause
	case fault != nil:
		state.err = failed("release", l.name, fault)
	case standing == store.Gone,
		// Within its window a recorded success is proof, so there a resend is no excuse.
		standing == store.GoneOnResend && state.succeeded && time.Since(l.granted) < l.settings.window:
		state.err = goneError(l.name)
	}
	return first, state.err
}
