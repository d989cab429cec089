package cli

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-go/holdfast/internal/display"
	"github.com/holdfast-go/holdfast/internal/store"
)

const recoveryVariable = "HOLDFAST_RECOVERY"

const windowHelp = `A server that has just started or may have lost locks grants none for 20s. That
is waited out even with -n or -w, unless --recovery is given.`

// recoveryWindow is the value of --recovery. Zero turns it off.
type recoveryWindow struct {
	duration
	given bool // otherwise the window is the library's default
}

func (w *recoveryWindow) Set(text string) error {
	w.given = true
	return w.duration.Set(text)
}

// resolve takes the window from the environment, unless the flag gave it.
func (w *recoveryWindow) resolve() error {
	if text := os.Getenv(recoveryVariable); !w.given && strings.TrimSpace(text) != "" {
		if err := w.Set(text); err != nil {
			return usagef("$%s, the default of --recovery, is %q: %w", recoveryVariable, text, err)
		}
	}
	return nil
}

// fit lowers the default of --ttl to a window that the user has given, since that bounds every TTL.
func (w *recoveryWindow) fit(cmd *cobra.Command, ttl *duration) error {
	if err := w.resolve(); err != nil {
		return err
	}
	if w.duration > 0 && !cmd.Flags().Changed("ttl") {
		*ttl = min(*ttl, w.duration)
	}
	return nil
}

// windowLeft is how long the recovery window lasts that err tells of. It is zero for any other error.
func windowLeft(err error) time.Duration {
	if fault, ok := errors.AsType[*store.Fault](err); ok {
		return fault.Recovering
	}
	return 0
}

// windowNotice says why the command waits, once for each recovery window. It is also the library's log, since nothing
// else tells of a window that begins during a wait. It drops the rest of that log.
type windowNotice struct {
	notef func(format string, args ...any)

	mu    sync.Mutex // guards until
	until time.Time  // when the window that was told of ends
}

func (n *windowNotice) say(left time.Duration) {
	const slack = time.Second // for a slow reply
	n.mu.Lock()
	defer n.mu.Unlock()
	if time.Now().After(n.until) {
		n.notef("waiting: %s, since it has just started or may have lost locks; in tests, set %s=0", display.RecoveringText(left), recoveryVariable)
	}
	n.until = time.Now().Add(left + slack)
}

func (n *windowNotice) Handle(_ context.Context, record slog.Record) error {
	for attr := range record.Attrs {
		if attr.Key == "left" {
			n.say(attr.Value.Duration())
		}
	}
	return nil
}

func (*windowNotice) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn
}
func (n *windowNotice) WithAttrs([]slog.Attr) slog.Handler { return n }
func (n *windowNotice) WithGroup(string) slog.Handler      { return n }
