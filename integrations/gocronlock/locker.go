package gocronlock

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/holdfast-go/holdfast"
)

// A Locker is a [gocron.Locker]. A job's lock has the job's name, so set that with [gocron.WithName].
type Locker struct {
	locks *holdfast.Client
	opts  []holdfast.Option
}

// NewLocker returns a Locker that keeps a job's lock while the job runs, and for at least minHold, so that a
// scheduler that comes late does not repeat a quick job. minHold should cover the spread of the schedulers'
// clocks, and must stay below the shortest interval between a job's runs, or runs are skipped.
//
// The schedulers must agree on when a job is due. They do for a [gocron.CronJob]. A [gocron.DurationJob] needs
// [Aligned]. A job whose times are random, or count from its last completion, needs an [Elector] instead.
func NewLocker(locks *holdfast.Client, minHold time.Duration, opts ...holdfast.Option) *Locker {
	return &Locker{locks, append(slices.Clone(opts), holdfast.WithMinHold(minHold))}
}

// Aligned makes a [gocron.DurationJob] of that interval due at the same instants on every scheduler: at the multiples
// of interval, as [time.Time.Truncate] counts them. Without it each scheduler counts from its own start, finds the
// lock free, and runs the job. It takes the place of [gocron.WithStartAt].
func Aligned(interval time.Duration) gocron.JobOption {
	return gocron.WithStartAt(gocron.WithStartDateTimePast(time.Now().Truncate(interval)))
}

// Lock tries the lock once, and gives the server 5 s. After an error gocron skips the run, and tells [gocron.AfterLockError]:
// [holdfast.ErrLocked] is the normal outcome on all schedulers but one. A recovery window is waited out, so that the
// run is late and not skipped.
func (l *Locker) Lock(ctx context.Context, key string) (gocron.Lock, error) {
	lease, err := l.locks.TryAcquire(ctx, key, l.opts...)
	if errors.Is(err, holdfast.ErrRecovering) {
		lease, err = outlastWindow(ctx, l.locks, key, l.opts)
	}
	if err != nil {
		return nil, err
	}
	return lock{lease}, nil
}

type lock struct{ lease *holdfast.Lease }

func (l lock) Unlock(ctx context.Context) error { return l.lease.Release(ctx) }
