package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/connect"
	"github.com/holdfast-go/holdfast/internal/display"
	"github.com/holdfast-go/holdfast/internal/process"
)

// Exit codes. Those from 64 up are sysexits(3)'s.
const (
	exitHeld        = 1
	exitUsage       = 64
	exitUnavailable = 69
	exitFailed      = 70
	exitLost        = 75
)

// exit is an error that knows how the process ends.
type exit struct {
	process.Result
	err  error  // nil if there is nothing to say
	hint string // what to do about it
}

func (e *exit) Error() string { return fmt.Sprintf("exit %d: %v", e.Code, e.err) }

func exitWith(code int, err error, hint string) *exit {
	return &exit{Result: process.Result{Code: code}, err: err, hint: hint}
}

func usagef(format string, args ...any) *exit {
	return exitWith(exitUsage, fmt.Errorf(format, args...), "")
}

// misuse is an error in the shape of the command line.
func misuse(cmd *cobra.Command, err error) *exit {
	oneLine := strings.Join(strings.Fields(err.Error()), " ") // cobra's suggestions take several
	return exitWith(exitUsage, errors.New(oneLine), fmt.Sprintf("See '%s --help'.", cmd.CommandPath()))
}

// action checks a command's flags, runs it, and gives each of its errors an exit
// code. So an error without one is about the command line.
func action(run func(cmd *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := checkFlags(cmd.Flags()); err != nil {
			return misuse(cmd, err)
		}
		if err := run(cmd, args); err != nil {
			return exitFor(cmd.Context(), err)
		}
		return nil
	}
}

// lockingAction is action for a command that takes, renews or releases a lock.
func lockingAction(run func(cmd *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return action(func(cmd *cobra.Command, args []string) error {
		display.NeverBlock()
		process.ReapOrphans()
		defer process.Dismiss()
		return run(cmd, args)
	})
}

func exitFor(ctx context.Context, err error) *exit {
	var known *exit
	if errors.Is(err, context.Canceled) && errors.As(context.Cause(ctx), &known) {
		return known // a signal
	}
	var notStarted *process.StartError
	switch {
	case errors.As(err, &known):
		return known
	case errors.As(err, &notStarted):
		return exitWith(notStarted.ExitCode(), err, "")
	case errors.Is(err, holdfast.ErrInvalid), errors.Is(err, errors.ErrUnsupported):
		return exitWith(exitUsage, err, hintFor(err))
	case errors.Is(err, holdfast.ErrLost):
		return exitWith(exitLost, err, "")
	case errors.Is(err, holdfast.ErrUnavailable):
		return exitWith(exitUnavailable, err, hintFor(err))
	}
	return exitWith(exitFailed, err, "")
}

// hintFor says what to do about a failure to connect, if that is known.
func hintFor(err error) string {
	if notConnected, ok := errors.AsType[*connect.Error](err); ok {
		return notConnected.Hint
	}
	return ""
}

// catchSignals makes a signal that would end the process end cmd's context
// instead, so that the command can clean up. It returns that context.
func catchSignals(cmd *cobra.Command) context.Context { return endOn(cmd, process.NotifyEnding()) }

func endOn(cmd *cobra.Command, signals <-chan os.Signal) context.Context {
	ctx, cancel := context.WithCancelCause(cmd.Context())
	go func() { cancel(&exit{Result: process.Interruption(<-signals)}) }()
	cmd.SetContext(ctx)
	return ctx
}

// finish prints what went wrong, if anything did.
func finish(cmd *cobra.Command, err error) process.Result {
	if err == nil {
		return process.Result{}
	}
	var end *exit
	if !errors.As(err, &end) {
		end = misuse(cmd, err)
	}
	if end.err != nil {
		display.Notef("%v", end.err)
	}
	if end.hint != "" {
		display.Hint(end.hint)
	}
	return end.Result
}
