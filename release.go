package holdfast

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/validity"
)

// A releaseRecord is what a lease keeps of its release. The lease's mutex guards it.
type releaseRecord struct {
	// succeeded says that the holder ran a run-once job to its end.
	succeeded bool
	// over is made by a second caller while the lease is releasing, and closed when it no longer is.
	over chan struct{}
	err  error // of the latest try
}

// Release ends the lease's context, frees the lock and hands it to the next waiter. It goes ahead even if ctx
// has ended, and is safe to call twice and from several goroutines. It takes at most 5 s, not counting the time
// that it spends behind the client's other releases.
//
// It returns [ErrLost] if the lease had been lost, and still frees the key if that is its own. After
// [ErrUnavailable] the release goes on in the background, until it is confirmed, the lock has expired or the client
// is closed. Another call tries again too, and says how that went.
func (l *Lease) Release(ctx context.Context) error {
	return l.completeRelease(l.beginRelease(ctx, endOverdue(l.alone[:])))
}

// A pendingRelease is one that has ended the lease, and has yet to tell the server.
type pendingRelease struct {
	ending store.Ending
	// wasHeld says that the lease's end has not been reported. isAnothers says that another call has come first.
	wasHeld, isAnothers bool
}

// endOverdue comes before a release, since a lease whose time has run out is lost and not released. It returns the time.
func endOverdue(leases []*Lease) time.Time {
	now := time.Now()
	for _, lease := range leases {
		_ = lease.errAt(now)
	}
	return now
}

// beginRelease tells no observer, which might wait for this very release.
func (l *Lease) beginRelease(ctx context.Context, now time.Time) pendingRelease {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state == releasing || l.state == released {
		return pendingRelease{isAnothers: true}
	}
	wasHeld := l.state == held
	if l.state.isRenewed() {
		l.end(ErrReleased)
	}
	valid := !errors.Is(l.cause, ErrLost) && !validity.Reached(now, l.clock.Expiry)
	ending := store.Ending{Token: l.token, Valid: valid, Handles: l.handles(), Succeeded: l.release.succeeded, Caller: ctx}
	l.clock = l.clock.Freed(now)
	l.state = releasing
	return pendingRelease{ending: ending, wasHeld: wasHeld}
}

func (l *Lease) completeRelease(pending pendingRelease) error {
	if pending.isAnothers {
		return l.awaitRelease()
	}
	err := l.finishRelease(l.owner.endGrant(l.claim, l.grant(), pending.ending))
	switch {
	case !pending.wasHeld:
	case errors.Is(err, ErrLost):
		l.reportLoss(err)
	default:
		l.emit(EventReleased, err)
	}
	return err
}

func (l *Lease) handles() store.Handles {
	switch {
	case l.resumed, l.sibling.Load():
		return store.SeveralHandles
	case l.tokenOut.Load():
		return store.TokenHandedOut
	}
	return store.OneHandle
}

// finishRelease takes in what came of telling the server, and returns the release's result.
func (l *Lease) finishRelease(standing store.Standing, fault *store.Fault) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := &l.release
	// Within its window a recorded success is proof that an earlier try got through, so there a resend is no excuse.
	lacksProof := r.succeeded && time.Since(l.granted) < l.settings.window
	switch {
	case errors.Is(l.cause, ErrLost):
		r.err = l.cause
	case fault != nil:
		r.err = failed("release", l.name, fault)
	case standing == store.Gone, standing == store.GoneOnResend && lacksProof:
		r.err = goneError(l.name)
	default:
		r.err = nil
	}

	l.state = released
	if fault != nil {
		l.state = stopped
	}
	if r.over != nil {
		close(r.over)
		r.over = nil
	}
	l.owner.untrack(l, false)
	return r.err
}

// awaitRelease returns the result of the release that another call has made, or is making.
func (l *Lease) awaitRelease() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state == releasing {
		if l.release.over == nil {
			l.release.over = make(chan struct{})
		}
		over := l.release.over
		l.mu.Unlock()
		<-over
		l.mu.Lock()
	}
	return l.release.err
}

// Detach ends this handle as a release does, but leaves the lock taken, and returns its token. It is for passing
// the lock on to another process, which has until [Lease.Expiry] to call [Client.Resume] or [Client.Release].
// Afterwards the handle neither renews nor releases, and [Client.Shutdown] does not wait for it. Observers are told
// [EventReleased].
//
// It does not check that the lock is still held: [Lease.Err] then gives [ErrReleased] only if it was.
func (l *Lease) Detach() string {
	_ = l.Err() // a lease whose time has run out is lost, and not detached
	l.abandon()
	return l.Token()
}

// abandon ends the lease without a word to the server, and reports false if a release has come first.
func (l *Lease) abandon() bool {
	l.mu.Lock()
	was := l.state
	if was.isRenewed() {
		l.end(ErrReleased)
	}
	if l.state == stopped {
		l.state = released
		if errors.Is(l.cause, ErrLost) {
			l.release.err = l.cause
		}
		l.owner.disown(l)
	}
	l.mu.Unlock()
	if was == held {
		l.emit(EventReleased, nil)
	}
	return was.isRenewed() || was == stopped
}
