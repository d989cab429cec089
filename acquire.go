package holdfast

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-go/holdfast/internal/dryrun"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/validity"
	"github.com/holdfast-go/holdfast/internal/waiting"
)

// Do waits for the lock, runs fn and releases the lock. fn's context ends when ctx does, the lock is lost or the
// client shuts down; the lock is kept until fn returns or panics. fn is never called once the lease has ended.
//
// Do returns fn's error, joined with [ErrLost] or [ErrClosed] if the lease ended while fn ran. A release that
// cannot reach the server is not an error, since the work is done and the lock expires by itself. An
// [ErrLocked] or [ErrUnavailable] may be fn's own, about another lock: [LockedError] has the name.
func (c *Client) Do(ctx context.Context, name string, fn func(context.Context, *Lease) error, opts ...Option) error {
	if fn == nil {
		return errNilFunc
	}
	s, err := c.settingsFor(opts)
	if err != nil {
		return err
	}
	if s.reentrant {
		if lease := c.covering(ctx, name, s); lease != nil {
			return c.runNested(ctx, lease, fn)
		}
		s.reentrant = false
	}
	lease, err := c.acquire(ctx, name, s)
	if err != nil {
		return err
	}
	return joinErrors(c.run(ctx, lease, fn))
}

// Acquire waits for the lock, in arrival order, until ctx ends or the limit of [WithWait] passes. A nil error
// means that the lock is held now; the caller must release it, since it is renewed until then. After an error
// nothing is held.
//
// It rides out passing faults until it has had no answer for 20 s, and fails at once with [ErrRejected] on a
// lasting one. It returns within its wait plus 5 s.
//
// If ctx carries a lease on the same lock, the call goes ahead of those who wait, since they wait for that lease. A
// lease that was itself granted out of turn gives no such right. If the caller's own leases leave no room, and ctx
// is the very context of one, or that with values, the error is [ErrDeadlock].
func (c *Client) Acquire(ctx context.Context, name string, opts ...Option) (*Lease, error) {
	s, err := c.settingsFor(opts)
	if err != nil {
		return nil, err
	}
	return c.acquire(ctx, name, s)
}

// TryAcquire takes the lock if it is free and nobody reachable waits for it, and otherwise returns [ErrLocked]. It
// takes at most 5 s, even if the server is silent.
func (c *Client) TryAcquire(ctx context.Context, name string, opts ...Option) (*Lease, error) {
	s, err := c.settingsFor(opts)
	if err != nil {
		return nil, err
	}
	once := *s
	once.wait = 0
	return c.acquire(ctx, name, &once)
}

func (c *Client) acquire(ctx context.Context, name string, s *settings) (*Lease, error) {
	a := acquisition{client: c, ctx: ctx, name: name, settings: s}
	return a.run()
}

// errAlreadyDone ends the acquisition of a run-once job that needs no run.
var errAlreadyDone = errors.New("holdfast: the job has already run")

// An acquisition is one call for a lock. Package waiting does the asking; this turns the outcome into a lease or
// an error, and tells the observers.
type acquisition struct {
	client      *Client
	ctx         context.Context
	name        string
	settings    *settings
	began       time.Time
	contended   bool
	holdsItself bool
	eventID     uint64 // zero until the first event
	isPrompt    bool   // nothing has come between the grant and its lease
	admitted    bool   // the server has taken one of the requests
}

func (a *acquisition) run() (*Lease, error) {
	key, err := a.client.keyFor(a.name)
	if err != nil {
		return nil, err
	}
	a.client.work.Begin() // until the grant is a lease, or is being undone
	defer a.client.work.End()
	if err := a.begin(); err != nil {
		return nil, err
	}
	a.holdsItself, err = a.client.holdsItself(a.ctx, a.name, a.settings)
	if err != nil {
		return nil, a.giveUp(err)
	}
	plan := a.settings.plan(key)
	plan.Request.Nested = a.holdsItself && a.client.isNested(a.ctx, a.name)
	if plan.Request.Nested && a.settings.shared {
		plan.Outer = a.client.outerShare(a.ctx, a.name)
	}
	outcome := a.client.room.Wait(a.ctx, plan, a.began, a.announceWait)
	a.isPrompt = true
	return a.conclude(key, &outcome)
}

// begin fails if there is no use in asking.
func (a *acquisition) begin() error {
	a.began = time.Now()
	if a.settings.reentrant {
		return errReentrantElsewhere
	}
	if a.client.isClosed() {
		return a.giveUp(ErrClosed)
	}
	if err := a.ctx.Err(); err != nil {
		terms := dryrun.Terms{Owner: a.settings.owner, Exclusive: a.settings.mode() == ModeExclusive, Wait: a.settings.wait}
		if dryrun.Report(a.ctx, terms) {
			return err
		}
		return a.giveUp(newError(fmt.Sprintf("cannot acquire %q: %v", a.name, err), err))
	}
	return nil
}

func (a *acquisition) announceWait(refusal *store.Refusal) {
	a.contended = !refusal.Recovering
	a.client.observers.emit(func() Event { return a.event(EventWaiting, a.refused(refusal, 0)) })
}

func (a *acquisition) conclude(key string, outcome *waiting.Outcome) (*Lease, error) {
	a.contended = outcome.Contended
	a.admitted = outcome.Refused || outcome.Claim != nil
	if outcome.Claim == nil {
		return nil, a.giveUp(a.explain(outcome))
	}
	lease := a.newLease(key, outcome)
	granted := false
	defer func() { // an observer may panic
		if !granted && lease.abandon() {
			a.client.room.Undo(lease.claim)
		}
	}()
	if err := a.grant(lease); err != nil {
		return nil, err
	}
	granted = true
	return lease, nil
}

// newLease returns the lease of a grant. grant must follow.
func (a *acquisition) newLease(key string, outcome *waiting.Outcome) *Lease {
	l := &Lease{
		owner: a.client, config: &a.client.config, settings: a.settings, parent: a.ctx, name: a.name, key: key,
		claim: outcome.Claim, token: outcome.Token, granted: outcome.Ended, outOfTurn: outcome.OutOfTurn, limit: outcome.Limit,
		clock: validity.Start(outcome.Sent, a.settings.ttl, a.settings.grace),
	}
	l.alone[0] = l
	l.followers = l.firstFollower[:0]
	return l
}

// grant tells the observers of a lease, and starts it. It fails if the client has been closed, or if they took so
// long that the lease has run out.
func (a *acquisition) grant(lease *Lease) error {
	a.client.observers.emit(func() Event {
		event := a.event(EventGranted, nil)
		lease.eventID = event.ID
		event.Context, event.Fence, event.Expiry = lease.Context(), lease.Fence(), lease.Expiry()
		return event
	})
	now := lease.granted
	if len(a.client.observers) > 0 || !a.isPrompt {
		now = time.Now()
	}
	if a.client.isClosed() || !lease.start(now) {
		lease.lose(ErrClosed)
		return ErrClosed
	}
	if err := lease.errAt(now); errors.Is(err, ErrLost) {
		return err
	}
	return nil
}

// explain gives the last thing that was heard, also when a context ended the wait.
func (a *acquisition) explain(outcome *waiting.Outcome) error {
	var heard error
	if outcome.Refusal != nil {
		heard = a.refused(outcome.Refusal, time.Since(outcome.RefusedAt))
	} else if outcome.Fault != nil {
		fault := *outcome.Fault
		fault.Admitted = outcome.Refused
		heard = failed("acquire", a.name, &fault)
	}
	switch err := a.ctx.Err(); {
	case outcome.Done:
		return errAlreadyDone
	case !outcome.Interrupted:
		return heard
	case err == nil:
		return ErrClosed
	case heard == nil:
		return failed("acquire", a.name, &store.Fault{Err: err})
	default:
		return fmt.Errorf("%w: %w", heard, err)
	}
}

func (a *acquisition) refused(refusal *store.Refusal, age time.Duration) error {
	if refusal.Recovering {
		return recovering("acquire", a.name, max(refusal.Remaining-age, time.Millisecond))
	}
	locked := &LockedError{Name: a.name, Owner: refusal.Owner, Remaining: refusal.Remaining, own: a.holdsItself}
	if refusal.Holders >= 0 {
		locked.shares = shareCount{true, refusal.Holders, refusal.Waiters}
	}
	if refusal.Full {
		return newError(fmt.Sprintf("the queue for %q is full (waiting ahead: %d)", a.name, refusal.Position), ErrQueueFull, locked)
	}
	return locked
}

func (a *acquisition) giveUp(err error) error {
	a.client.observers.emit(func() Event {
		if errors.Is(err, errAlreadyDone) {
			return a.event(EventGaveUp, nil)
		}
		return a.event(EventGaveUp, err)
	})
	return err
}

func (a *acquisition) event(kind EventKind, err error) Event {
	if a.eventID == 0 {
		a.eventID = lastEventID.Add(1)
	}
	return Event{
		Kind: kind, ID: a.eventID, Context: a.ctx, Name: a.name, Mode: a.settings.mode(),
		Elapsed: time.Since(a.began), Contended: a.contended, Err: err,
	}
}
