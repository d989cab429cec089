package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/display"
	"github.com/holdfast-go/holdfast/internal/process"
	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/waiting"
)

type runCommand struct {
	acquiring
	moreNames
	supervising
	maxHold, minHold, once duration
}

func newRun() *cobra.Command {
	c := &runCommand{acquiring: acquiring{holding: holding{ttl: duration(store.DefaultTTL)}, quietAtZero: true}}
	cmd := &cobra.Command{
		Use:   "run [flags] NAME [--] COMMAND [ARG...]",
		Short: "Run a command while holding a lock",
		Long: `Wait for the lock, run the command, and release the lock. The lock is renewed for
as long as the command runs. If it is lost, the command and what it started
` + onUnix("get TERM and then KILL", "are ended") + `, before anybody else can get the lock.

Flags go before or after NAME. Everything from COMMAND on is the command's.
It gets HOLDFAST_NAME, HOLDFAST_FENCE and HOLDFAST_TOKEN in its environment.
With --or they describe the lock that was granted, and with --and that of NAME.

With --token the lock is one that 'holdfast acquire' or an outer 'holdfast run'
has taken. It is renewed and watched in the same way, but not released.

` + windowHelp + `

The exit code is the command's, or: 1 the lock is held, 64 bad usage, 69 server
unavailable, 75 lock lost, 126 cannot run, 127 not found` + onUnix(", 128+N signal N.", "."),
		Example: onUnix(`  holdfast run nightly ./backup.sh --full
  holdfast run -n nightly -c 'pg_dump app | gzip > app.gz'
  holdfast run -w 30 --limit 4 encoders ffmpeg -i in.mov out.mp4
  holdfast run --once 10m report ./report.sh    # in every host's crontab
  holdfast run gpu0 --or gpu1 -c './train.sh $HOLDFAST_NAME'`,
			`  holdfast run nightly backup.exe --full
  holdfast run -n nightly -c "pg_dump app > app.sql"
  holdfast run -w 30 --limit 4 encoders ffmpeg -i in.mov out.mp4
  holdfast run --once 10m report report.exe`),
		Args: c.parse,
		RunE: lockingAction(c.run),
	}
	c.registerSupervising(cmd)
	c.registerTaking(cmd, renewedTTLUsage)
	c.flags.Var(&c.once, "once", "skip the command if a run that began within this long succeeded")
	c.registerNames(c.flags)
	c.flags.StringVar(&c.token, "token", "", "work under the grant that has this `token`, and leave the lock held")
	c.flags.Lookup("conflict-exit-code").Usage += "; 0 also silences the message"
	c.flags.Var(&c.maxHold, "max-hold", "stop the command after this long")
	c.flags.Var(&c.minHold, "min-hold", "keep the lock for at least this long, even if the command ends")
	under(lockFlags, c.flags, "once", "min-hold", "token")
	under(commandFlags, c.flags, "max-hold")
	c.register(cmd)
	registerFlockHabits(c.flags)
	return cmd
}

func (c *runCommand) run(cmd *cobra.Command, _ []string) error {
	names, err := c.after(c.name)
	if err != nil {
		return err
	}
	if err := c.recovery.fit(cmd, &c.ttl); err != nil {
		return err
	}
	c.leavesHeld = c.token != ""
	if c.token != "" && !c.flags.Changed("ttl") {
		token, err := protocol.ParseToken(strings.TrimSpace(c.token))
		if err != nil {
			return usagef("--token is %w", err)
		}
		c.ttl = duration(token.Terms.TTL)
	}
	j, err := c.newJob(c.ttl)
	if err != nil {
		return err
	}
	j.Signals = process.NotifyEnding() // already, so that none falls between the wait and the command

	contender, err := c.contend(cmd, append([]string{c.name}, c.or...), holdfast.WithGrace(j.Grace), holdfast.WithMaxHold(time.Duration(c.maxHold)), holdfast.WithObserver(j.observe))
	if err != nil {
		return err
	}
	defer contender.close()
	j.backend = contender.backend

	if c.token != "" {
		return c.runUnderToken(contender, j)
	}

	var lockErr error
	if err := contender.take(func(opts ...holdfast.Option) error {
		j.attempt = attempt{}
		lockErr = c.runLocked(contender, j, names, append(opts, holdfast.WithMinHold(time.Duration(c.minHold))))
		if j.held != nil {
			return nil
		}
		return lockErr
	}); err != nil {
		return err
	}
	return j.outcome(lockErr)
}

func (c *runCommand) runLocked(contender *contender, j *job, names []string, opts []holdfast.Option) error {
	underOne := func(ctx context.Context, lease *holdfast.Lease) error {
		if err := contender.granted(); err != nil {
			return err
		}
		return j.run(ctx, oneLease{lease}, lease)
	}
	underAll := func(ctx context.Context, group *holdfast.Group) error {
		if err := contender.granted(); err != nil {
			return err
		}
		return j.run(ctx, allLeases{group}, group.Lease(c.name))
	}
	switch {
	case len(c.and) > 0:
		return contender.locks.DoAll(contender.ctx, names, underAll, opts...)
	case !c.flags.Changed("once"):
		return contender.locks.DoAny(contender.ctx, names, underOne, opts...)
	}
	ran, err := contender.locks.Once(contender.ctx, c.name, time.Duration(c.once), underOne, opts...)
	if !ran && err == nil && (c.verbose || display.Watched()) {
		contender.notef("skipped: %q has run already; 'holdfast forget' lets it run again", c.name)
	}
	return err
}

// lastRenewalPatience is as long as a release may take.
const lastRenewalPatience = 5 * time.Second

func (c *runCommand) runUnderToken(contender *contender, j *job) error {
	var lease *holdfast.Lease
	resume := func() (err error) {
		lease, err = c.resume(contender)
		return err
	}
	mayPass := func(err error) bool { return contender.backend.MayPass(err, false) }
	if err := contender.outlastWindows(func() error {
		return contender.patience.persist(contender.ctx, resume, mayPass, contender.noteOutage)
	}); err != nil {
		return err
	}
	defer lease.Detach()
	if err := contender.granted(); err != nil {
		return err
	}
	if c.verbose {
		contender.notef("working under the grant of %q with fence %d, which stays held afterwards", c.name, lease.Fence())
	}
	if err := j.run(lease.Context(), oneLease{lease}, lease); j.held == nil {
		return err
	}

	// In place of a release, a renewal shows that the lock has lasted. It also gives the next step a whole TTL.
	ctx, cancel := context.WithTimeout(context.Background(), lastRenewalPatience)
	defer cancel()
	renewErr := lease.Renew(ctx)
	switch {
	case errors.Is(renewErr, holdfast.ErrLost):
		return renewErr
	case j.err != nil:
		return j.err
	}
	return &exit{Result: j.result, err: renewErr}
}

// resume gives a silent server as long as a call that takes a lock does. Its caller waits for a recovery window.
func (c *runCommand) resume(contender *contender) (*holdfast.Lease, error) {
	limit := retry.SilenceLimit
	if contender.patience.limited {
		limit = min(limit-waiting.TryLimit, contender.patience.left()) + waiting.TryLimit
	}
	ctx, cancel := context.WithTimeout(contender.ctx, limit)
	defer cancel()
	lease, err := contender.locks.Resume(ctx, c.name, c.token, holdfast.WithTTL(time.Duration(c.ttl)), holdfast.WithWait(0))
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil {
		return nil, fmt.Errorf("%w: cannot resume %q: %w", holdfast.ErrUnavailable, c.name, retry.Silence(limit))
	}
	return lease, err
}

// moreNames holds the names that run takes beside NAME. Only one list is used.
type moreNames struct{ or, and []string }

func (m *moreNames) registerNames(flags *pflag.FlagSet) {
	flags.StringArrayVar(&m.or, "or", nil, "take this `name` instead, if it is free first; may be repeated")
	flags.StringArrayVar(&m.and, "and", nil, "take this `name` as well; may be repeated")
	under(lockFlags, flags, "or", "and")
}

// after returns all the names, in the order in which they were typed.
func (m *moreNames) after(first string) ([]string, error) {
	flag, names := "--or", []string{first}
	if len(m.and) > 0 {
		flag = "--and"
	}
	more := slices.Concat(m.or, m.and)
	if len(more) >= store.MaxNames {
		return nil, usagef("there are %d names with %s, and may be %d", 1+len(more), flag, store.MaxNames)
	}
	for _, name := range more {
		switch {
		case name == "":
			return nil, usagef("%s has an empty name", flag)
		case slices.Contains(names, name):
			return nil, usagef("%s repeats the name %q: give each name once", flag, name)
		case strings.Contains(name, ",") && !strings.Contains(first, ","):
			display.Notef("warning: %q is one name: for several, repeat %s", name, flag)
		}
		warnOfInvisibleEnd("name", name)
		names = append(names, name)
	}
	return names, nil
}
