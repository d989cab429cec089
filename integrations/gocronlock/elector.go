package gocronlock

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-go/holdfast"
)

// askLimit keeps jobs that are due together from queueing up behind a silent server, and then running late.
const askLimit = 5 * time.Second

// An Elector is a gocron.Elector for one scheduler. The first scheduler with a job due takes the lock, and leads
// until it closes its Elector or loses the lock. Runs that fall within the TTL after a leader's death are skipped.
type Elector struct {
	locks *holdfast.Client
	name  string
	opts  []holdfast.Option

	// mu guards the fields below. It is held while asking, so that a scheduler's jobs do not compete.
	mu     sync.Mutex
	lease  *holdfast.Lease
	closed bool
}

// NewElector returns an Elector that competes with all others of the same lock name. It does no I/O.
func NewElector(locks *holdfast.Client, name string, opts ...holdfast.Option) *Elector {
	return &Elector{locks: locks, name: name, opts: slices.Clone(opts)}
}

// IsLeader returns nil if this scheduler leads, or now takes the lead, and [holdfast.ErrLocked] if another does.
// A leader answers with no round trip. Others give the server 5 s, and wait out a recovery window.
func (e *Elector) IsLeader(ctx context.Context) (err error) {
	asking, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.closed:
		return holdfast.ErrClosed
	case e.lease != nil && e.lease.Err() == nil:
		return nil
	}
	// A lost lease is left to expire, since jobs that began under it may still be running.
	e.lease, err = e.locks.TryAcquire(asking, e.name, e.opts...)
	if errors.Is(err, holdfast.ErrRecovering) {
		e.lease, err = outlastWindow(ctx, e.locks, e.name, e.opts)
	}
	return err
}

// Close gives up the lead for good, so that another scheduler takes over at its next job. Call it after the
// scheduler's Shutdown, when no job is running. Its error is that of [holdfast.Lease.Release].
func (e *Elector) Close() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	if e.lease == nil {
		return nil
	}
	return e.lease.Release(context.Background())
}
