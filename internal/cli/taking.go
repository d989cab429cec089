package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/connect"
	"github.com/holdfast-go/holdfast/internal/display"
	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
)

// What the commands that take a lock share: their flags, and the wait.

// holding has the flags of every command that comes to hold a lock.
type holding struct {
	connection
	ttl, headStart duration
	owner          string
	replicas       int
}

func (h *holding) registerHolding(cmd *cobra.Command, ttlUsage string) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var(&h.ttl, "ttl", ttlUsage)
	flags.StringVar(&h.owner, "owner", "", "the `label` that others see (default HOST:PID)")
	flags.Var(&h.headStart, "head-start", "stand in the queue as if having come this much earlier")
	registerReplicas(cmd, &h.replicas)
	h.registerVerbose(cmd)
	under(lockFlags, flags, "ttl", "owner", "replicas")
	under(waitFlags, flags, "head-start")
}

func registerReplicas(cmd *cobra.Command, replicas *int) {
	cmd.Flags().Var(atLeast(0, replicas), "replicas", "count a grant or renewal only once `N` replicas have it")
}

func (h *holding) options(more ...holdfast.ClientOption) []holdfast.ClientOption {
	return append(more, holdfast.WithTTL(time.Duration(h.ttl)), holdfast.WithOwner(h.owner), holdfast.WithReplicas(h.replicas))
}

// priority is an option of each call, unlike the rest.
func (h *holding) priority() []holdfast.Option {
	if h.headStart == 0 {
		return nil
	}
	return []holdfast.Option{holdfast.WithHeadStart(time.Duration(h.headStart))}
}

// narrate says what --verbose has to say of an event.
func narrate(event holdfast.Event, sayf func(format string, args ...any)) {
	switch event.Kind {
	case holdfast.EventGranted:
		sayf("acquired %q after %v, with fence %d", event.Name, display.Rounded(event.Elapsed), event.Fence)
	case holdfast.EventRestored:
		sayf("restored %q, which the server had lost", event.Name)
	case holdfast.EventRenewFailed:
		sayf("%v; trying again", event.Err)
	case holdfast.EventReleased:
		if event.Err == nil {
			sayf("released %q after %v", event.Name, display.Rounded(event.Elapsed))
		}
	default:
	}
}

// acquiring holds what run and acquire share: the flags for taking a lock.
type acquiring struct {
	holding
	nonblock, shared bool
	wait             duration
	conflictCode     int
	maxWaiters       int    // zero for any number
	limit            int    // zero unless the lock is a semaphore
	token            string // of a grant to work under, in place of taking the lock
	leavesHeld       bool   // the lock outlives this process
	quietAtZero      bool   // -E 0 silences the message
}

func (a *acquiring) registerTaking(cmd *cobra.Command, ttlUsage string) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.SetNormalizeFunc(flockSpelling)
	flags.BoolP("exclusive", "x", false, "take an exclusive lock (the default)")
	flags.BoolVarP(&a.shared, "shared", "s", false, "take a shared lock, for reading")
	flags.Var(atLeast(1, &a.limit), "limit", "let at most `N` hold the lock at once")
	flags.BoolVarP(&a.nonblock, "nonblock", "n", false, "fail rather than wait for a holder")
	flags.VarP(&a.wait, "wait", "w", "wait at most this long for a holder (default: for ever)")
	flags.Var(&a.wait, "timeout", "the same as --wait")
	flags.Var(atLeast(1, &a.maxWaiters), "max-waiters", "fail rather than wait behind `N` or more")
	a.conflictCode = exitHeld
	flags.VarP(integer[int]{&a.conflictCode, 0, math.MaxUint8}, "conflict-exit-code", "E", "the exit `code` when the lock is held")
	a.registerHolding(cmd, ttlUsage)
	under(waitFlags, flags, "nonblock", "wait", "timeout", "max-waiters", "conflict-exit-code")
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
	names   []string // the choice that --or gives, or else just NAME
	backend *connect.Backend
	locks   *holdfast.Client
	line    waitLine

	ctx         context.Context // ends with a signal, except between a grant and the end of its call
	heedSignals func()          // has a signal end ctx, even one that has come already
	keepCtx     func() bool     // undoes that, and reports false if a signal came first

	patience patience
	outage   outageLog
	admitted atomic.Bool // the server has taken a request for the lock
	queuedAt time.Time   // when the first call that waited began; zero before that
}

// contend connects. The caller closes the contender.
func (a *acquiring) contend(cmd *cobra.Command, names []string, opts ...holdfast.ClientOption) (*contender, error) {
	signalled := catchSignals(cmd)
	ctx, cancel := context.WithCancel(context.WithoutCancel(signalled))
	c := &contender{acquiring: a, names: names, ctx: ctx, keepCtx: context.AfterFunc(signalled, cancel)}
	c.heedSignals = func() {
		c.keepCtx()
		c.keepCtx = context.AfterFunc(signalled, cancel)
	}
	c.line.awaited.Store(&names[0])
	c.notice = &windowNotice{notef: c.notef}
	c.patience = patience{
		began:   time.Now(),
		limited: a.nonblock || cmd.Flags().Changed("wait") || cmd.Flags().Changed("timeout"),
	}
	if !a.nonblock {
		c.patience.limit = time.Duration(a.wait)
	}

	if a.maxWaiters > 0 {
		opts = append(opts, holdfast.WithMaxWaiters(a.maxWaiters))
	}
	opts = a.options(append(opts, holdfast.WithObserver(c.observe))...)
	reading, stopReading := c.patience.bound(c.ctx, maxOverrun)
	defer stopReading()
	var err error
	if c.backend, err = a.prepare(reading, names[0], opts...); err != nil {
		return nil, err
	}
	if err := c.rideOut(func() error { return c.backend.Probe(c.ctx) }); err != nil {
		return nil, err
	}
	c.locks, err = c.backend.NewLocks(opts...)
	return c, err
}

// close keeps a silent server, which the lock client would wait for once more, from drawing out a limited wait.
func (c *contender) close() {
	ctx, cancel := c.patience.bound(context.Background(), maxOverrun)
	defer cancel()
	if ctx.Err() != nil { // the time has gone on the work
		ctx = context.Background()
	}
	_, _ = retry.Interruptibly(ctx, func() (struct{}, error) { return struct{}{}, c.locks.Close() })
}

// take calls try once, and if need be again to wait. A call that waits rides out a server that cannot grant locks,
// and at the start the user should hear of that at once. try may be called again after any error, so it must return
// nil once it has started work.
func (c *contender) take(try func(...holdfast.Option) error) error {
	acquire := func(wait ...holdfast.Option) error {
		err := try(slices.Concat(c.mode(), c.place(), wait)...)
		if err != nil {
			c.heedSignals() // the lock may have been granted, and lost before the work began
		}
		return err
	}
	err := c.outlastWindows(func() error {
		err := acquire(holdfast.WithWait(0))
		if !c.announceWait(err) {
			return c.blameHolder(err)
		}
		defer c.line.Close()
		return c.rideOut(func() error {
			c.line.start(c.ctx, c.locks, c.limit, c.poolText())
			if c.patience.limited {
				return acquire(holdfast.WithWait(c.patience.left()))
			}
			return acquire()
		})
	})
	switch {
	case !errors.Is(err, holdfast.ErrLocked) || c.ctx.Err() != nil:
		return err
	case c.conflictCode == 0 && c.quietAtZero && !c.verbose:
		return exitWith(0, nil, "")
	}
	return exitWith(c.conflictCode, c.explain(err), "")
}

// outlastWindows repeats a wait that -n or -w has ended in the default recovery window. Those flags are about other
// holders, and the first caller after a failover may open a window, however long ago that was.
func (c *contender) outlastWindows(wait func() error) error {
	const (
		gap = 250 * time.Millisecond
		// Runs from cron must not pile up behind a server that is flushed again and again.
		longest = 3 * store.DefaultRecovery
	)
	err := wait()
	for began := time.Now(); windowLeft(err) > 0 && !c.recovery.given && time.Since(began) < longest; err = wait() {
		left := windowLeft(err)
		c.notice.say(left)
		if err := retry.Sleep(c.ctx, min(left, gap)); err != nil {
			return err
		}
		c.patience.beginAgain(left - min(left, gap))
	}
	return err
}

// blameHolder keeps -n from waiting for a holder: in a window the server refuses alike whether or not it has one.
func (c *contender) blameHolder(refusal error) error {
	if windowLeft(refusal) == 0 || c.recovery.given {
		return refusal
	}
	ctx, cancel := context.WithTimeout(c.ctx, statusPatience)
	defer cancel()
	var locked *holdfast.LockedError
	for _, name := range c.names {
		status, err := c.locks.Status(ctx, name)
		if err != nil || len(status.Holders) == 0 {
			return refusal
		}
		holder := status.Holders[0]
		if mayShare := c.mode() != nil && holder.Mode != holdfast.ModeExclusive; mayShare {
			return refusal
		}
		locked = &holdfast.LockedError{Name: name, Owner: holder.Owner, Remaining: holder.Remaining}
	}
	return locked
}

// place says where a call stands in the queue. A call that follows one that waited is no newcomer: a full queue does
// not turn it away, and it goes ahead of those who have come since.
func (c *contender) place() []holdfast.Option {
	if c.queuedAt.IsZero() || c.Quorum { // a quorum has no queue
		return c.priority()
	}
	headStart := min(time.Duration(c.headStart)+time.Since(c.queuedAt), store.MaxSpan)
	return []holdfast.Option{holdfast.WithHeadStart(headStart), holdfast.WithMaxWaiters(math.MaxInt32)}
}

// announceWait reports whether the outcome of the first try calls for a wait, and says so.
func (c *contender) announceWait(err error) bool {
	refused := errors.Is(err, holdfast.ErrLocked) || errors.Is(err, holdfast.ErrRecovering)
	switch {
	case c.ctx.Err() != nil, c.patience.limited && c.patience.left() == 0, errors.Is(err, holdfast.ErrQueueFull):
		return false
	case refused:
		c.admitted.Store(true)
		if c.verbose && windowLeft(err) == 0 {
			c.notef("%v; waiting", c.explain(err))
		}
		return true
	case c.mayPass(err) && c.patience.outlasts(err):
		c.noteOutage(err)
		return true
	}
	return false
}

// rideOut calls attempt again after an error that may pass, for as long as the user is willing to wait.
func (c *contender) rideOut(attempt func() error) error {
	return c.patience.persist(c.ctx, attempt, c.mayPass, c.noteOutage)
}

// mayPass also covers a wait for several names that an outage has cost those that it had.
func (c *contender) mayPass(err error) bool {
	lostMeanwhile := errors.Is(err, holdfast.ErrLost) && !errors.Is(err, holdfast.ErrRevoked)
	return lostMeanwhile || c.backend.MayPass(err, c.admitted.Load())
}

func (c *contender) noteOutage(err error) {
	if left := windowLeft(err); left > 0 {
		c.notice.say(left)
		return
	}
	c.line.Erase()
	c.outage.note(err)
}

// granted ends the wait, and returns an error if a signal has come first. From then on signals are the command's
// business, and do not end the work's context: after HUP it may still succeed.
func (c *contender) granted() error {
	c.line.Close()
	if !c.keepCtx() {
		return context.Canceled
	}
	return nil
}

func (c *contender) observe(event holdfast.Event) {
	if event.Kind == holdfast.EventWaiting {
		c.admitted.Store(true)
		if c.queuedAt.IsZero() {
			c.queuedAt = time.Now().Add(-event.Elapsed)
		}
		c.patience.rejectedSince = time.Time{}
		c.outage.passed()
		c.line.awaited.Store(&event.Name)
		awaited := []string{event.Name}
		if len(c.names) > 1 {
			awaited = c.names
		}
		go warnOfWaitForCaller(c.ctx, c.locks, awaited, c.notef)
		c.warnOfWaitForData(event.Err)
	}
	// To an observer, resuming looks like a grant and detaching like a release.
	resumed := event.Kind == holdfast.EventGranted && c.token != ""
	detached := event.Kind == holdfast.EventReleased && c.leavesHeld
	if c.verbose && !resumed && !detached {
		narrate(event, c.notef)
	}
}

// longestForeignLock is more than other clients take a lock for. A key that lasts longer is more likely data.
const longestForeignLock = time.Hour

// warnOfWaitForData speaks even where nobody watches, since such a wait may never end.
func (c *contender) warnOfWaitForData(refusal error) {
	locked, ok := errors.AsType[*holdfast.LockedError](refusal)
	if ok && locked.Owner == "" && (locked.Remaining < 0 || locked.Remaining > longestForeignLock) {
		c.notef("warning: waiting for the key %q, which may be somebody's data: %s; --prefix keeps locks apart from data", c.LockKey(locked.Name), display.ReasonText(locked))
	}
}

func (c *contender) notef(format string, args ...any) {
	c.line.Erase()
	display.Notef(format, args...)
}

// poolText follows what is said of one of the names that --or gives a choice of.
func (c *contender) poolText() string {
	if len(c.names) == 1 {
		return ""
	}
	return fmt.Sprintf("; none of the %d names is free", len(c.names))
}

// statusPatience bounds a look at the holders that only serves a message.
const statusPatience = time.Second

// explain improves on a refusal, which names one holder even of a lock that has several, and not since when.
func (c *contender) explain(refusal error) error {
	var locked *holdfast.LockedError
	if !errors.As(refusal, &locked) || errors.Is(refusal, holdfast.ErrQueueFull) {
		return refusal
	}
	ctx, cancel := context.WithTimeout(c.ctx, statusPatience)
	defer cancel()
	status, err := c.locks.Status(ctx, locked.Name)
	var held error = locked
	switch holders := status.Holders; {
	case err != nil, len(holders) == 0, holders[0].Foreign, holders[0].Cooling:
	case len(holders) > 1, holders[0].Mode == holdfast.ModeSemaphore:
		held = fmt.Errorf("%q is held by %s", locked.Name, display.OccupancyText(holders, c.limit))
	default:
		held = fmt.Errorf("%q is held by %s", locked.Name, display.TenureText(holders[0]))
	}
	return fmt.Errorf("%w%s", held, c.poolText())
}

// warnOfWaitForCaller says so if the locks that are awaited are all held by runs that this process descends from.
// The wait goes on, since such a run need not be waiting for this process.
func warnOfWaitForCaller(ctx context.Context, locks *holdfast.Client, awaited []string, notef func(string, ...any)) {
	fences := strings.Fields(os.Getenv(fencesVariable) + " " + os.Getenv(fenceVariable))
	if len(fences) == 0 {
		return
	}
	isCaller := func(h holdfast.Holder) bool {
		return !h.Cooling && slices.Contains(fences, strconv.FormatInt(h.Fence, 10))
	}
	for _, name := range awaited {
		status, err := locks.Status(ctx, name)
		if err != nil || !slices.ContainsFunc(status.Holders, isCaller) {
			return
		}
	}
	notef("warning: this waits for its own caller, which holds %q: to work under the caller's lock, give its HOLDFAST_TOKEN to 'holdfast run --token'", awaited[0])
}

// waitLine shows a person what they are waiting for, and how long they have.
type waitLine struct {
	shown   atomic.Pointer[display.StatusLine] // nil between waits
	awaited atomic.Pointer[string]             // the name, which moves on under --and
}

func (l *waitLine) Erase() {
	if line := l.shown.Load(); line != nil {
		line.Erase()
	}
}

func (l *waitLine) Close() {
	if line := l.shown.Swap(nil); line != nil {
		line.Close()
	}
}

// start redraws the line every second until it is closed. It does nothing if that is going on already.
func (l *waitLine) start(ctx context.Context, locks *holdfast.Client, limit int, suffix string) {
	line := new(display.StatusLine)
	if !l.shown.CompareAndSwap(nil, line) {
		return
	}
	began := time.Now()
	go func() {
		var reason string
		for second := time.Tick(time.Second); !line.Closed(); <-second {
			if !display.Watched() {
				continue
			}
			name := *l.awaited.Load()
			switch status, _ := locks.Status(ctx, name); {
			case status.Recovering > 0:
				reason = ": " + display.RecoveringText(status.Recovering)
			case len(status.Holders) > 0:
				reason = ", held by " + display.OccupancyText(status.Holders, limit) + suffix
			}
			line.Showf("waiting %v for %q%s", time.Since(began).Truncate(time.Second), name, reason)
		}
	}()
}
