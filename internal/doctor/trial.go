package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/history"
)

var errTwoHolders = errors.New("two clients held the lock at once")

// trial is two clients that contend for one real lock.
type trial struct {
	name          string
	holder, rival *holdfast.Client
	rdb           redis.Cmdable
	rivalWaits    chan struct{}
}

// tryLocks locks as the user will, unless that means a wait for a recovery window. Clients with recovery off neither
// read nor write the marker, and no lock of the trial passes between the two kinds.
func tryLocks(ctx context.Context, p Setup) ([]Finding, error) {
	// The trial has a TTL of its own: a short one could fail it by chance, and
	// a long one would outlast a release that fails.
	const ttl = 2 * checkTimeout
	if p.Recovery > 0 {
		findings, err := runTrial(ctx, p, holdfast.WithTTL(min(ttl, p.Recovery)))
		if !errors.Is(err, holdfast.ErrRecovering) {
			return findings, err
		}
	}
	return runTrial(ctx, p, holdfast.WithTTL(ttl), holdfast.WithRecovery(0))
}

func runTrial(ctx context.Context, p Setup, opts ...holdfast.ClientOption) ([]Finding, error) {
	t := &trial{name: p.Name, rdb: p.Clients[0], rivalWaits: make(chan struct{}, 1)}
	opts = append(opts, holdfast.WithReplicas(p.Replicas))
	var err error
	if t.holder, err = p.NewLocks(opts...); err != nil {
		return nil, err
	}
	defer t.holder.Close()
	if t.rival, err = p.NewLocks(append(opts, holdfast.WithObserver(t.observeRival))...); err != nil {
		return nil, err
	}
	defer t.rival.Close()

	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	first, err := t.holder.TryAcquire(ctx, t.name)
	var locking Finding
	switch {
	case errors.Is(err, holdfast.ErrRecovering):
		return nil, err
	case err != nil:
		locking = failed(Fail, "acquire", err)
	default:
		locking = t.contend(ctx, first)
	}
	locking.Check = "locking"
	if locking.Verdict == Fail || p.quorum() { // which has no other kinds
		return []Finding{locking}, nil
	}
	kinds := t.otherKinds(ctx)
	kinds.Check = "kinds"
	return []Finding{locking, kinds}, nil
}

func (t *trial) observeRival(event holdfast.Event) {
	if event.Kind == holdfast.EventWaiting {
		t.rivalWaits <- struct{}{} // at most once
	}
}

func (t *trial) contend(ctx context.Context, first *holdfast.Lease) Finding {
	defer first.Release(ctx) //nolint:errcheck // only tidies up after a failure
	if err := first.Renew(ctx); err != nil {
		return failed(Fail, "renew", err)
	}

	if second, err := t.rival.TryAcquire(ctx, t.name); err == nil {
		return failed(Fail, "try", errors.Join(errTwoHolders, second.Release(ctx)))
	} else if !errors.Is(err, holdfast.ErrLocked) {
		return failed(Fail, "try", err)
	}

	var granted time.Time
	rivalDone := make(chan error, 1)
	go func() {
		rivalDone <- t.rival.Do(ctx, t.name, func(_ context.Context, second *holdfast.Lease) error {
			granted = time.Now()
			switch {
			case first.Err() == nil:
				return errTwoHolders
			case second.Fence() <= first.Fence():
				return errors.New("the fence did not grow")
			}
			return nil
		})
	}()
	select {
	case <-t.rivalWaits:
	case err := <-rivalDone:
		return failed(Fail, "wait", err)
	}
	released := time.Now()
	if err := first.Release(ctx); err != nil {
		return failed(Fail, "release", err)
	}
	if err := <-rivalDone; err != nil {
		return failed(Fail, "hand-off", err)
	}
	return found(OK, "acquired, renewed, handed off in %v and released", granted.Sub(released).Round(10*time.Microsecond))
}

// otherKinds runs the scripts that an exclusive lock does not, since they need
// more commands.
func (t *trial) otherKinds(ctx context.Context) Finding {
	renewAndShow := func(ctx context.Context, lease *holdfast.Lease) error {
		_, err := t.holder.Status(ctx, t.name)
		return errors.Join(err, t.watchOnce(ctx), lease.Renew(ctx))
	}
	if err := t.holder.Do(ctx, t.name, renewAndShow, holdfast.Shared()); err != nil {
		return failed(Warn, "a shared lock", err)
	}
	if err := t.holder.Do(ctx, t.name, renewAndShow, holdfast.Semaphore(2)); err != nil {
		return failed(Warn, "a semaphore", err)
	}
	if _, err := t.holder.Once(ctx, t.name, time.Second, renewAndShow); err != nil {
		return failed(Warn, "run-once", err)
	}
	if err := t.holder.Do(ctx, t.name, t.recordRun); err != nil {
		return failed(Warn, "--history", err)
	}
	return found(OK, "shared locks, semaphores, run-once, history and status work")
}

func (t *trial) watchOnce(ctx context.Context) error {
	for _, err := range t.holder.Watch(ctx, t.name) {
		return err
	}
	return ctx.Err()
}

func (t *trial) recordRun(ctx context.Context, lease *holdfast.Lease) error {
	recorder := history.NewRecorder(t.rdb, lease, time.Second)
	if _, err := recorder.Begin(ctx); err != nil {
		return err
	}
	return recorder.Finish(ctx, 0, false)
}

// denied reports whether err comes of the user's ACL, also inside a script.
func denied(err error) bool {
	text := fmt.Sprint(err)
	return redis.IsPermissionError(err) || strings.Contains(text, "ACL") || strings.Contains(text, "can't run this command")
}

func failed(verdict Verdict, step string, err error) Finding {
	text := fmt.Sprint(err)
	f := found(verdict, "%s failed: %s", step, strings.TrimPrefix(text, "holdfast: "))
	// Inside a script, each version wraps these errors in words of its own.
	switch {
	case strings.Contains(text, "READONLY"), strings.Contains(text, "is a replica"):
		return f.remedy(useThePrimary)
	case strings.Contains(text, "Garnet"):
		return f.remedy(useAnotherServer)
	case strings.Contains(text, "OOM"):
		return f.remedy("Free some memory, or raise maxmemory.")
	case denied(err):
		return f.remedy("Allow this user the command or key, as ACL LOG names it. If its keys are limited, give --prefix.")
	case strings.Contains(strings.ToLower(text), "unknown"):
		return f.remedy("Use a server that has this command, under its usual name.")
	case strings.Contains(text, "replica"):
		return f.remedy("Bring the replicas back, or ask for fewer with --replicas.")
	}
	return f.remedy("See the server's log.")
}
