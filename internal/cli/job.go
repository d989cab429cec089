package cli

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/process"
)

// errJobFailed keeps Once from recording a success.
var errJobFailed = errors.New("the command failed")

// job ties run's command to a lease.
type job struct {
	process.Command
	expiryMoved chan struct{}

	lease      *holdfast.Lease // nil unless the command was started
	result     process.Result
	err        error // of supervising it
	releaseErr error
}

func newJob(command process.Command) *job {
	j := &job{Command: command, expiryMoved: make(chan struct{}, 1)}
	j.ExpiryMoved = j.expiryMoved
	j.Signals = process.NotifyEnding() // already, so that none falls between the wait and the command
	return j
}

// observe has the watchdog told. The supervisor reads the Expiry itself, so
// events may merge, or overtake each other.
func (j *job) observe(event holdfast.Event) {
	if event.Kind == holdfast.EventReleased { // on the goroutine that called Do
		j.releaseErr = event.Err
	}
	select {
	case j.expiryMoved <- struct{}{}:
	default:
	}
}

func (j *job) run(ctx context.Context, lease *holdfast.Lease) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	j.Env = []string{
		"HOLDFAST_NAME=" + lease.Name(),
		"HOLDFAST_FENCE=" + strconv.FormatInt(lease.Fence(), 10),
		"HOLDFAST_TOKEN=" + lease.Token(),
	}
	j.Suspending = func() {
		notef("%q is not renewed while suspended: resume within %v, or the command is killed", lease.Name(), rounded(time.Until(lease.Expiry())-j.Grace))
	}
	j.lease = lease
	j.result, j.err = process.Run(lease, j.Command)
	j.reportLeftovers()
	if lease.Err() != nil || j.err != nil || j.result.Code != 0 {
		return errJobFailed
	}
	return nil
}

// outcome weighs how the command ended against err, the locking call's error.
func (j *job) outcome(err error) error {
	switch {
	case j.lease == nil:
		return err
	case errors.Is(j.lease.Err(), holdfast.ErrLost):
		return j.lease.Err()
	case errors.Is(err, holdfast.ErrLost):
		return j.lease.Release(context.Background()) // repeats what the first release found
	case j.err != nil:
		return j.err
	}
	// The command ran under the lock. If the release failed, the lock expires.
	return &exit{Result: j.result, err: j.releaseErr}
}
