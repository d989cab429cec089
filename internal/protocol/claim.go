package protocol

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// A Claim is a [store.Claim]: it owns one id on one server.
//
// A request that can take the lock may reach the server after its caller has left. So each such
// request is a taker, which reports here when it departs and when it settles. If one is unsettled when the claim ends, or
// its fate is unknown, the release bars the id, and the server refuses it for a while.
type Claim struct {
	server  *Server
	id      string
	request store.Request
	places  string // the key that exists while anybody waits, which every acquire and release names

	mu        sync.Mutex
	unsettled int  // requests that have departed and have no outcome yet
	doubtful  bool // the fate of one is unknown
	touched   bool // the server may have a grant or a place for the id
	ended     bool
	settled   chan struct{} // made by End if any are unsettled, and closed when none is

	listener    store.Listener // set while the claim gets notices
	granted     bool           // from then on, no request decides who listens
	lastSuccess string         // of a run-once job, at the first refusal
}

// Open is part of [store.Store].
func (s *Server) Open(request store.Request) store.Claim { return s.OpenAs(NewID(), request) }

// NewID returns an id that no other claim has.
func NewID() string { return rand.Text() }

// OpenAs is Open for a claim that has the same id on other servers.
func (s *Server) OpenAs(id string, request store.Request) *Claim {
	return &Claim{server: s, id: id, request: request, places: placesKey(request.Key)}
}

// Attach is part of [store.Store].
func (s *Server) Attach(id string, request store.Request) store.Claim { return s.AttachAs(id, request) }

// AttachAs is Attach for a quorum.
func (s *Server) AttachAs(id string, request store.Request) *Claim {
	c := s.OpenAs(id, request)
	c.touched = true
	return c
}

// Key makes a claim's calls go to the lock's node.
func (c *Claim) Key() string { return c.request.Key }

// A taker is the part of a call that can take the lock.
type taker struct {
	*Claim
	departed bool
}

// Depart calls the request off if the claim has ended.
func (t *taker) Depart() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.ended && !t.departed {
		// Of two requests that are out at once, the slower may take the lock anew after the lease has been lost.
		t.doubtful = t.doubtful || t.unsettled > 0
		t.departed = true
		t.unsettled++
	}
	return !t.ended
}

// settle records the request's outcome. kept says that by its reply the server has something for the id.
func (t *taker) settle(result transport.Result, kept bool) {
	if !t.departed {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	fault := result.Fault
	t.doubtful = t.doubtful || result.Repeated || fault != nil && fault.Fate == store.Unknown
	t.touched = t.touched || kept || t.doubtful || fault != nil && fault.Fate == store.Answered
	t.departed = false
	if t.unsettled--; t.unsettled == 0 && t.settled != nil {
		close(t.settled)
	}
}

// End is part of [store.Claim].
func (c *Claim) End(ending store.Ending) (store.Standing, *store.Fault) {
	c.mu.Lock()
	again, overtakes := c.ended, c.unsettled > 0
	c.ended = true
	c.stopListening()
	if overtakes && !again {
		c.settled = make(chan struct{})
	}
	untouched := !c.touched && !overtakes
	c.mu.Unlock()
	if untouched {
		return store.Gone, nil
	}

	standing, resent, fault := c.release(ending)
	if overtakes {
		c.releaseWhenSettled(ending)
	}
	if standing == store.Gone && (resent || again) {
		standing = store.GoneOnResend
	}
	return standing, fault
}

// releaseWhenSettled repeats the release after the last outcome. That lifts a bar that is no longer needed, and
// undoes a request that outlasted it.
func (c *Claim) releaseWhenSettled(ending store.Ending) {
	ending.Valid = false
	c.server.Tasks.Go(func() {
		<-c.settled
		_, _, _ = c.release(ending)
	})
}

func (c *Claim) release(ending store.Ending) (standing store.Standing, resent bool, fault *store.Fault) {
	policy := retry.Policy{Limit: 5 * time.Second, Persist: true, Patience: time.Second, Pulse: &c.server.pulse}
	return retry.Do(context.Background(), policy, func(done func(store.Standing, *store.Fault)) {
		c.mu.Lock()
		barring := c.doubtful || c.unsettled > 0
		c.mu.Unlock()
		c.server.transport.Send(transport.Class{}, &releaseCall{Claim: c, ending: ending, barring: barring, done: done})
	})
}

func (c *Claim) hasEnded() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ended
}
