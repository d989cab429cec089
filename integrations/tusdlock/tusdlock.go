// Package tusdlock lets several instances of tusd share their uploads, with a holdfast lock for each upload.
//
// A request that needs an upload asks the one that has it to stop, on whichever instance that runs, and goes on once it
// has. So a client can resume at once an upload whose old connection hangs. A quorum has no queue, and so cannot pass
// that wish on: there the new request waits for the old one to time out.
package tusdlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tus/tusd/v2/pkg/handler"

	"github.com/holdfast-go/holdfast"
)

// A Locker is a [handler.Locker]. An upload's id is the name of its lock, so give the client a prefix.
type Locker struct {
	locks *holdfast.Client
	opts  []holdfast.Option
}

// New returns a locker that takes its locks with opts.
//
// A lock that is lost or revoked stops its upload, and so does [holdfast.Client.Shutdown]. tusd then stops reading the
// request, but lets its store finish for up to [handler.Config.GracefulRequestCompletionTimeout]. A revoked lock is kept
// meanwhile. One that cannot be renewed lasts only for the time of [holdfast.WithGrace], which should cover that.
func New(locks *holdfast.Client, opts ...holdfast.Option) *Locker {
	return &Locker{locks: locks, opts: slices.Clone(opts)}
}

// UseIn makes this the composer's locker.
func (l *Locker) UseIn(composer *handler.StoreComposer) { composer.UseLocker(l) }

// NewLock is part of [handler.Locker].
func (l *Locker) NewLock(id string) (handler.Lock, error) {
	if l.locks == nil {
		return nil, fmt.Errorf("%w: a tusd locker needs a client", holdfast.ErrInvalid)
	}
	return &lock{locker: l, id: id}, nil
}

type lock struct {
	locker *Locker
	id     string
	unlock func() error // nil unless it is locked
}

// Lock stays inside [holdfast.Client.Do] until Unlock, so that revocation and shutdown wait for the upload to stop.
func (l *lock) Lock(ctx context.Context, requestUnlock func()) error {
	// ctx limits only the wait, and tusd ends it as soon as Lock returns.
	work, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	endWait := context.AfterFunc(ctx, giveUp)
	locked, unlocked, result := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	go func() {
		defer giveUp()
		defer endWait()
		result <- l.locker.locks.Do(work, l.id, func(work context.Context, lease *holdfast.Lease) error {
			if !endWait() {
				return ctx.Err()
			}
			close(locked)
			holdUntil(work, unlocked, lease, requestUnlock)
			return nil
		}, l.locker.opts...)
	}()

	select {
	case <-locked:
		l.unlock = func() error {
			close(unlocked)
			return <-result
		}
		return nil
	case err := <-result:
		if ctx.Err() != nil || errors.Is(err, holdfast.ErrLocked) {
			return handler.ErrLockTimeout
		}
		return err
	}
}

// settleTime is how long a request is left alone. tusd takes only the first wish to stop, and that does not interrupt a
// body that it has yet to open. Most requests are over by then, and so never have to ask whether they are wanted.
const settleTime = 100 * time.Millisecond

func holdUntil(work context.Context, unlocked <-chan struct{}, lease *holdfast.Lease, requestUnlock func()) {
	select {
	case <-unlocked:
		return
	case <-time.After(settleTime):
	}
	select {
	case <-unlocked:
		return
	case <-work.Done():
	case <-lease.Wanted():
	}
	requestUnlock()
	<-unlocked
}

// Unlock returns [holdfast.ErrLost] if the lock did not last.
func (l *lock) Unlock() error {
	unlock := l.unlock
	if unlock == nil {
		return fmt.Errorf("%w: the upload %q is not locked", holdfast.ErrInvalid, l.id)
	}
	l.unlock = nil
	return unlock()
}
