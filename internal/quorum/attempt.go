package quorum

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/tasks"
)

// An attempt asks every server for the lock, and then stores the greatest of their fences on a majority that
// still has this grant. Any later majority shares a server with that one, and so sees a greater fence.
type attempt struct {
	*claim
	parts    parts
	token    store.Token
	number   int
	listener store.Listener
}

// Ask undoes the latest attempt, and makes another.
func (c *claim) Ask(number int, listener store.Listener) {
	a := &attempt{claim: c, token: store.Token{ID: protocol.NewID(), Terms: c.request.Terms}, number: number, listener: listener}
	for _, server := range c.quorum.servers {
		a.parts = append(a.parts, server.OpenAs(a.token.ID, c.request))
	}
	c.mu.Lock()
	earlier := c.latest
	c.latest = a.parts
	c.mu.Unlock()
	for _, part := range earlier {
		c.undo(part, func() {})
	}

	isGrant := func(answer store.Answer) bool { return answer.Verdict == store.Granted }
	p := (&poll[store.Answer]{isYes: isGrant, then: a.decide}).begin(c.quorum)
	for server, part := range a.parts {
		part.Ask(1, ballot{p, server})
	}
}

// A ballot casts one server's answer.
type ballot struct {
	poll   *poll[store.Answer]
	server int
}

func (b ballot) Hear(answer store.Answer) { b.poll.cast(b.server, answer, answer.Fault) }

func (a *attempt) decide(t *tally[store.Answer]) (afterwards func(vote[store.Answer])) {
	switch {
	case t.carried():
		return a.storeFence(t)
	case t.quorate() || t.defeated():
		a.fail(t.yes, a.refusal(t))
	default:
		a.fail(t.yes, store.Answer{Fault: t.fault()})
	}
	return nil
}

func (a *attempt) storeFence(grants *tally[store.Answer]) (adopt func(vote[store.Answer])) {
	for _, v := range grants.yes {
		a.token.Fence = max(a.token.Fence, v.value.Fence)
	}
	p := (&poll[store.Standing]{isYes: isHeld, then: func(t *tally[store.Standing]) func(vote[store.Standing]) {
		switch {
		case t.carried():
			a.listener.Hear(store.Answer{Verdict: store.Granted, Number: a.number, ID: a.token.ID, Fence: a.token.Fence})
		case t.defeated():
			a.fail(grants.yes, store.Answer{Fault: &store.Fault{Err: errors.New("the grant was gone before its fence was stored")}})
		default:
			a.fail(grants.yes, store.Answer{Fault: t.fault()})
		}
		return nil
	}}).begin(a.quorum)
	return func(v vote[store.Answer]) {
		if v.value.Verdict != store.Granted {
			p.count(v.server, store.Gone, nil)
			return
		}
		a.parts[v.server].Adopt(a.token, 0, func(standing store.Standing, fault *store.Fault) { p.cast(v.server, standing, fault) })
	}
}

// refusal names a holder if any server does, and otherwise the first of the recovering servers to open.
func (a *attempt) refusal(t *tally[store.Answer]) store.Answer {
	var chosen *store.Refusal
	for _, v := range t.no {
		theirs := v.value.Refusal
		if theirs != nil && (chosen == nil || chosen.Recovering && (!theirs.Recovering || theirs.Remaining < chosen.Remaining)) {
			chosen = theirs
		}
	}
	refusal := *cmp.Or(chosen, &store.Refusal{})
	if refusal.Recovering {
		refusal.Pause = retry.Jitter(recoveryPollGap)
	} else if len(t.yes) > 0 {
		refusal.Pause = pauseAfterSplit(a.number, time.Since(t.began))
	}
	return store.Answer{Verdict: store.Locked, Refusal: &refusal}
}

// recoveryPollGap is short of the window, since a server that is down may be back sooner.
const recoveryPollGap = 500 * time.Millisecond

// pauseAfterSplit thins out the contenders. While each server is taken again as soon as an attempt is undone, none
// gets a majority, so the pause is in units of how long an attempt takes.
func pauseAfterSplit(attempts int, took time.Duration) time.Duration {
	const maxPause = 2 * time.Second
	return 1 + rand.N(min(took<<min(1+attempts, 7), maxPause)+1)
}

// fail undoes the attempt. The answer waits for the servers that have granted, so that the next attempt does not
// run into this one.
func (a *attempt) fail(granted []vote[store.Answer], answer store.Answer) {
	a.mu.Lock()
	if slices.Equal(a.latest, a.parts) {
		a.latest = nil
	}
	a.mu.Unlock()
	var undoing tasks.Group
	for server, part := range a.parts {
		then := func() {}
		if slices.ContainsFunc(granted, func(v vote[store.Answer]) bool { return v.server == server }) {
			undoing.Begin()
			then = undoing.End
		}
		a.undo(part, then)
	}
	go func() {
		undoing.Wait(splitPatience)
		answer.Number = a.number
		a.listener.Hear(answer)
	}()
}

func (c *claim) undo(part *protocol.Claim, then func()) {
	c.quorum.tasks.Go(func() {
		defer then()
		_, _ = part.End(store.Ending{})
	})
}
