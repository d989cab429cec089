package protocol

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
)

// A plainGrant is the [store.Claim] of a lock that a first call has taken. It builds a [Claim] for anything but a
// usual release.
type plainGrant struct {
	server *Server
	taken  step

	mu      sync.Mutex
	claim   *Claim
	freeing bool // a first call has left to free it
	// EndUsual leaves these for End: that the call has freed it, or else the call.
	freed bool
	first *firstCall
}

func (g *plainGrant) whole() *Claim {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.claim == nil {
		share := cmp.Or(g.taken.share, share{mode: store.Exclusive, permits: 1})
		request := store.Request{Key: g.taken.key, Terms: g.taken.terms.Terms, Mode: share.mode, Permits: share.permits, Limit: share.limit}
		g.claim = g.server.attach(g.taken.id, request, g.taken.granted)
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
	if call := g.newFree(&ending); call != nil {
		g.server.transport.Send(call)
		g.await(call, g.server.pulse.Next())
	}
	g.mu.Lock()
	freed, first := g.freed, g.first
	g.freed, g.first = false, nil
	g.mu.Unlock()
	if freed {
		return store.Held, nil
	}
	return g.whole().end(ending, first)
}

// newFree returns nil if the release needs a claim.
func (g *plainGrant) newFree(ending *store.Ending) *firstCall {
	s := g.server
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.claim != nil || g.freeing || !ending.Worked() || s.leavesSomething(ending) {
		return nil
	}
	g.freeing = true
	free := g.taken
	free.fence, free.passes = ending.Token.Fence, s.contended.has(free.key)
	return s.newFirst(ending.Caller, free, time.Time{})
}

func (g *plainGrant) await(call *firstCall, beat <-chan struct{}) (freed bool) {
	freed = call.isFinalBy(beat, nil) && slices.Equal(call.result.Reply, replyHeld)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.freed = freed; freed {
		g.server.recycle(call)
	} else {
		g.first = call
	}
	return freed
}

// EndUsual is part of [store.Store].
func (s *Server) EndUsual(claims []store.Claim, endings []store.Ending) (freed []bool) {
	calls := make([]*firstCall, len(claims))
	for i, claim := range claims {
		if grant, ok := claim.(*plainGrant); ok {
			calls[i] = grant.newFree(&endings[i])
		}
	}
	beat := s.sendAll(calls)
	freed = make([]bool, len(claims))
	for i, call := range calls {
		freed[i] = call != nil && claims[i].(*plainGrant).await(call, beat)
	}
	return freed
}
