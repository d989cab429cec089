//go:build unix

package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
)

const (
	semaphoreLimit = 3
	onceWindow     = 100 * time.Millisecond
)

// contended are the names that several jobs or workers always want.
var contended = []string{"a", "b", "c", "mixed", "pool", "slow", post(0), post(1), "once", "leader"}

// A job is one way to use a lock. Every worker runs every job in a loop.
type job struct {
	name      string
	run       func(*runner, context.Context, hold) error
	oneServer bool // a quorum does not support it
	givesUp   bool // so it is owed no grant
}

var jobs = []job{
	{name: "Acquire", run: (*runner).acquire},
	{name: "impatient Do", run: (*runner).doImpatiently, givesUp: true},
	{name: "TryAcquire", run: (*runner).tryAcquire},
	{name: "AcquireAll", run: (*runner).acquireAll},
	{name: "DoAny", run: (*runner).doAny},
	{name: "outlast the TTL", run: (*runner).outlastTTL},
	{name: "guard", run: (*runner).guard},
	{name: "snatch", run: (*runner).snatch, givesUp: true},
	{name: "Lead", run: (*runner).lead},
	{name: "pass a token", run: (*runner).passToken},
	{name: "nested read", run: (*runner).readNested, oneServer: true},
	{name: "mixed modes", run: (*runner).mixModes, oneServer: true},
	{name: "Semaphore", run: (*runner).takePermits, oneServer: true},
	{name: "Once", run: (*runner).once, oneServer: true},
	{name: "transfer", run: (*runner).transfer, oneServer: true},
}

func jobsFor(kind clientKind) []job {
	return slices.DeleteFunc(slices.Clone(jobs), func(j job) bool { return j.oneServer && kind == quorumClient })
}

// A runner is the goroutine of one job in one worker.
type runner struct {
	witness
	dice
	locks *holdfast.Client
	// partner is another client, which is given tokens.
	partner *holdfast.Client
	rdb     redis.UniversalClient // nil on a quorum
	kind    clientKind
}

func (r *runner) loop(ctx context.Context, j job) {
	for ctx.Err() == nil {
		r.expect(j.name, j.run(r, ctx, r.asking(j.name)), faultErrors...)
		time.Sleep(r.upTo(30 * time.Millisecond))
	}
}

// workFor returns work that lasts d, in steps between which the lease is consulted.
func workFor(d time.Duration) func() bool {
	end := now() + d
	return func() bool {
		time.Sleep(min(end-now(), 10*time.Millisecond))
		return now() < end
	}
}

func (r *runner) briefly() time.Duration { return r.upTo(5 * time.Millisecond) }

func (r *runner) do(ctx context.Context, h hold, name string, d time.Duration, opts ...holdfast.Option) error {
	switch h.Mode {
	case holdfast.ModeShared:
		opts = append(opts, holdfast.Shared())
	case holdfast.ModeSemaphore:
		h.Permits = 1 + r.IntN(2)
		opts = append(opts, holdfast.Semaphore(semaphoreLimit), holdfast.WithPermits(h.Permits))
	default:
	}
	return r.locks.Do(ctx, name, func(_ context.Context, l *holdfast.Lease) error {
		work := workFor(d)
		r.use(h, l, func() bool { return work() && ctx.Err() == nil })
		return nil
	}, opts...)
}

func (r *runner) anyMode() holdfast.Mode {
	if r.kind == quorumClient {
		return holdfast.ModeExclusive
	}
	return pick(r.dice, holdfast.ModeExclusive, holdfast.ModeShared, holdfast.ModeShared, holdfast.ModeSemaphore)
}

func (r *runner) acquire(ctx context.Context, h hold) error {
	l, err := r.locks.Acquire(ctx, pick(r.dice, "a", "b", "mixed"), holdfast.WithAutoRenew(r.IntN(4) > 0))
	if err != nil {
		return err
	}
	r.use(h, l, workFor(r.briefly()))
	return l.Release(ctx)
}

// doImpatiently often gives up while a request or a hand-off is under way.
func (r *runner) doImpatiently(ctx context.Context, h hold) error {
	ctx, cancel := context.WithTimeout(ctx, r.upTo(pick(r.dice, 2*time.Millisecond, 20*time.Millisecond, pace())))
	defer cancel()
	return r.do(ctx, h, pick(r.dice, "a", "c"), r.briefly())
}

// tryAcquire takes several mostly free names at the same time, so that requests travel in batches.
func (r *runner) tryAcquire(ctx context.Context, h hold) error {
	var wg sync.WaitGroup
	for range *batch {
		name, work := fmt.Sprint("item", r.IntN(4**batch)), r.briefly()
		wg.Go(func() {
			l, err := r.locks.TryAcquire(ctx, name)
			if err == nil {
				r.use(h, l, workFor(work))
				err = l.Release(ctx)
			}
			r.expect(h.Job, err, faultErrors...)
		})
	}
	wg.Wait()
	return nil
}

func (r *runner) acquireAll(ctx context.Context, h hold) error {
	group, err := r.locks.AcquireAll(ctx, []string{pick(r.dice, "b", "c"), pick(r.dice, "a", "b")})
	if err != nil {
		return err
	}
	var wg sync.WaitGroup
	for _, l := range group.Leases() {
		work := workFor(r.briefly())
		wg.Go(func() { r.use(h, l, work) })
	}
	wg.Wait()
	return group.Release(ctx)
}

func (r *runner) doAny(ctx context.Context, h hold) error {
	return r.locks.DoAny(ctx, []string{"a", "b", "c"}, func(_ context.Context, l *holdfast.Lease) error {
		r.use(h, l, workFor(r.briefly()))
		return nil
	})
}

// outlastTTL makes holders renew and waiters keep their places.
func (r *runner) outlastTTL(ctx context.Context, h hold) error {
	h.Mode = r.anyMode()
	defer time.Sleep(pace() / 4) // a quorum has no queue to make the workers take turns
	return r.do(ctx, h, "slow", r.upTo(3*pace()/2))
}

// A post is a lock that one worker guards nearly all the time and the others keep trying to snatch,
// so that every fault finds a holder, and a rival is there the moment its key is gone.
func post(worker int) string { return fmt.Sprint("post", worker%workers) }

func (r *runner) guard(ctx context.Context, h hold) error {
	h.Mode = r.anyMode()
	defer time.Sleep(pace() / 5)
	return r.do(ctx, h, post(r.worker), 2*pace()+r.upTo(2*pace()))
}

func (r *runner) snatch(ctx context.Context, h hold) error {
	return r.do(ctx, h, post(r.worker+1+r.IntN(workers-1)), r.briefly(), holdfast.WithWait(0))
}

func (r *runner) mixModes(ctx context.Context, h hold) error {
	h.Mode = r.anyMode()
	return r.do(ctx, h, "mixed", 4*r.briefly())
}

func (r *runner) takePermits(ctx context.Context, h hold) error {
	h.Mode = holdfast.ModeSemaphore
	return r.do(ctx, h, "pool", 10*r.briefly(), holdfast.WithHeadStart(r.upTo(pace()/10)), holdfast.WithMaxWaiters(2+r.IntN(3)))
}

// passToken has another client release the lock, and leaves the first handle to find out.
func (r *runner) passToken(ctx context.Context, h hold) error {
	l, err := r.locks.Acquire(ctx, fmt.Sprint("passed", r.worker))
	if err != nil {
		return err
	}
	r.use(h, l, workFor(r.briefly()))
	r.inUse.Delete(grant{l.Name(), l.Fence()}) // so that only the partner's release is reported
	if r.partner.Release(ctx, l.Name(), l.Token()) == nil {
		released := releaseOf(l)
		released.ByStranger = true
		r.report(report{Release: released})
	}
	select {
	case <-l.Context().Done():
	case <-time.After(2 * pace()):
	case <-ctx.Done():
	}
	return l.Release(ctx)
}

// readNested would hang the name for everybody, if the inner call queued behind a writer.
func (r *runner) readNested(ctx context.Context, h hold) error {
	h.Mode = holdfast.ModeShared
	return r.locks.Do(ctx, "mixed", func(ctx context.Context, _ *holdfast.Lease) error {
		time.Sleep(r.briefly())
		h.Asked = now()
		return r.do(ctx, h, "mixed", r.briefly())
	}, holdfast.Shared())
}

func (r *runner) lead(ctx context.Context, h hold) error {
	defer time.Sleep(pace() / 4)
	return r.locks.Lead(ctx, "leader", func(_ context.Context, l *holdfast.Lease) error {
		r.use(h, l, workFor(r.upTo(pace())))
		return nil
	})
}

var errJobFailed = errors.New("the job failed")

func (r *runner) once(ctx context.Context, h hold) error {
	ran, err := r.locks.Once(ctx, "once", onceWindow, func(_ context.Context, l *holdfast.Lease) error {
		h = r.use(h, l, workFor(r.briefly()))
		return pick(r.dice, nil, nil, errJobFailed)
	})
	if h.Succeeded = ran && err == nil; h.Succeeded {
		r.report(report{Hold: &h})
	}
	if errors.Is(err, errJobFailed) {
		return nil
	}
	return err
}

// dice make the seeded choices of one goroutine.
type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

func (d dice) upTo(limit time.Duration) time.Duration { return time.Duration(d.Int64N(int64(limit))) }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }
