package holdfast

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// errAlreadyDone ends the acquisition of a run-once job that needs no run.
var errAlreadyDone = errors.New("holdfast: the job has already run")

// An acquisition is one call's way to a lease. It repeats one idempotent request, and listens to the latest
// only: that request takes a place in the queue, keeps it, recovers a lost notice and confirms a grant.
// Only the caller's goroutine touches it.
type acquisition struct {
	client   *Client
	ctx      context.Context
	name     string
	settings *settings
	request  protocol.Request
	*mailbox
	// stragglers counts the requests that were given up on and may still reach the server. It is nil if there were none.
	stragglers *atomic.Int32

	began, sent         time.Time
	silentSince         time.Time // when the first request since the last usable answer was sent
	due                 time.Time // of the next request, even if the one in flight is still unanswered then
	inFlight            bool
	askAgain            bool // a notice came while the request was in flight
	needsUndo           bool // the server may hold something under the request's id
	contended           bool
	failures, headPolls int
	refusal             *LockedError // from the latest reply, unless that was a fault
	fault               error
}

func (c *Client) acquire(ctx context.Context, name string, s *settings) (*Lease, error) {
	a, err := c.newAcquisition(ctx, name, s)
	if err != nil {
		return nil, err
	}
	return a.run()
}

func (c *Client) newAcquisition(ctx context.Context, name string, s *settings) (acquisition, error) {
	key, err := c.keyFor(name)
	if err != nil {
		return acquisition{}, err
	}
	now := time.Now()
	return acquisition{
		client: c, ctx: ctx, name: name, settings: s, began: now, silentSince: now,
		mailbox: c.takeMailbox(),
		request: protocol.Request{
			Key: key, Terms: protocol.Terms{TTL: s.ttl, MinHold: s.minHold, Owner: s.owner},
			Mode: string(s.mode()), Permits: s.permits, Limit: s.limit,
			Replicas: s.replicas, Queue: s.wait > 0, Window: s.window,
		},
	}, nil
}

func (a *acquisition) run() (*Lease, error) {
	a.client.tasks.Begin()
	defer a.client.tasks.End()

	a.takeNewID()
	lease, err := a.wait()
	a.client.store.Unlisten(a.request.ID)
	if err != nil {
		a.withdraw()
		event := Event{Kind: EventGaveUp}
		if !errors.Is(err, errAlreadyDone) {
			event.Err = err
		}
		a.emit(a.ctx, event)
		return nil, err
	}
	if !a.inFlight {
		a.client.reuseMailbox(a.mailbox)
	}
	if a.client.observers != nil { // emit checks too, but by then the lease's context would have been made
		a.emit(lease.Context(), Event{Kind: EventGranted, Fence: lease.Fence(), Expiry: lease.expiry})
	}
	if !lease.start() {
		a.undo()
		return nil, ErrClosed
	}
	return lease, nil
}

func (a *acquisition) wait() (lease *Lease, err error) {
	if a.client.isClosed() {
		return nil, ErrClosed
	}
	if err := a.ctx.Err(); err != nil {
		return nil, newError(fmt.Sprintf("cannot acquire %q: %v", a.name, err), err)
	}
	a.send(a.began)
	select {
	case r := <-a.replies:
		if lease, err = a.onReply(r.answer, r.err); lease != nil || err != nil {
			return lease, err
		}
	case <-a.ctx.Done():
	case <-a.client.pulse.Next():
	}

	timer := time.NewTimer(time.Until(a.nextWake()))
	defer timer.Stop()
	for {
		select {
		case r := <-a.replies:
			lease, err = a.onReply(r.answer, r.err)
		case notice := <-a.notices:
			lease = a.onNotice(notice)
		case <-timer.C:
			err = a.onTimer()
		case <-a.ctx.Done():
			err = a.interrupted()
		case <-a.client.closed:
			err = ErrClosed
		}
		if lease != nil || err != nil {
			return lease, err
		}
		if now := time.Now(); !now.Before(a.due) {
			a.send(now)
		}
		timer.Reset(time.Until(a.nextWake()))
	}
}

func (a *acquisition) send(now time.Time) {
	if a.inFlight {
		a.abandonRequest()
	} else if a.refusal != nil {
		a.silentSince = now
	}
	a.request.Number++
	a.sent, a.inFlight, a.askAgain, a.due = now, true, false, now.Add(a.patience(now))
	a.client.store.Acquire(a.request, a.deliver)
}

// takeNewID starts afresh. An id that has been undone is never used again, so a late undo frees nothing.
func (a *acquisition) takeNewID() {
	if a.request.ID != "" {
		a.client.store.Unlisten(a.request.ID)
	}
	a.request.ID, a.needsUndo = rand.Text(), false
	if a.request.Queue {
		a.client.store.Listen(a.request.ID, a.notices)
	}
}

func (a *acquisition) onReply(answer protocol.Answer, err error) (*Lease, error) {
	a.inFlight, a.due = false, time.Time{}
	switch {
	case answer.Spent:
		a.takeNewID()
	case transport.Abandoned(err):
		a.addStraggler()
	case err != nil && !transport.Unreached(err), answer.Verdict == protocol.Granted, answer.Verdict == protocol.Locked && a.request.Queue:
		a.needsUndo = true
	}

	switch {
	case err != nil:
		return nil, a.onFault(err)
	case answer.Verdict == protocol.Locked:
		return nil, a.onRefusal(answer)
	case answer.Verdict == protocol.Done:
		return nil, errAlreadyDone
	case answer.Verdict == protocol.RevokedUnseen:
		a.undo()
		a.takeNewID()
		return nil, a.onFault(errors.New("the grant was revoked on its way"))
	}
	now := time.Now()
	if err := checkFresh(a.sent, now, a.settings.ttl, a.settings.grace); err != nil {
		return nil, a.onFault(err)
	}
	return a.lease(answer.Fence, now), nil
}

// onNotice takes a hand-off as it is only if it is as good as a reply to the latest request. The notice may
// have been on its way for any length of time, so its validity counts from when that request was sent.
func (a *acquisition) onNotice(notice string) *Lease {
	s, now := a.settings, time.Now()
	needsConfirming := !s.autoRenew || s.ttl > protocol.MaxPlace || s.replicas > 0 || s.window > 0
	number, fence, isHandOff := protocol.ParseHandOff(notice)
	if isHandOff && number == a.request.Number && !needsConfirming && checkFresh(a.sent, now, s.ttl, s.grace) == nil {
		return a.lease(fence, now)
	}
	if a.askAgain = true; !a.inFlight {
		a.due = time.Time{}
	}
	return nil
}

func (a *acquisition) lease(fence int64, now time.Time) *Lease {
	token := protocol.Token{ID: a.request.ID, Fence: fence, Share: a.settings.mode() != ModeExclusive, Terms: a.request.Terms}
	lease := a.client.newLease(a.ctx, a.name, a.request.Key, token, a.settings, a.sent, now)
	lease.stragglers = a.stragglers
	return lease
}

func (a *acquisition) onRefusal(answer protocol.Answer) error {
	now := time.Now()
	a.failures, a.fault = 0, nil
	a.refusal = &LockedError{Name: a.name, Owner: answer.Owner, Remaining: answer.Remaining}
	first := !a.contended
	a.contended = true
	if now.Sub(a.began) >= a.settings.wait {
		return a.refusal
	}
	if first {
		a.request.LastSuccess = answer.LastSuccess
		a.emit(a.ctx, Event{Kind: EventWaiting, Err: a.refusal})
	}
	if !a.askAgain {
		a.due = a.nextRequest(answer, now)
	}
	return nil
}

func (a *acquisition) onFault(err error) error {
	a.failures++
	a.refusal, a.fault = nil, err
	if (transport.Policy{Persist: a.request.Queue}).GivesUp(a.failures, err) {
		return failed("acquire", a.name, err)
	}
	a.due = time.Now().Add(transport.Backoff(a.failures))
	return nil
}

func (a *acquisition) onTimer() error {
	now := time.Now()
	switch {
	case now.Before(a.deadline()):
		return nil
	case a.refusal != nil && now.Sub(a.began) >= a.settings.wait:
		return a.refusal
	case a.fault != nil:
		return failed("acquire", a.name, a.fault)
	}
	return failed("acquire", a.name, fmt.Errorf("no answer within %s", rounded(now.Sub(a.silentSince))))
}

// interrupted is the error for a context that ended. It also tells the last thing that was heard.
func (a *acquisition) interrupted() error {
	switch err := a.ctx.Err(); {
	case a.refusal != nil:
		return fmt.Errorf("%w: %w", a.refusal, err)
	case a.fault != nil:
		return fmt.Errorf("%w: %w", failed("acquire", a.name, a.fault), err)
	default:
		return failed("acquire", a.name, err)
	}
}

func (a *acquisition) emit(ctx context.Context, event Event) {
	if a.client.observers != nil {
		event.Context, event.Name, event.Mode = context.WithoutCancel(ctx), a.name, a.settings.mode()
		event.Elapsed, event.Contended = time.Since(a.began), a.contended
		a.client.emit(event)
	}
}
