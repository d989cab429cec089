package cli

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/connect"
	"github.com/holdfast-go/holdfast/internal/display"
	"github.com/holdfast-go/holdfast/internal/process"
	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
)

type leadCommand struct {
	holding
	supervising
}

func newLead() *cobra.Command {
	c := &leadCommand{holding: holding{ttl: duration(store.DefaultTTL)}}
	cmd := &cobra.Command{
		Use:   "lead [flags] NAME [--] COMMAND [ARG...]",
		Short: "Run a daemon on one host, with the others standing by",
		Long: `Wait for the lock, through any outage, and run the command while holding it. If
the lock is lost, stop the command as 'holdfast run' does, wait again, and start
it again. Each term, from a start of the command to its end, is logged on stderr.

` + onUnix("HUP, USR1 and USR2 go to the command, and are ignored while there is none.\nAfter INT, TERM or QUIT", "After Ctrl-C") +
			` the command is not started again.

The exit code is the command's if that ends while leading, or: 64 bad usage,
69 the server refuses, 126 cannot run, 127 not found` + onUnix(", 128+N signal N.", "."),
		Example: `  holdfast lead scheduler ./scheduler --port 8080    # on every host
  holdfast lead --ttl 10 --stop-timeout 30 --history 30d mailer ./mailer`,
		Args: c.parse,
		RunE: lockingAction(c.run),
	}
	c.registerSupervising(cmd)
	c.registerHolding(cmd, renewedTTLUsage)
	c.register(cmd)
	return cmd
}

func (c *leadCommand) run(cmd *cobra.Command, _ []string) error {
	ctx := endOn(cmd, process.NotifyStopping())
	if err := c.recovery.fit(cmd, &c.ttl); err != nil {
		return err
	}
	j, err := c.newJob(c.ttl)
	if err != nil {
		return err
	}
	j.Signals = process.NotifyStopping()
	j.Reloads = true

	s := &standby{name: c.name, job: j, verbose: c.verbose}
	opts := c.options(holdfast.WithGrace(j.Grace), holdfast.WithObserver(j.observe), holdfast.WithObserver(s.observe))
	if s.backend, err = c.prepare(ctx, c.name, opts...); err != nil {
		return err
	}
	if err := s.awaitServer(ctx); err != nil {
		return err
	}
	if s.locks, err = s.backend.NewLocks(opts...); err != nil {
		return err
	}
	defer s.locks.Close()
	j.backend = s.backend
	return s.campaign(ctx, c.priority())
}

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

// standby runs a job in terms: one for each time that [holdfast.Client.Lead] gets the lock.
type standby struct {
	name    string
	job     *job
	backend *connect.Backend
	locks   *holdfast.Client
	verbose bool

	stop     context.CancelFunc // ends the campaign
	result   error              // how the command exits, if the standby has ended the campaign
	admitted atomic.Bool        // the server has taken a request for the lock
	outage   outageLog

	terms          int
	pause          time.Duration // after the latest term
	endSuspendable func()
}

func (s *standby) awaitServer(ctx context.Context) error {
	probe := func() error { return s.backend.Probe(ctx) }
	mayPass := func(err error) bool { return s.backend.MayPass(err, false) }
	forEver := patience{began: time.Now(), limited: true, limit: math.MaxInt64}
	return forEver.persist(ctx, probe, mayPass, s.outage.note)
}

// campaign returns when the command has ended as the leader, or must not be started again.
func (s *standby) campaign(signalled context.Context, opts []holdfast.Option) error {
	ctx, stop := context.WithCancel(signalled)
	defer stop()
	s.stop = stop
	s.endSuspendable = func() {}
	err := s.locks.Lead(ctx, s.name, func(ctx context.Context, lease *holdfast.Lease) error {
		if err := s.serveTerm(signalled, ctx, lease); err != nil {
			s.end(err)
		}
		return nil
	}, opts...)
	return cmp.Or(s.result, err)
}

// end keeps Lead from campaigning again. The first result stands.
func (s *standby) end(result error) {
	s.result = cmp.Or(s.result, result)
	s.stop()
}

// serveTerm runs the command once. It returns nil only if the lock was lost, and it is time to stand by again.
func (s *standby) serveTerm(signalled, work context.Context, lease *holdfast.Lease) error {
	s.endSuspendable()
	s.outage.passed()
	s.terms++
	began := time.Now()
	display.Notef("term %d: leading %q, with fence %d", s.terms, s.name, lease.Fence())

	s.job.attempt = attempt{}
	runErr := s.job.run(work, oneLease{lease}, lease)
	// Lead would release the lock too, but only after the pause, and another host should not wait for that.
	releaseErr := lease.Release(work)
	if errors.Is(releaseErr, holdfast.ErrLost) {
		runErr = releaseErr
	}
	err := s.job.outcome(runErr)
	term := time.Since(began)

	if !errors.Is(err, holdfast.ErrLost) || signalled.Err() != nil {
		if s.job.held != nil {
			display.Notef("term %d ended after %v, with exit code %d", s.terms, display.Rounded(term), exitFor(signalled, err).Code)
		}
		return err
	}
	s.endSuspendable = process.Suspendable()
	s.pause = nextPause(s.pause, term)
	display.Notef("term %d ended after %v: %s; standing by again in %v", s.terms, display.Rounded(term), display.ReasonText(err), s.pause)
	return retry.Sleep(signalled, s.pause)
}

// observe hears of waiting and of giving up within the call of Lead, and of the rest on any goroutine.
func (s *standby) observe(event holdfast.Event) {
	if event.Kind == holdfast.EventGaveUp {
		s.campaignFailed(event.Err)
		return
	}
	s.admitted.Store(true)
	if event.Kind == holdfast.EventWaiting {
		s.outage.passed()
		if windowLeft(event.Err) == 0 { // a window has its own notice
			display.Notef("%v; standing by", event.Err)
		}
		go warnOfWaitForCaller(event.Context, s.locks, []string{s.name}, display.Notef)
	} else if s.verbose {
		narrate(event, display.Notef)
	}
}

func (s *standby) campaignFailed(err error) {
	if s.backend.MayPass(err, s.admitted.Load()) {
		s.outage.note(err)
	} else {
		s.end(err)
	}
}
