package holdfast

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/waiting"
)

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
	admitted    bool // the server has taken one of the requests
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
	if a.holdsItself, err = a.client.holdsItself(a.ctx, a.name, key, a.settings); err != nil {
		return nil, a.giveUp(err)
	}
	outcome := a.client.room.Wait(a.ctx, a.plan(key), a.began)
	return a.conclude(key, &outcome)
}

// begin fails if there is no use in asking.
func (a *acquisition) begin() error {
	if a.began = time.Now(); a.settings.reentrant {
		return errReentrantElsewhere
	}
	if a.client.isClosed() {
		return a.giveUp(ErrClosed)
	}
	if err := a.ctx.Err(); err != nil {
		return a.giveUp(newError(fmt.Sprintf("cannot acquire %q: %v", a.name, err), err))
	}
	return nil
}

func (a *acquisition) plan(key string) waiting.Plan {
	plan := a.settings.plan(key)
	if a.client.observers != nil {
		plan.OnWait = a.announceWait // on a copy, so that an acquisition that nobody observes stays off the heap
	}
	return plan
}

func (a acquisition) announceWait(refusal *store.Refusal) {
	a.contended = !refusal.Recovering
	a.emit(a.ctx, Event{Kind: EventWaiting, Err: a.refused(refusal, 0)})
}

func (a *acquisition) conclude(key string, outcome *waiting.Outcome) (*Lease, error) {
	a.contended, a.admitted = outcome.Contended, outcome.Refused || outcome.Claim != nil
	if outcome.Claim == nil {
		return nil, a.giveUp(a.explain(outcome))
	}
	lease := a.client.newLease(a.ctx, a.name, key, a.settings, outcome)
	if !a.grant(lease) {
		a.client.room.Undo(lease.claim)
		return nil, ErrClosed
	}
	return lease, nil
}

// grant reports false, and ends the lease, if the client has been closed.
func (a *acquisition) grant(lease *Lease) bool {
	if a.client.observers != nil { // emit checks too, but by then the lease's context would have been made
		a.emit(lease.Context(), Event{Kind: EventGranted, Fence: lease.Fence(), Expiry: lease.Expiry()})
	}
	return lease.start()
}

// explain gives the last thing that was heard, also when a context ended the wait.
func (a *acquisition) explain(outcome *waiting.Outcome) error {
	var heard error
	if outcome.Refusal != nil {
		heard = a.refused(outcome.Refusal, time.Since(outcome.RefusedAt))
	} else if outcome.Fault != nil {
		heard = failed("acquire", a.name, outcome.Fault)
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
	return &LockedError{Name: a.name, Owner: refusal.Owner, Remaining: refusal.Remaining, own: a.holdsItself}
}

func (a *acquisition) giveUp(err error) error {
	event := Event{Kind: EventGaveUp}
	if !errors.Is(err, errAlreadyDone) {
		event.Err = err
	}
	a.emit(a.ctx, event)
	return err
}

func (a *acquisition) emit(ctx context.Context, event Event) {
	if a.client.observers != nil {
		event.Context, event.Name, event.Mode = context.WithoutCancel(ctx), a.name, a.settings.mode()
		event.Elapsed, event.Contended = time.Since(a.began), a.contended
		a.client.emit(event)
	}
}
