// Package named locks and unlocks by name, for interfaces that have no place for a lease, as certmagic's Locker and
// goose's SessionLocker have none.
//
// Where you write the caller yourself, use [holdfast.Client.Do]: its context stops the work when the lock is lost.
package named

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/dryrun"
)

// Locks keeps the leases between Lock and Unlock. It is safe for concurrent use.
type Locks struct {
	client *holdfast.Client
	lost   func(name string, err error)
	opts   []holdfast.Option

	mu    sync.Mutex
	holds map[string][]*hold // oldest first; only a read lock or a semaphore has several
}

// A hold is a call of Lock that has succeeded. Its goroutine stays inside [holdfast.Client.Do] until Unlock, so
// that revocation and shutdown treat it as they treat any work under a lock.
type hold struct {
	lease    *holdfast.Lease
	unlocked chan struct{}
	result   chan error // of Do
}

// New returns locks that are taken on c with opts.
//
// lost, which may be nil, is called once for each lock that is lost, revoked, or ended by [holdfast.Client.Close],
// on another goroutine. It is the one way to stop the work, which must still call [Locks.Unlock].
func New(c *holdfast.Client, lost func(name string, err error), opts ...holdfast.Option) *Locks {
	if lost == nil {
		lost = func(string, error) {}
	}
	return &Locks{client: c, lost: lost, opts: slices.Clone(opts), holds: make(map[string][]*hold)}
}

// Lock waits for the lock as [holdfast.Client.Acquire] does, and has its errors. ctx limits only that wait: the lock
// is renewed until [Locks.Unlock], and [holdfast.Client.Shutdown] waits for that call.
//
// As with a mutex, each Lock that succeeds needs one Unlock, also after a loss. Until then no other Lock of that
// exclusive lock on l succeeds, so a late Unlock never frees the lock of the next holder.
func (l *Locks) Lock(ctx context.Context, name string) error {
	if l.client == nil {
		return fmt.Errorf("%w: named locks need a client", holdfast.ErrInvalid)
	}
	locked := make(chan error, 1)
	go l.keep(ctx, name, locked)
	return <-locked
}

// Unlock frees the lock, even if ctx has ended. Any goroutine may call it. Among several holds of a read lock or a
// semaphore it ends one that was lost, if there is one.
//
// It returns [holdfast.ErrInvalid] if l does not hold the name, and [holdfast.ErrLost] or [holdfast.ErrClosed] if the
// lock ended before this call. As for Do, a release that cannot reach the server is no error: the lock expires.
func (l *Locks) Unlock(_ context.Context, name string) error {
	h := l.remove(name)
	if h == nil {
		return fmt.Errorf("%w: cannot unlock %q: it has not been locked here, or has been unlocked already", holdfast.ErrInvalid, name)
	}
	close(h.unlocked)
	return <-h.result
}

// keep takes a lock, sends Lock's result, and holds the lock until Unlock.
func (l *Locks) keep(ctx context.Context, name string, locked chan<- error) {
	began := time.Now()
	var h *hold
	var reported bool
	err := l.client.Do(ctx, name, func(ctx context.Context, lease *holdfast.Lease) (err error) {
		if h, err = l.add(ctx, lease, began); err != nil {
			return err
		}
		stop := context.AfterFunc(lease.Context(), func() { l.lost(name, lease.Err()) })
		locked <- nil
		<-h.unlocked
		reported = !stop()
		return nil
	}, l.opts...)
	if h == nil {
		locked <- err
		return
	}
	if err != nil && !reported { // the release was the first to find out
		l.lost(name, err)
	}
	h.result <- err
}

// add records a lease, once the holder that lost the same exclusive lock has called Unlock.
func (l *Locks) add(ctx context.Context, lease *holdfast.Lease, began time.Time) (*hold, error) {
	name := lease.Name()
	h := &hold{lease: lease, unlocked: make(chan struct{}), result: make(chan error, 1)}
	for {
		earlier := l.addUnlessBehind(h)
		if earlier == nil {
			return h, nil
		}
		behind := fmt.Errorf("%w: an earlier holder of %q has lost it, and has yet to call Unlock", holdfast.ErrLocked, name)
		select {
		case <-earlier.unlocked:
		case <-time.After(l.waitLimit(name) - time.Since(began)):
			return nil, behind
		case <-ctx.Done():
			return nil, errors.Join(behind, context.Cause(ctx))
		}
	}
}

func (l *Locks) addUnlessBehind(h *hold) (earlier *hold) {
	l.mu.Lock()
	defer l.mu.Unlock()
	name := h.lease.Name()
	if holds := l.holds[name]; len(holds) > 0 && h.lease.Mode() == holdfast.ModeExclusive {
		return holds[0]
	}
	l.holds[name] = append(l.holds[name], h)
	return nil
}

// waitLimit is that of [holdfast.WithWait], which may be the client's default.
func (l *Locks) waitLimit(name string) time.Duration {
	terms, _ := dryrun.Of(l.client.Do, name, l.opts) // a closed client does not wait
	return max(terms.Wait, 0)
}

// remove returns nil if there is no hold. It takes a lost one first, so that the server never has too few.
func (l *Locks) remove(name string) *hold {
	l.mu.Lock()
	defer l.mu.Unlock()
	holds := l.holds[name]
	if len(holds) == 0 {
		return nil
	}
	at := max(slices.IndexFunc(holds, func(h *hold) bool { return h.lease.Context().Err() != nil }), 0)
	h := holds[at]
	l.holds[name] = slices.Delete(holds, at, at+1)
	if len(holds) == 1 {
		delete(l.holds, name)
	}
	return h
}
