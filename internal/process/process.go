// Package process runs a command under a lease, so that the command and its
// descendants are dead before the lock can pass on.
//
// On Unix three processes share the work, each the child of the one before:
//
//   - The supervisor calls Run. It follows the lease, the signals and the
//     terminal, and tells the watchdog what to do.
//   - The watchdog reaps and signals the command's family, and kills it at a
//     deadline that only the supervisor moves. If either of the two dies, the
//     other kills the family at once.
//   - The gate becomes the command, once both know its process group.
//
// The two helpers may be started ahead of the lease, by Prepare.
//
// The watchdog is the parent because only an ancestor can find a process whose
// own parent has died. Both helpers are this same program, so its main must
// call RunHelper first. On Windows a job object stands in for all of that.
package process

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// Exit codes of a command that did not start, as in a shell.
const (
	exitCannotRun = 126
	exitNotFound  = 127
)

// Lease is the right to run. *holdfast.Lease is one.
type Lease interface {
	// Context ends when the command should stop.
	Context() context.Context
	// Expiry is when the command must be dead.
	Expiry() time.Time
}

// Command is a program to run, with the caller's stdin, stdout and stderr.
type Command struct {
	Path  string        // from Find
	Args  []string      // starting with the program's name
	Env   []string      // added to the caller's environment
	Grace time.Duration // between TERM and KILL

	// Leftovers says how long the processes that outlive the command may run.
	Leftovers Leeway
	// StopTimeout is the time between passing on INT or TERM, and KILL. Zero is for ever.
	StopTimeout time.Duration

	// ExpiryMoved must receive a value after every change to the lease's Expiry.
	ExpiryMoved <-chan struct{}
	// Signals are passed on to the command. See NotifyEnding.
	Signals <-chan os.Signal
	// Reloads has HUP passed on as USR1 is, to the command alone. See NotifyStopping.
	Reloads bool
	// Suspending is called before Ctrl-Z stops the caller, and so its renewals.
	Suspending func()
}

// Leeway is how long leftovers may run before they are stopped.
type Leeway int

// The leeways.
const (
	ForTheGrace Leeway = iota
	UntilTheyEnd
	NotAtAll
)

// leewayEnds is called when the command has ended.
func (c Command) leewayEnds() <-chan time.Time {
	switch c.Leftovers {
	case UntilTheyEnd:
		return nil
	case NotAtAll:
		return time.After(0)
	default:
		return time.After(c.Grace)
	}
}

// timesOut reports whether passing sig on starts the StopTimeout.
func (c Command) timesOut(sig os.Signal) bool {
	return c.StopTimeout > 0 && (sig == syscall.SIGINT || sig == syscall.SIGTERM)
}

// asksToStop leaves out HUP, which to many programs means "reload".
func asksToStop(sig os.Signal) bool {
	return sig == syscall.SIGINT || sig == syscall.SIGTERM || sig == syscall.SIGQUIT
}

// stopIsPending is called when the work has ended. A service manager signals all of a service's processes at once,
// so the command may have heeded a signal of which our own copy is still unread.
func (c Command) stopIsPending() bool {
	for len(c.Signals) > 0 {
		if asksToStop(<-c.Signals) {
			return true
		}
	}
	return false
}

// Result says how a command ended.
type Result struct {
	// Code is the command's exit code, or 128+N if signal N ended it.
	Code int
	// Leftovers says what became of the processes that outlived the command.
	Leftovers LeftoversEnd
	// ToldToStop says that INT, TERM or QUIT was passed on, so that exit code 0 does not mean that the work is done.
	ToldToStop bool

	interrupted bool // SIGINT ended it
	hadTerminal bool // so Ctrl-C reached nobody else
}

// LeftoversEnd is what became of a command's leftovers.
type LeftoversEnd int

// The ends, from best to worst.
const (
	Ended    LeftoversEnd = iota // by themselves, if there were any
	Stopped                      // by TERM or KILL
	Survived                     // even KILL
)

// StartError says why a program cannot be run.
type StartError struct {
	Program string
	Err     error

	interpreter string // what the #! line names, if that is what is missing
}

func (e *StartError) Error() string {
	if e.interpreter != "" {
		text := fmt.Sprintf("cannot run %q: its interpreter %q was not found", e.Program, e.interpreter)
		if strings.HasSuffix(e.interpreter, "\r") {
			text += ", since the script has Windows line ends (CRLF): convert them"
		}
		return text
	}
	if e.ExitCode() == exitNotFound {
		return fmt.Sprintf("%q: command not found", e.Program)
	}
	cause := e.Err
	for errors.Unwrap(cause) != nil { // the wrappers only repeat the program's name
		cause = errors.Unwrap(cause)
	}
	return fmt.Sprintf("cannot run %q: %v", e.Program, cause)
}

// ExitCode is what a shell would exit with.
func (e *StartError) ExitCode() int {
	if errors.Is(e.Err, exec.ErrNotFound) || errors.Is(e.Err, fs.ErrNotExist) {
		return exitNotFound
	}
	return exitCannotRun
}

// defaultPath is where execvp(3) looks if there is no PATH.
var defaultPath = []string{"/bin", "/usr/bin"}

// Find looks a program up as a shell does. Its error is a *StartError.
func Find(program string) (string, error) {
	if os.Getenv("PATH") == "" && !strings.Contains(program, "/") {
		for _, dir := range defaultPath {
			if path, err := exec.LookPath(dir + "/" + program); err == nil {
				return path, nil
			}
		}
	}
	path, err := exec.LookPath(program)
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return "", &StartError{Program: program, Err: err}
	}
	return path, nil
}
