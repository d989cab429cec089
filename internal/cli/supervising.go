package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/holdfast-go/holdfast/internal/process"
)

const renewedTTLUsage = "how long the lock outlives a dead holder"

// supervising holds what run and lead share: NAME, COMMAND, and the flags for running it.
type supervising struct {
	flags *pflag.FlagSet
	name  string
	argv  []string

	shellText          string
	grace, stopTimeout duration
	leftovers          leftovers
	history            retention
}

func (c *supervising) registerSupervising(cmd *cobra.Command) {
	cmd.ValidArgsFunction = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault) // file names
	c.flags = cmd.Flags()
	c.flags.SetInterspersed(false)
	c.flags.StringVarP(&c.shellText, "command", "c", "", "run this `text` with "+onUnix("$SHELL -c", "%ComSpec% /c"))
	c.flags.Var(&c.grace, "grace", onUnix("the time between TERM and KILL", "how long before the lock can expire the command is ended")+" (default TTL/10)")
	c.flags.Var(&c.stopTimeout, "stop-timeout", onUnix("send KILL this long after passing on INT or TERM", "end the command this long after Ctrl-C")+" (default: never)")
	c.flags.Var(&c.leftovers, "leftovers", "wait for what the command leaves running, or stop it at once (default: after the grace)")
	_ = cmd.RegisterFlagCompletionFunc("leftovers", cobra.FixedCompletions([]string{"wait", "kill"}, cobra.ShellCompDirectiveNoFileComp))
	c.flags.Var(&c.history, "history", "record the run for 'holdfast history', and keep it this long")
	under(commandFlags, c.flags, "command", "grace", "stop-timeout", "leftovers", "history")
}

// parse takes over from cobra, which stopped at NAME.
func (c *supervising) parse(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmp.Or(refuseFlockOnly(c.flags), errors.New("NAME is missing"))
	}
	c.name, c.argv = args[0], args[1:]
	if len(c.argv) > 0 && (cmd.ArgsLenAtDash() < 0 || c.argv[0] == "--") {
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

// newJob leaves the job's Signals and backend to the caller.
func (c *supervising) newJob(ttl duration) (*job, error) {
	if !c.flags.Changed("grace") {
		c.grace = ttl / 10
	} else if c.grace >= ttl/2 {
		return nil, usagef("--grace %v must be below half of --ttl %v", &c.grace, &ttl)
	}
	path, err := process.Find(c.argv[0]) // now, not after an hour's wait
	if err != nil {
		return nil, err
	}
	if err := process.Check(); err != nil {
		return nil, err
	}
	_ = os.Unsetenv(previousVariable) // that of an outer run is about another lock
	j := &job{expiryMoved: make(chan struct{}, 1), keep: time.Duration(c.history.duration)}
	j.Command = process.Command{
		Path: path, Args: c.argv, Grace: time.Duration(c.grace), Leftovers: leeways[c.leftovers], ExpiryMoved: j.expiryMoved,
	}
	if c.flags.Changed("stop-timeout") {
		j.StopTimeout = max(time.Duration(c.stopTimeout), time.Nanosecond) // zero would be for ever
	}
	return j, nil
}

// leftovers is the value of --leftovers.
type leftovers string

var leeways = map[leftovers]process.Leeway{"wait": process.UntilTheyEnd, "kill": process.NotAtAll}

func (l *leftovers) Set(text string) error {
	if _, ok := leeways[leftovers(text)]; !ok {
		return errors.New("want wait or kill")
	}
	*l = leftovers(text)
	return nil
}

func (l *leftovers) String() string { return string(*l) }

func (*leftovers) Type() string { return "wait|kill" }

// retention is the value of --history.
type retention struct{ duration }

// Set wants a unit, since a bare number is more likely a count of runs than seconds.
func (r *retention) Set(text string) error {
	_, notANumber := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if notANumber == nil || r.duration.Set(text) != nil || time.Duration(r.duration) < time.Second {
		return errors.New("want how long to keep each run, with a unit, as in 30d: 1s at least")
	}
	return nil
}

// What people type out of habit from flock(1), beyond the flags that help shows.

// flockOnly are the flags that holdfast has no equal for.
var flockOnly = []struct{ name, letter, instead string }{
	{"unlock", "u", "-u (--unlock) is not supported: release a lock from 'holdfast acquire' with 'holdfast release NAME TOKEN'"},
	{"no-fork", "F", "-F (--no-fork) is not supported, since holdfast must stay to renew the lock: leave it out, or use 'holdfast acquire' for a fixed time"},
	{"version", "V", "use 'holdfast --version'"},
}

var errDescriptor = errors.New("COMMAND is missing, and holdfast cannot lock a file descriptor: " +
	"to hold a lock in a script, use 'holdfast acquire --ttl DURATION NAME' and 'holdfast release NAME TOKEN'")

func isDescriptor(name string) bool {
	_, err := strconv.ParseUint(name, 10, 31)
	return err == nil
}

func flockSpelling(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	if name == "nb" || name == "nonblocking" {
		return "nonblock"
	}
	return pflag.NormalizedName(name)
}

func registerFlockHabits(flags *pflag.FlagSet) {
	hidden := pflag.NewFlagSet("", pflag.ContinueOnError)
	hidden.BoolFuncP("e", "e", "", func(on string) error { return flags.Set("exclusive", on) })
	hidden.BoolP("close", "o", false, "") // the command never has a descriptor of the lock
	for _, flag := range flockOnly {
		hidden.BoolP(flag.name, flag.letter, false, "")
	}
	hidden.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	flags.AddFlagSet(hidden)
}

func refuseFlockOnly(flags *pflag.FlagSet) error {
	for _, flag := range flockOnly {
		if flags.Changed(flag.name) {
			return errors.New(flag.instead)
		}
	}
	return nil
}
