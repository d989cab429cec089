package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/connect"
	"github.com/holdfast-go/holdfast/internal/display"
	"github.com/holdfast-go/holdfast/internal/history"
	"github.com/holdfast-go/holdfast/internal/process"
	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
)

// The variables that holdfast both sets and reads.
const (
	fenceVariable    = "HOLDFAST_FENCE"
	fencesVariable   = "HOLDFAST_ALL_FENCES"
	previousVariable = "HOLDFAST_PREVIOUS"
)

// errJobFailed keeps Once from recording a success.
var errJobFailed = errors.New("the command failed")

// job ties a command to the locks that it runs under.
type job struct {
	process.Command
	expiryMoved chan struct{}
	keep        time.Duration // zero without --history
	backend     *connect.Backend
	attempt

	mu sync.Mutex // guards releaseErr, since several locks are released at once
}

// attempt is what became of one call for the locks.
type attempt struct {
	held       heldLocks // nil unless the command was started
	recorder   *history.Recorder
	result     process.Result
	err        error // of supervising it
	releaseErr error
	expiry     time.Time // of the locks, when the command had ended
	// endedInTime says that the lease outlasted the command, though it may have run out over the history.
	endedInTime bool
}

// observe has the watchdog started during a wait, and told of renewals. The supervisor reads the Expiry itself, so
// events may merge, or overtake each other.
func (j *job) observe(event holdfast.Event) {
	if event.Kind == holdfast.EventWaiting {
		process.Prepare(process.Command{Path: j.Path, Args: j.Args})
	}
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
func (j *job) run(ctx context.Context, held heldLocks, lease *holdfast.Lease) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	j.Env = []string{
		"HOLDFAST_NAME=" + lease.Name(),
		fenceVariable + "=" + strconv.FormatInt(lease.Fence(), 10),
		fencesVariable + "=" + withOuterFences(held.Leases()),
		"HOLDFAST_TOKEN=" + lease.Token(),
	}
	if err := j.recordBegin(lease); err != nil {
		return err
	}
	j.Suspending = func() {
		display.Notef("%q is not renewed while suspended: resume within %v, or the command is killed", lease.Name(), display.Rounded(time.Until(held.Expiry())-j.Grace))
		display.Flush()
	}
	display.Flush() // ahead of what the command writes
	j.held = held
	j.result, j.err = process.Run(held, j.Command)
	j.recordEnd()
	j.reportLeftovers()
	j.expiry = held.Expiry()
	succeeded := j.err == nil && j.result.Code == 0 && !j.result.ToldToStop
	if !succeeded || held.Err() != nil {
		return errJobFailed
	}
	return nil
}

// withOuterFences lists the fences of all the locks that a command runs under, so that a holdfast inside it can tell
// when it waits for its own caller.
func withOuterFences(leases []*holdfast.Lease) string {
	fences := strings.Fields(os.Getenv(fencesVariable))
	for _, lease := range leases {
		fences = append(fences, strconv.FormatInt(lease.Fence(), 10))
	}
	slices.Sort(fences)
	return strings.Join(slices.Compact(fences), " ")
}

// outcome weighs how the command ended against err, the locking call's error.
func (j *job) outcome(err error) error {
	if j.held == nil {
		return err
	}
	switch lost := errors.Is(j.held.Err(), holdfast.ErrLost); {
	case lost && !j.endedInTime:
		return j.held.Err()
	case !lost && errors.Is(err, holdfast.ErrLost):
		return j.held.Release(context.Background()) // repeats what the first release found
	case j.err != nil:
		return j.err
	}
	// The command ran under the lock. If the release failed, the lock expires.
	return &exit{Result: j.result, err: j.finishRelease()}
}

// finishRelease waits out a password that has been changed on the server or in its file, but not yet in both. The
// library takes that for a refusal that will last, and it is the release that records a --once success.
func (j *job) finishRelease() error {
	isChanging := func(err error) bool { return redis.IsAuthError(err) && j.backend.MayPass(err, true) }
	if !isChanging(j.releaseErr) {
		return j.releaseErr
	}
	ctx, cancel := context.WithTimeout(context.Background(), min(time.Until(j.expiry), retry.SilenceLimit))
	defer cancel()
	return retry.RideOut(ctx, func() error { return j.held.Release(ctx) }, isChanging)
}

// reportLeftovers keeps quiet about a stop that was asked for, or that a lost lock explains.
func (j *job) reportLeftovers() {
	switch end := j.result.Leftovers; {
	case end == process.Survived:
		display.Notef("the command left processes running that could not be killed, and they no longer have the lock")
	case end == process.Stopped && j.Leftovers != process.NotAtAll && j.held.Err() == nil:
		hint := ": use --leftovers wait to let them finish" + onUnix(", or setsid to start a daemon", "")
		if j.Leftovers == process.UntilTheyEnd {
			hint = ""
		}
		display.Notef("the command left processes running, so they were stopped%s", hint)
	}
}

// recordBegin tells the command how the run before it ended. Its only error is a lost lock.
func (j *job) recordBegin(lease *holdfast.Lease) error {
	if j.keep == 0 {
		return nil
	}
	j.recorder = history.NewRecorder(j.backend.Clients[0], lease, j.keep)
	previous, err := j.recorder.Begin(context.Background())
	if errors.Is(err, holdfast.ErrLost) {
		return err
	} else if err != nil {
		previous = "unknown"
		noteUnrecorded("start", err)
	}
	j.Env = append(j.Env, previousVariable+"="+string(previous))
	return nil
}

func (j *job) recordEnd() {
	if j.recorder == nil {
		return
	}
	code := j.result.Code
	if j.err != nil {
		code = exitFor(context.Background(), j.err).Code
	}
	err := j.recorder.Finish(context.Background(), code, j.result.ToldToStop)
	if errors.Is(err, holdfast.ErrLost) {
		err = j.recorder.FinishLost(context.Background(), code, reasonFor(err))
	} else {
		j.endedInTime = true
	}
	if err != nil {
		noteUnrecorded("end", err)
	}
}

func reasonFor(loss error) history.Reason {
	switch {
	case errors.Is(loss, holdfast.ErrRevoked):
		return history.Revoked
	case errors.Is(loss, store.ErrMaxHold):
		return history.MaxHold
	}
	return history.Expired
}

func noteUnrecorded(what string, err error) {
	display.Notef("warning: the history may lack the %s of this run: %s", what, display.ReasonText(err))
}

// heldLocks is what a job runs under: oneLease or allLeases.
type heldLocks interface {
	process.Lease
	Err() error
	Release(context.Context) error
	Leases() []*holdfast.Lease
}

type oneLease struct{ *holdfast.Lease }

func (o oneLease) Leases() []*holdfast.Lease { return []*holdfast.Lease{o.Lease} }

// allLeases lasts only as long as every lease of a group does.
type allLeases struct{ *holdfast.Group }

// Expiry is when the first of the locks can pass on.
func (a allLeases) Expiry() time.Time {
	return slices.MinFunc(a.Leases(), func(x, y *holdfast.Lease) int { return x.Expiry().Compare(y.Expiry()) }).Expiry()
}

// Release returns one error, to fit one line.
func (a allLeases) Release(ctx context.Context) (first error) {
	for _, lease := range a.Leases() {
		first = cmp.Or(first, lease.Release(ctx))
	}
	return first
}
