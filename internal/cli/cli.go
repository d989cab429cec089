// Package cli is the holdfast command line. Each command has a file of its own. They share these:
//
//   - cli.go, help.go and exit.go: the root command, the layout of help, and exit codes.
//   - flags.go and connection.go: the values of flags, and the flags that say where the locks are.
//   - taking.go, outage.go and recovery.go: the wait for a lock, for a server, and for its recovery window.
//   - supervising.go and job.go: the flags for a command that runs under a lock, and one run of it.
//
// Package connect reaches the server, package display prints, and package process runs commands.
package cli

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/holdfast-go/holdfast/internal/connect"
	"github.com/holdfast-go/holdfast/internal/display"
	"github.com/holdfast-go/holdfast/internal/process"
)

// Main runs the command that os.Args names, and says how the process should
// exit. An empty version is taken from the build information.
func Main(version string) process.Result {
	logging.Disable() // go-redis would write to stderr
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		version = info.Main.Version
	}
	defer display.Flush()
	args, err := commandFirst(os.Args[1:])
	root := newRoot(version)
	if err != nil {
		return finish(root, err)
	}
	root.SetArgs(args)
	return finish(root.ExecuteC())
}

// commandFirst moves the command's name ahead of flags that were typed before it. Until cobra knows the command, it
// takes every flag for one with a value, and so "run" for that of -n.
func commandFirst(args []string) ([]string, error) {
	if len(args) == 0 || !strings.HasPrefix(args[0], "-") {
		return args, nil
	}
	var firstNamed []string
	commands := newRoot("").Commands()
	for i, arg := range args {
		if !slices.ContainsFunc(commands, func(cmd *cobra.Command) bool { return cmd.Name() == arg }) {
			continue
		}
		cmd, _, _ := newRoot("").Find([]string{arg}) // with flags that no earlier try has set
		moved := slices.Concat([]string{arg}, args[:i], args[i+1:])
		if cmd.ParseFlags(args[:i]) == nil && cmd.Flags().NArg() == 0 {
			return moved, nil
		}
		if firstNamed == nil {
			firstNamed = moved
		}
	}
	switch {
	case firstNamed != nil:
		return firstNamed, nil // its own error says what is wrong with the flags
	case slices.ContainsFunc(args, asksAboutHoldfast):
		return args, nil
	}
	return nil, errors.New("the flags belong to no command: name one, as in 'holdfast run -n NAME COMMAND'")
}

func asksAboutHoldfast(arg string) bool {
	return slices.Contains([]string{"-h", "--help", "help", "-v", "--version", "completion"}, arg)
}

// onUnix picks the words that are true of this system.
func onUnix(text, onWindows string) string {
	if runtime.GOOS == "windows" {
		return onWindows
	}
	return text
}

func newRoot(version string) *cobra.Command {
	root := &cobra.Command{
		Use:   "holdfast",
		Short: "Distributed locks on Redis",
		Long: `Holdfast runs commands under locks that all machines with the same Redis server
share, as flock(1) does on one machine.

The server is --redis, else $HOLDFAST_REDIS, else $REDIS_URL, else ` + connect.DefaultAddress + `.
A duration is seconds, as in 1.5, or has a unit, as in 1500ms, 5min, 1h30m or 7d.`,
		Example: `  holdfast demo                        # needs no server
  holdfast run nightly ./backup.sh     # wait for the lock, run, release
  holdfast status nightly              # who holds it, who waits`,
		Version:           version,
		SilenceErrors:     true,
		SilenceUsage:      true,
		DisableAutoGenTag: true,
	}
	cobra.EnableCommandSorting = false
	root.AddCommand(
		newRun(), newLead(), newAcquire(), newRenew(), newRelease(),
		newStatus(), newList(), newHistory(), newRevoke(), newForget(), newDoctor(),
		newServe(), newDemo(), newDemoWorker(), newMan(),
	)
	setUpHelp(root)
	for _, cmd := range root.Commands() {
		completeNoFiles(cmd)
	}
	return root
}

// completeNoFiles covers the operands and flags that have no completion of their own.
func completeNoFiles(cmd *cobra.Command) {
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		_ = cmd.RegisterFlagCompletionFunc(flag.Name, cobra.NoFileCompletions) // refused if it has one
	})
}

// operands requires exactly the named arguments.
func operands(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return fmt.Errorf("%s is missing", names[len(args)])
		case len(args) > len(names):
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		}
		return nil
	}
}
