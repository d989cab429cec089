package cli

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/process"
)

// The pause after a lost lock doubles for as long as terms are short.
const (
	firstPause   = 250 * time.Millisecond
	longestPause = 30 * time.Second
	steadyTerm   = time.Minute
)

func nextPause(last, term time.Duration) time.Duration {
	if term >= steadyTerm {
		return firstPause
	}
	return min(max(2*last, firstPause), longestPause)
}

// standby runs a job in terms: one for each time that it gets the lock. The library's
// Lead would not do, since it cannot pause between a release and the next campaign.
type standby struct {
	name    string
	job     *job
	verbose bool

	admitted atomic.Bool // the server has taken a request for the lock

	terms      int
	began      time.Time // the latest term
	complained time.Time // of the present outage
}

func (s *standby) observe(event holdfast.Event) {
	if event.Kind != holdfast.EventGaveUp {
		s.admitted.Store(true)
	}
	if event.Kind == holdfast.EventWaiting { // within the call for the lock
		s.complained = time.Time{}
		notef("%v; standing by", event.Err)
	} else if s.verbose {
		narrate(event, notef)
	}
}

func (s *standby) awaitServer(ctx context.Context, b *backend) error {
	for {
		var down *exit
		if err := b.probe(ctx, b.key(s.name)); !errors.As(err, &down) || !down.passing {
			return err
		}
		if err := s.bear(ctx, down.err); err != nil {
			return err
		}
	}
}

// campaign returns when the command has ended as the leader, or must not be started again.
func (s *standby) campaign(ctx context.Context, locks *holdfast.Client) error {
	var pause time.Duration
	endSuspendable := func() {}
	lead := func(ctx context.Context, lease *holdfast.Lease) error {
		endSuspendable()
		s.terms, s.began, s.complained = s.terms+1, time.Now(), time.Time{}
		notef("term %d: leading %q, with fence %d", s.terms, s.name, lease.Fence())
		return s.job.run(ctx, lease, lease)
	}
	for {
		s.job.attempt = attempt{}
		err := s.job.outcome(locks.Do(ctx, s.name, lead))
		switch term := time.Since(s.began); {
		case errors.Is(err, holdfast.ErrLost) && ctx.Err() == nil:
			endSuspendable, pause = process.Suspendable(), nextPause(pause, term)
			notef("term %d ended after %v: %s; standing by again in %v", s.terms, rounded(term), reasonText(err), pause)
			err = sleep(ctx, pause)
		case s.job.tenure != nil:
			notef("term %d ended after %v, with exit code %d", s.terms, rounded(term), exitFor(ctx, err).Code)
		case ctx.Err() == nil && s.outlasts(err):
			err = s.bear(ctx, err)
		}
		if err != nil {
			return err
		}
	}
}

// outlasts reports whether to wait for err to pass. A server that has worked may
// refuse for a while, as when it is full. A new password needs a new process.
func (s *standby) outlasts(err error) bool {
	return isOutage(err) || errors.Is(err, holdfast.ErrRejected) && s.admitted.Load() && !redis.IsAuthError(err)
}

func (s *standby) bear(ctx context.Context, outage error) error {
	if time.Since(s.complained) >= time.Minute { // or it would fill the log
		s.complained = time.Now()
		notef("%v; trying again", outage)
	}
	return sleep(ctx, outagePause)
}
