package protocol

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// A lock's first acquire and its release leave before there is a [Claim], which most grants then never need. Only
// "done, soon and at the first try" is final here. In any other case a claim is built with the same id, and its own
// request takes the first one over, whether that is queued, in flight or finished. So resending and bars stay in one place.

// Try is part of [store.Store].
func (s *Server) Try(request store.Request) (store.Claim, store.Answer) {
	if !isPlain(&request) || s.contended.has(request.Key) {
		return s.Open(request), store.Answer{}
	}
	take := step{key: request.Key, places: SideKey(request.Key, "places"), id: NewID(), terms: s.textOf(request.Terms), onlyTries: !request.Queue}
	call, isFinal := s.sendFirst(take, request.Caller, request.Deadline, request.Caller.Done())
	switch answer := call.answer(isFinal); {
	case answer.Verdict == store.Granted:
		s.noteMarker(call.result, take.key)
		grant := &plainGrant{server: s, key: take.key, places: take.places, id: take.id, terms: take.terms, granted: call.result.Ended}
		s.recycle(call)
		return grant, answer
	case answer.Verdict == store.Locked && request.EndsIfRefused:
		s.recycle(call)
		return nil, answer
	}
	claim := s.OpenAs(take.id, request)
	claim.first = call
	return claim, store.Answer{}
}

// A firstCall is a step that belongs to no claim yet.
type firstCall struct {
	server   *Server
	usual    step
	caller   context.Context
	deadline time.Time
	ring     chan struct{}

	mu       sync.Mutex
	departed time.Time
	finished bool
	result   transport.Result
	heir     transport.Call // the claim's request that has taken it over
}

// sendFirst waits for the result until the pulse's next beat, or until the caller leaves. It reports whether there is
// one, of a request that has run once or not at all.
func (s *Server) sendFirst(usual step, caller context.Context, deadline time.Time, leave <-chan struct{}) (_ *firstCall, isFinal bool) {
	call, _ := s.idleCalls.Get().(*firstCall)
	if call == nil {
		call = &firstCall{server: s, ring: make(chan struct{}, 1)}
	}
	call.usual, call.caller, call.deadline = usual, caller, deadline
	s.transport.Send(call)
	select {
	case <-call.ring:
		return call, call.result.Fault == nil && !call.result.Repeated
	case <-s.pulse.Next():
	case <-leave:
	}
	return call, false
}

func (c *firstCall) answer(isFinal bool) store.Answer {
	if !isFinal || isUndone(c.result) {
		return store.Answer{}
	}
	answer := parseAcquireReply(c.result).Answer
	answer.ID = c.usual.id
	return answer
}

// recycle is for a call whose result was final.
func (s *Server) recycle(call *firstCall) {
	call.mu.Lock()
	call.departed, call.finished, call.caller = time.Time{}, false, nil
	call.mu.Unlock()
	s.idleCalls.Put(call)
}

// passTo makes the call stand for the first try of heir.
func (c *firstCall) passTo(heir transport.Call) {
	c.mu.Lock()
	c.heir = heir
	if !c.departed.IsZero() {
		heir.Depart(transport.Route{Now: c.departed}) // so that the claim counts it as in flight
	}
	finished := c.finished
	c.mu.Unlock()
	if finished {
		heir.Finish(c.result)
	}
}

func (c *firstCall) step() *step             { return &c.usual }
func (c *firstCall) Key() string             { return c.usual.key }
func (c *firstCall) Class() transport.Class  { return transport.Class{Urgent: c.usual.fence != 0} }
func (c *firstCall) Caller() context.Context { return c.caller }
func (c *firstCall) Deadline() time.Time     { return c.deadline }

func (c *firstCall) Command(route transport.Route) transport.Command {
	return c.server.commandOf(&c.usual, route)
}

func (c *firstCall) Depart(route transport.Route) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.heir != nil && !c.heir.Depart(route) {
		return false
	}
	c.departed = route.Now
	return true
}

func (c *firstCall) Overtaken() {
	c.mu.Lock()
	heir, isImpatient := c.heir.(transport.Impatient)
	c.mu.Unlock()
	if isImpatient {
		heir.Overtaken()
	}
}

func (c *firstCall) Finish(result transport.Result) {
	c.mu.Lock()
	c.finished, c.result = true, result
	heir := c.heir
	c.mu.Unlock()
	if heir != nil {
		heir.Finish(result)
	} else {
		c.ring <- struct{}{}
	}
}

// A plainGrant is the [store.Claim] of a lock that a first call has taken. It builds a [Claim] for anything but a
// usual release.
type plainGrant struct {
	server          *Server
	key, places, id string
	terms           *termsText
	granted         time.Time

	mu      sync.Mutex
	claim   *Claim
	freeing bool
}

func (g *plainGrant) whole() *Claim {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.claim == nil {
		g.claim = g.server.attach(g.id, store.Request{Key: g.key, Terms: g.terms.Terms, Mode: store.Exclusive, Permits: 1}, g.granted)
		if g.freeing {
			g.claim.state = ended
		}
	}
	return g.claim
}

func (g *plainGrant) Ask(ask store.Ask, listener store.Listener) { g.whole().Ask(ask, listener) }
func (g *plainGrant) Listen(listener store.Listener)             { g.whole().Listen(listener) }
func (g *plainGrant) GoneBy() time.Time                          { return g.whole().GoneBy() }

func (g *plainGrant) Renew(renewal store.Renewal, done func(store.Standing, *store.Fault)) {
	g.whole().Renew(renewal, done)
}

func (g *plainGrant) End(ending store.Ending) (store.Standing, *store.Fault) {
	// A hold that is longer than this is likely enough to have a waiter, and a few more keys cost it little.
	const briefHold = 5 * time.Millisecond
	g.mu.Lock()
	isUsual := g.claim == nil && !g.freeing && ending.Worked() && !g.server.leavesSomething(&ending)
	g.freeing = g.freeing || isUsual
	g.mu.Unlock()
	if !isUsual {
		return g.whole().End(ending)
	}

	s := g.server
	free := step{key: g.key, places: g.places, id: g.id, terms: g.terms, fence: ending.Token.Fence, passes: s.contended.has(g.key)}
	free.mayPass = free.passes || time.Since(g.granted) > briefHold
	call, isFinal := s.sendFirst(free, ending.Caller, time.Time{}, nil)
	if isFinal && slices.Equal(call.result.Reply, replyHeld) {
		s.recycle(call)
		return store.Held, nil
	}
	return g.whole().end(ending, call)
}
