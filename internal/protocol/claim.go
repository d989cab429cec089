package protocol

import (
	"crypto/rand"
	"hash/crc32"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// A Claim is a [store.Claim]: it owns one id on one server.
//
//	         Listen            End
//	asking ─────────▶ holding ─────▶ ended
//	   └───────────────────────────────▲
//	                  End
//
// A request that can take the lock may reach the server after its caller has left. So each such request reports
// here when it departs and when it settles. If one is in flight when the claim ends, or its fate is unknown, the
// release bars the id, and the server refuses it for a while.
type Claim struct {
	server  *Server
	id      string
	request store.Request
	places  string // the key that exists while anybody waits, which every acquire and release names

	wanted atomic.Pointer[func()] // set while it watches

	mu    sync.Mutex
	state claimState
	trace trace
	// inFlight counts the requests that can take the lock, have departed and have no outcome yet.
	inFlight, asksInFlight int
	settled                chan struct{} // made by End if there are any, and closed when there are none
	// takes counts the outcomes that show a grant or a place, and fence is that of the latest grant.
	takes int
	fence int64
	// grantedUnwanted is when a lean script granted the lock, if one did. Nobody waited then.
	grantedUnwanted time.Time
	releaseSent     bool
	// Unless a request is in flight, or one of the renewals that renewing counts, the server has nothing after goneBy.
	renewing int
	goneBy   time.Time

	limit      int        // of a semaphore, in the latest request
	first      *firstCall // that its first request takes over, if any
	firstAsk   askCall    // saves most claims an allocation
	unsent     *askCall   // the request that waits for its turn, if any
	awaitedRun string     // for a run-once job: the least fence of a success that came after the first refusal

	listener store.Listener // set while the claim gets notices
	// inbox is the subscription that was there when the claim last knew where it stood.
	inbox transport.Subscription
}

type claimState uint8

const (
	asking  claimState = iota
	holding            // its caller has taken a grant
	ended              // no request that can take the lock departs any more
)

// A trace is what a claim may have left on the server. It only ever grows.
type trace uint8

const (
	noTrace trace = iota
	// knownTrace is a grant or a place, which a release removes.
	knownTrace
	// unknownTrace is a request that may still arrive, which a release has to bar.
	unknownTrace
)

// NewID returns an id that no other claim has.
func NewID() string { return rand.Text() }

// Open is part of [store.Store].
func (s *Server) Open(request store.Request) store.Claim { return s.OpenAs(NewID(), request) }

// OpenAs is Open for a claim that has the same id on other servers.
func (s *Server) OpenAs(id string, request store.Request) *Claim {
	return &Claim{server: s, id: id, request: request, limit: request.Limit, places: SideKey(request.Key, "places")}
}

// Attach is part of [store.Store].
func (s *Server) Attach(id string, request store.Request) store.Claim { return s.AttachAs(id, request) }

// AttachAs is Attach for a quorum.
func (s *Server) AttachAs(id string, request store.Request) *Claim {
	return s.attach(id, request, time.Now())
}

// attach is for a grant whose TTL was set no later than the given time.
func (s *Server) attach(id string, request store.Request, granted time.Time) *Claim {
	c := s.OpenAs(id, request)
	c.state = holding
	c.trace = knownTrace
	c.mayLastFor(request.Terms.TTL, granted)
	return c
}

// Key makes a claim's requests go to the lock's node.
func (c *Claim) Key() string { return c.request.Key }

func (c *Claim) hasEnded() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state == ended
}

// GoneBy is part of [store.Claim].
func (c *Claim) GoneBy() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inFlight > 0 || c.renewing > 0 {
		return time.Now().Add(store.MaxSpan)
	}
	return c.goneBy
}

// mayLastFor follows a request that may have set a TTL, at the latest at the given time. c.mu is held.
func (c *Claim) mayLastFor(ttl time.Duration, from time.Time) {
	// A hundredth is for the server's clock running slower than ours.
	if end := from.Add(ttl + ttl/100); end.After(c.goneBy) {
		c.goneBy = end
	}
}

// A flight is the part of a request that can take the lock. The claim's mutex guards it.
type flight struct {
	departed bool
	asks     bool // it can make a new grant, and not only put the old one back
}

// depart counts a request as in flight, however often it is sent. It reports false if the claim has ended.
// c.mu is held.
func (c *Claim) depart(f *flight) bool {
	if c.state == ended {
		return false
	}
	if !f.departed {
		if c.asksInFlight > 0 {
			// Of two requests that are out at once, the slower may take the lock anew after the lease has been lost.
			c.trace = unknownTrace
		}
		f.departed = true
		c.inFlight++
		if f.asks {
			c.asksInFlight++
		}
	}
	return true
}

// settle records a request's final result. took says that by its reply the server has something for the id.
// c.mu is held.
func (c *Claim) settle(f *flight, result transport.Result, took bool) {
	if !f.departed {
		return
	}
	f.departed = false
	c.trace = max(c.trace, traceOf(result, took))
	if took {
		c.takes++
	}
	c.inFlight--
	if f.asks {
		c.asksInFlight--
	}
	if c.inFlight == 0 && c.settled != nil {
		close(c.settled)
	}
}

func traceOf(result transport.Result, took bool) trace {
	fault := result.Fault
	switch {
	case result.Repeated, fault != nil && fault.Fate == store.Unknown:
		return unknownTrace
	case took, fault != nil && fault.Fate == store.Answered && !fault.TurnedAway: // a script that fails may have run in part
		return knownTrace
	}
	return noTrace
}

// How a waiter comes to be told of its turn: its first refusal says that the server sees no subscription, which
// makes the transport open the client's inbox. Once that is open, the waiter is nudged. It asks again, now naming
// the inbox, and the server keeps that with its place. The holder's release publishes the hand-off there.
//
// A holder is nudged whenever its node has a new subscription, since it may have missed its revocation before.

// Listen is part of [store.Claim].
func (c *Claim) Listen(listener store.Listener) {
	c.mu.Lock()
	if c.state == ended {
		c.mu.Unlock()
		return
	}
	c.state = holding
	c.inbox = transport.Subscription{}
	c.setListener(listener)
	c.mu.Unlock()
	if listener != nil {
		c.CheckInbox()
	}
}

// setListener is called with c.mu held.
func (c *Claim) setListener(listener store.Listener) {
	switch {
	case c.listener == nil && listener != nil:
		c.server.transport.Listen(c.id, c)
	case c.listener != nil && listener == nil:
		c.server.transport.Unlisten(c.id, c)
	}
	c.listener = listener
}

// CheckInbox is part of [transport.Recipient]. It has the inbox opened if need be, and nudges the listener if the
// subscription is not the one that the claim knew.
func (c *Claim) CheckInbox() {
	inbox := c.server.transport.OpenInbox(c.Key())
	c.mu.Lock()
	// A waiter that has lost its subscription must poll, whereas a holder can only wait for the next.
	hasChanged := !inbox.SameAs(c.inbox)
	matters := c.state == asking || inbox.Channel != ""
	c.inbox = inbox
	c.mu.Unlock()
	if hasChanged && matters {
		c.tell(store.Answer{Verdict: store.Nudged})
	}
}

// Receive is part of [transport.Recipient].
func (c *Claim) Receive(message string) { c.tell(parseNotice(c.id, message)) }

// ReceiveBroadcast is part of [transport.Recipient].
func (c *Claim) ReceiveBroadcast(message string) {
	if message == keyMark(c.Key()) || c.watches() && message == watchersMark(c.Key()) {
		c.tell(store.Answer{Verdict: store.Nudged})
	}
}

// keyMark stands for a lock in a message. Where two locks share one, the other's holders only ask once for nothing.
func keyMark(key string) string {
	return strconv.FormatUint(uint64(crc32.ChecksumIEEE([]byte(key))), 16)
}

func (c *Claim) tell(notice store.Answer) {
	c.mu.Lock()
	listener := c.listener
	c.mu.Unlock()
	if listener != nil {
		listener.Hear(notice)
	}
}

// parseNotice reads "NUMBER FENCE" as a hand-off under the request with that number, and "revoked FENCE" or
// "gone FENCE" as an eviction.
func parseNotice(id, message string) store.Answer {
	word, fenceText, _ := strings.Cut(message, " ")
	fence := parseInt(fenceText)
	switch standing := store.Standing(word); {
	case fence <= 0:
		return store.Answer{Verdict: store.Nudged}
	case standing == store.Revoked || standing == store.Gone:
		return store.Answer{Verdict: store.Evicted, ID: id, Fence: fence, Standing: standing}
	default:
		return store.Answer{Verdict: store.HandedOff, Number: int(parseInt(word)), ID: id, Fence: fence}
	}
}
