package cli

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/history"
	"github.com/holdfast-go/holdfast/internal/process"
)

// errJobFailed keeps Once from recording a success.
var errJobFailed = errors.New("the command failed")

// job ties a command to the locks that it runs under.
type job struct {
	process.Command
	expiryMoved chan struct{}
	keep        time.Duration // zero without --history
	rdb         redis.Cmdable // for the history
	attempt

	mu sync.Mutex // guards releaseErr, since several locks are released at once
}

// attempt is what became of one call for the locks.
type attempt struct {
	tenure     tenure // nil unless the command was started
	recorder   *history.Recorder
	result     process.Result
	err        error // of supervising it
	releaseErr error
	// endedInTime says that the lease outlasted the command, though it may have run out over the history.
	endedInTime bool
}

// observe has the watchdog told. The supervisor reads the Expiry itself, so
// events may merge, or overtake each other.
func (j *job) observe(event holdfast.Event) {
	if event.Kind == holdfast.EventReleased && event.Err != nil { // before Do returns
		j.mu.Lock()
		j.releaseErr = event.Err
		j.mu.Unlock()
	}
	select {
	case j.expiryMoved <- struct{}{}:
	default:
	}
}

// run runs the command for as long as held lasts. lease is the one that the command is told of.
func (j *job) run(ctx context.Context, held tenure, lease *holdfast.Lease) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	j.Env = []string{
		"HOLDFAST_NAME=" + lease.Name(),
		"HOLDFAST_FENCE=" + strconv.FormatInt(lease.Fence(), 10),
		"HOLDFAST_TOKEN=" + lease.Token(),
	}
	if err := j.recordBegin(lease); err != nil {
		return err
	}
	j.Suspending = func() {
		notef("%q is not renewed while suspended: resume within %v, or the command is killed", lease.Name(), rounded(time.Until(held.Expiry())-j.Grace))
	}
	j.tenure = held
	j.result, j.err = process.Run(held, j.Command)
	j.recordEnd()
	j.reportLeftovers()
	if held.Err() != nil || j.err != nil || j.result.Code != 0 {
		return errJobFailed
	}
	return nil
}

// outcome weighs how the command ended against err, the locking call's error.
func (j *job) outcome(err error) error {
	if j.tenure == nil {
		return err
	}
	switch lost := errors.Is(j.tenure.Err(), holdfast.ErrLost); {
	case lost && !j.endedInTime:
		return j.tenure.Err()
	case !lost && errors.Is(err, holdfast.ErrLost):
		return j.tenure.Release(context.Background()) // repeats what the first release found
	case j.err != nil:
		return j.err
	}
	// The command ran under the lock. If the release failed, the lock expires.
	return &exit{Result: j.result, err: j.releaseErr}
}
