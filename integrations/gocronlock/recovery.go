package gocronlock

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/holdfast-go/holdfast"
)

// outlastWindow follows a try that a recovery window has refused. It tries again when the window is over, and gives up
// as soon as another is seen to hold the lock. The first caller after a failover may open a window, however long ago
// that was, and so every scheduler would skip the run.
func outlastWindow(ctx context.Context, locks *holdfast.Client, name string, opts []holdfast.Option) (*holdfast.Lease, error) {
	const gap = 500 * time.Millisecond
	for {
		status, err := locks.Status(ctx, name)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(status.Holders, isExclusive); i >= 0 {
			return nil, &holdfast.LockedError{Name: name, Owner: status.Holders[i].Owner, Remaining: status.Holders[i].Remaining}
		}
		wait := holdfast.WithWait(min(status.Recovering, gap))
		lease, err := locks.Acquire(ctx, name, append(slices.Clone(opts), wait)...)
		if !errors.Is(err, holdfast.ErrRecovering) {
			return lease, err
		}
	}
}

func isExclusive(h holdfast.Holder) bool { return h.Mode == holdfast.ModeExclusive }
