package cli

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-go/holdfast"
)

// acquiring holds what run and acquire share: the flags for taking a lock.
type acquiring struct {
	holding
	nonblock, shared bool
	wait             duration
	conflictCode     int
	limit            int  // zero unless the lock is a semaphore
	quietAtZero      bool // -E 0 silences the message
}

func (a *acquiring) registerTaking(cmd *cobra.Command, ttlUsage string) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.SetNormalizeFunc(flockSpelling)
	flags.BoolP("exclusive", "x", false, "take an exclusive lock (the default)")
	flags.BoolVarP(&a.shared, "shared", "s", false, "take a shared lock, for reading")
	flags.Var(atLeast(1, &a.limit), "limit", "let at most `N` hold the lock at once")
	flags.BoolVarP(&a.nonblock, "nonblock", "n", false, "fail rather than wait")
	flags.VarP(&a.wait, "wait", "w", "wait at most this long (default: for ever)")
	flags.Var(&a.wait, "timeout", "the same as --wait")
	a.conflictCode = exitHeld
	flags.VarP(integer[int]{&a.conflictCode, 0, math.MaxUint8}, "conflict-exit-code", "E", "the exit `code` when the lock is held")
	a.registerHolding(cmd, ttlUsage)
	under(waitFlags, flags, "nonblock", "wait", "timeout", "conflict-exit-code")
	under(lockFlags, flags, "exclusive", "shared", "limit")
}

func (a *acquiring) mode() []holdfast.Option {
	switch {
	case a.shared:
		return []holdfast.Option{holdfast.Shared()}
	case a.limit > 0:
		return []holdfast.Option{holdfast.Semaphore(a.limit)}
	}
	return nil
}

// contender is a connected client that is about to take a lock.
type contender struct {
	*acquiring
	backend *backend
	locks   *holdfast.Client
	ctx     context.Context // ends with a signal
	limited bool            // by --wait
	line    waitLine

	alternatives int // how many names --or has added
}

// contend connects. The caller closes the contender's locks.
func (a *acquiring) contend(cmd *cobra.Command, name string, opts ...holdfast.ClientOption) (*contender, error) {
	c := &contender{acquiring: a, ctx: catchSignals(cmd), limited: cmd.Flags().Changed("wait") || cmd.Flags().Changed("timeout")}
	c.line.awaited.Store(&name)
	var err error
	c.backend, c.locks, err = a.openBackend(c.ctx, name, a.options(append(opts, holdfast.WithObserver(c.observe))...)...)
	return c, err
}

// take calls try once, and if need be again to wait. A call that waits
// rides out a server that cannot grant locks, and at the start the user should
// hear of that at once. try may be called again after any error, so it must
// return nil once it has started work.
func (c *contender) take(try func(...holdfast.Option) error) error {
	acquire := func(wait ...holdfast.Option) error { return try(append(c.mode(), wait...)...) }
	var locked *holdfast.LockedError
	err := acquire(holdfast.WithWait(0))
	if (errors.As(err, &locked) || errors.Is(err, holdfast.ErrRecovering)) && !c.nonblock && (!c.limited || c.wait > 0) {
		if c.verbose && locked != nil {
			err = c.explain(locked)
		}
		c.sayf("%v; waiting", err)
		c.line.start(c.ctx, c.locks, c.limit, poolText(c.alternatives))
		if c.limited {
			err = rideOut(c.ctx, time.Duration(c.wait), func(left time.Duration) error { return acquire(holdfast.WithWait(left)) })
		} else {
			err = acquire()
		}
		c.line.close()
	}
	switch {
	case !errors.As(err, &locked) || c.ctx.Err() != nil:
		return err
	case c.conflictCode == 0 && c.quietAtZero && !c.verbose:
		return exitWith(0, nil, "")
	}
	return exitWith(c.conflictCode, c.explain(locked), "")
}

func (c *contender) observe(event holdfast.Event) {
	if event.Kind == holdfast.EventWaiting {
		c.line.awaited.Store(&event.Name)
	}
	narrate(event, c.sayf)
}

func (c *contender) sayf(format string, args ...any) {
	if c.verbose {
		c.line.erase()
		notef(format, args...)
	}
}
