package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/process"
)

type runCommand struct {
	acquiring
	moreNames
	flags *pflag.FlagSet
	name  string
	argv  []string

	shellText                     string
	grace, maxHold, minHold, once duration
	stopTimeout                   duration
	leftovers                     leftovers
	history                       retention
}

func newRun() *cobra.Command {
	c := &runCommand{acquiring: acquiring{ttl: duration(defaultTTL), quietAtZero: true}}
	cmd := &cobra.Command{
		Use:   "run [flags] NAME [--] COMMAND [ARG...]",
		Short: "Run a command while holding a lock",
		Long: `Wait for the lock, run the command, and release the lock. The lock is renewed for
as long as the command runs. If it is lost, the command and what it started get
TERM and then KILL, before anybody else can get the lock.

Flags go before or after NAME. Everything from COMMAND on is the command's.
It gets HOLDFAST_NAME, HOLDFAST_FENCE and HOLDFAST_TOKEN in its environment.
With --or they describe the lock that was granted, and with --and that of NAME.

The exit code is the command's, or: 1 the lock is held, 64 bad usage, 69 server
unavailable, 75 lock lost, 126 cannot run, 127 not found, 128+N signal N.`,
		Example: `  holdfast run nightly ./backup.sh --full
  holdfast run -n nightly -c 'pg_dump app | gzip > app.gz'
  holdfast run -w 30 --limit 4 encoders ffmpeg -i in.mov out.mp4
  holdfast run --once 10m report ./report.sh    # in every host's crontab
  holdfast run gpu0 --or gpu1 -c './train.sh $HOLDFAST_NAME'`,
		Args: c.parse,
		RunE: action(c.run),
	}
	cmd.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveDefault)
	c.flags = cmd.Flags()
	c.flags.SetInterspersed(false)
	c.flags.StringVarP(&c.shellText, "command", "c", "", "run this `text` with $SHELL -c")
	c.registerTaking(cmd, "how long the lock outlives a dead holder")
	c.flags.Var(&c.once, "once", "skip the command if a run that began within this long succeeded")
	c.moreNames.register(c.flags)
	c.flags.Lookup("conflict-exit-code").Usage += "; 0 also silences the message"
	c.flags.Var(&c.grace, "grace", "the time between TERM and KILL (default TTL/10)")
	c.flags.Var(&c.stopTimeout, "stop-timeout", "send KILL this long after passing on INT or TERM (default: never)")
	c.flags.Var(&c.leftovers, "leftovers", "wait for what the command leaves running, or stop it at once (default: after the grace)")
	_ = cmd.RegisterFlagCompletionFunc("leftovers", cobra.FixedCompletions([]string{"wait", "kill"}, cobra.ShellCompDirectiveNoFileComp))
	c.flags.Var(&c.history, "history", "record the run for 'holdfast history', and keep it this long")
	c.flags.Var(&c.maxHold, "max-hold", "stop the command after this long")
	c.flags.Var(&c.minHold, "min-hold", "keep the lock for at least this long, even if the command ends")
	under(lockFlags, c.flags, "once", "min-hold")
	under(commandFlags, c.flags, "command", "grace", "stop-timeout", "leftovers", "history", "max-hold")
	c.connection.register(cmd)
	registerFlockHabits(c.flags)
	return cmd
}

func (c *runCommand) run(cmd *cobra.Command, _ []string) error {
	if !c.flags.Changed("grace") {
		c.grace = c.ttl / 10
	} else if c.grace >= c.ttl/2 {
		return usagef("--grace %v must be below half of --ttl %v", &c.grace, &c.ttl)
	}
	names, err := c.after(c.name)
	if err != nil {
		return err
	}
	path, err := process.Find(c.argv[0]) // now, not after an hour's wait
	if err != nil {
		return err
	}
	j := newJob(process.Command{Path: path, Args: c.argv, Grace: time.Duration(c.grace), Leftovers: leeways[c.leftovers]})
	if c.flags.Changed("stop-timeout") {
		j.StopTimeout = max(time.Duration(c.stopTimeout), time.Nanosecond) // zero would be for ever
	}

	contender, err := c.contend(cmd, c.name, holdfast.WithGrace(j.Grace), holdfast.WithMaxHold(time.Duration(c.maxHold)), holdfast.WithObserver(j.observe))
	if err != nil {
		return err
	}
	defer contender.locks.Close()
	j.keep, j.rdb = time.Duration(c.history.duration), contender.backend.clients[0]
	contender.alternatives = len(c.or)

	var lockErr error
	if err := contender.take(func(opts ...holdfast.Option) error {
		if lockErr = c.runLocked(contender, j, names, append(opts, holdfast.WithMinHold(time.Duration(c.minHold)))); j.tenure != nil {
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
		contender.line.close()
		return j.run(ctx, lease, lease)
	}
	underAll := func(ctx context.Context, group *holdfast.Group) error {
		contender.line.close()
		return j.run(ctx, allLeases{group}, group.Lease(c.name))
	}
	switch {
	case len(c.and) > 0:
		return contender.locks.DoAll(contender.ctx, names, underAll, opts...)
	case !c.flags.Changed("once"):
		return contender.locks.DoAny(contender.ctx, names, underOne, opts...)
	}
	ran, err := contender.locks.Once(contender.ctx, c.name, time.Duration(c.once), underOne, opts...)
	if !ran && err == nil {
		contender.sayf("skipped: %q has run already", c.name)
	}
	return err
}

// parse takes over from cobra, which stopped at NAME.
func (c *runCommand) parse(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmp.Or(refuseFlockOnly(c.flags), errors.New("NAME is missing"))
	}
	c.name, c.argv = args[0], args[1:]
	if cmd.ArgsLenAtDash() < 0 || len(c.argv) > 0 && c.argv[0] == "--" {
		err := c.flags.Parse(c.argv)
		if help, _ := c.flags.GetBool("help"); help {
			return pflag.ErrHelp
		} else if err != nil {
			return err
		}
		c.argv = c.flags.Args()
	}
	if err := refuseFlockOnly(c.flags); err != nil {
		return err
	}
	switch shell := c.flags.Changed("command"); {
	case shell && len(c.argv) > 0:
		return fmt.Errorf("-c takes one argument, but %q follows it: quote the whole text", c.argv[0])
	case shell:
		c.argv = process.Shell(c.shellText)
	case len(c.argv) == 0 && isDescriptor(c.name):
		return errDescriptor
	case len(c.argv) == 0:
		return errors.New("COMMAND is missing: give NAME, then COMMAND or -c")
	}
	return nil
}
