package history

import (
	"context"
	_ "embed" // for the scripts
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

//go:embed record.lua
var recordScript string

// None stands for the outcome before a lock's first run.
const None Outcome = "none"

// patience bounds each write, with all its tries: the job matters more than its record.
// It is below go-redis's read timeout, after which a transaction would look at the lease again, and take a loss that
// came after the run's end for one that came before.
const patience = 4 * time.Second

var errSilent = errors.New("the server did not answer in time")

// A Recorder writes the entry of the run under one lease.
type Recorder struct {
	rdb   redis.Cmdable
	lease *holdfast.Lease
	keep  time.Duration
	began time.Time
}

// NewRecorder does no I/O. The entry lasts for keep after each write.
func NewRecorder(rdb redis.Cmdable, lease *holdfast.Lease, keep time.Duration) *Recorder {
	return &Recorder{rdb: rdb, lease: lease, keep: keep, began: time.Now()}
}

// Begin records that the run has begun, and returns the outcome of the one before. If the lock is no longer held it
// records nothing, and the error is [holdfast.ErrLost].
func (r *Recorder) Begin(ctx context.Context) (previous Outcome, err error) {
	previous, err = persist(ctx, func(ctx context.Context) (Outcome, error) { return r.writeAsHolder(ctx, Running, "-") })
	if previous == Running { // and yet the lock has passed on
		previous = Died
	}
	return previous, err
}

// Finish records that the run has ended under the lock. If the lock was no longer held it records nothing, and the
// error is [holdfast.ErrLost]. A lock that runs out during an outage has outlasted the run, so that error is the outage's.
func (r *Recorder) Finish(ctx context.Context, exitCode int, toldToStop bool) error {
	outcome := OK
	switch {
	case exitCode != 0:
		outcome = Failed
	case toldToStop:
		outcome = Stopped
	}
	var outage error
	_, err := persist(ctx, func(ctx context.Context) (Outcome, error) {
		previous, err := r.writeAsHolder(ctx, outcome, strconv.Itoa(exitCode))
		if outage != nil && errors.Is(err, holdfast.ErrLost) {
			return "", fmt.Errorf("the lock ran out during an outage: %s", outage.Error())
		}
		outage = err
		return previous, err
	})
	return err
}

// FinishLost records that the run has lost its lock. That is all that a holder may say without the lock.
func (r *Recorder) FinishLost(ctx context.Context, exitCode int, reason Reason) error {
	_, err := persist(ctx, func(ctx context.Context) (Outcome, error) {
		if err := r.write(ctx, r.rdb, Lost, fmt.Sprintf("%d:%s", exitCode, reason)).Err(); err != nil {
			return "", &store.Fault{Err: err, Permanent: transport.IsPermanent(err)}
		}
		return Lost, nil
	})
	return err
}

func (r *Recorder) writeAsHolder(ctx context.Context, outcome Outcome, code string) (previous Outcome, _ error) {
	var reply *redis.Cmd
	if _, err := r.lease.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
		reply = r.write(ctx, pipe, outcome, code)
		return nil
	}); err != nil {
		return "", err
	}
	text, err := reply.Text()
	return Outcome(text), err
}

func (r *Recorder) write(ctx context.Context, to redis.Cmdable, outcome Outcome, code string) *redis.Cmd {
	token, _ := protocol.ParseToken(r.lease.Token()) // a lease's own is well formed
	return to.Eval(ctx, recordScript, []string{keyOf(r.lease.Key())},
		token.Fence, string(outcome), code, token.Terms.Owner, time.Since(r.began).Milliseconds(), r.keep.Milliseconds())
}

// persist rides out a brief outage, such as a restart. A write is harmless to repeat.
func persist(ctx context.Context, write func(context.Context) (Outcome, error)) (previous Outcome, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err = retry.RideOut(ctx, func() (err error) {
		previous, err = retry.Interruptibly(ctx, func() (Outcome, error) { return write(ctx) })
		return err
	}, mayPass)
	if errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil && errors.Is(err, holdfast.ErrLost) {
		return "", errSilent
	}
	return previous, err
}

// mayPass also covers a password that is being changed, since the server took it for the lock.
func mayPass(err error) bool {
	return retry.MayPass(err, false) || errors.Is(err, holdfast.ErrInDoubt) || redis.IsAuthError(err)
}
