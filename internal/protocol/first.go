package protocol

import (
	"context"
	"sync"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// A lock's first acquire and its release leave before there is a [Claim], which most grants then never need. Only
// "done, soon and at the first try" is final here. In any other case a claim is built with the same id, and its own
// request takes the first one over, whether that is queued, in flight or finished. So resending and bars stay in one place.

// Try is part of [store.Store].
func (s *Server) Try(request store.Request) store.Tried {
	call := s.newTake(&request)
	if call != nil {
		s.transport.Send(call)
	}
	return s.tried(call, &request, s.pulse.Next())
}

// TryAll is part of [store.Store].
func (s *Server) TryAll(requests []store.Request) []store.Tried {
	calls := make([]*firstCall, len(requests))
	for i := range requests {
		calls[i] = s.newTake(&requests[i])
	}
	beat := s.sendAll(calls)
	tried := make([]store.Tried, len(requests))
	for i, call := range calls {
		tried[i] = s.tried(call, &requests[i], beat)
	}
	return tried
}

// sendAll leaves out the calls that are nil, and returns the pulse's next beat.
func (s *Server) sendAll(calls []*firstCall) <-chan struct{} {
	together := make([]transport.Call, 0, len(calls))
	for _, call := range calls {
		if call != nil {
			together = append(together, call)
		}
	}
	s.transport.SendAll(together)
	return s.pulse.Next()
}

// newTake returns nil if the request is to go straight to its general script.
func (s *Server) newTake(r *store.Request) *firstCall {
	if !isPlain(r) || s.contended.has(r.Key) {
		return nil
	}
	return s.newFirst(r.Caller, s.takeStep(NewID(), SideKey(r.Key, "places"), r), r.Deadline)
}

func (s *Server) tried(call *firstCall, r *store.Request, beat <-chan struct{}) store.Tried {
	if call == nil {
		return store.Tried{Claim: s.Open(*r)}
	}
	var answer store.Answer
	if call.isFinalBy(beat, r.Caller.Done()) && !isUndone(call.result) {
		answer = parseAcquireReply(call.result).Answer
	}
	switch take := call.usual; {
	case answer.Verdict == store.Granted:
		s.noteMarker(call.result, take.key)
		take.granted, take.unlisted = call.result.Ended, call.result.Reply[0] == "unlisted"
		grant := &plainGrant{server: s, taken: take}
		s.recycle(call)
		return store.Tried{Claim: grant, ID: take.id, Fence: answer.Fence}
	case answer.Verdict == store.Locked && r.EndsIfRefused:
		s.recycle(call)
		return store.Tried{Refusal: answer.Refusal}
	default:
		claim := s.OpenAs(take.id, *r)
		claim.first = call
		return store.Tried{Claim: claim}
	}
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

func (s *Server) newFirst(caller context.Context, usual step, deadline time.Time) *firstCall {
	call, _ := s.idleCalls.Get().(*firstCall)
	if call == nil {
		call = &firstCall{server: s, ring: make(chan struct{}, 1)}
	}
	call.usual, call.caller, call.deadline = usual, caller, deadline
	return call
}

// isFinalBy waits for the result until either channel is closed. It reports whether there is one, of a request that has
// run once or not at all.
func (c *firstCall) isFinalBy(beat, leave <-chan struct{}) bool {
	select {
	case <-c.ring:
	default:
		select {
		case <-c.ring:
		case <-beat:
			return false
		case <-leave:
			return false
		}
	}
	return c.result.Fault == nil && !c.result.Repeated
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
	c.finished, c.result = true, spelledOut(result)
	heir := c.heir
	c.mu.Unlock()
	if heir != nil {
		heir.Finish(result)
	} else {
		c.ring <- struct{}{}
	}
}
