package quorum

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/store"
)

// A claim is a [store.Claim]. A quorum has no queue, so each request is an attempt of its own, under a new id.
type claim struct {
	quorum  *Quorum
	request store.Request

	mu     sync.Mutex
	latest parts // nil if that attempt has been undone
}

// parts are one id's claims, by server.
type parts []*protocol.Claim

// Open is part of [store.Store].
func (q *Quorum) Open(request store.Request) store.Claim {
	request.Queue = false
	return &claim{quorum: q, request: request}
}

// Attach is part of [store.Store].
func (q *Quorum) Attach(id string, request store.Request) store.Claim {
	c := &claim{quorum: q}
	for _, server := range q.servers {
		c.latest = append(c.latest, server.AttachAs(id, request))
	}
	return c
}

func (c *claim) parts() parts {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.latest
}

// Listen takes any one server's word: ending a lease is always safe.
func (c *claim) Listen(listener store.Listener) {
	for _, part := range c.parts() {
		part.Listen(listener)
	}
}

// Renew renews on every server. If a majority confirms, the key is put back on those that do not have it.
func (c *claim) Renew(renewal store.Renewal, done func(store.Standing, *store.Fault)) {
	parts := c.parts()
	if wanted := renewal.Wanted; wanted != nil {
		// A slower server gets the renewal too, although a majority may have confirmed it by then.
		var begun atomic.Bool
		renewal.Wanted = func() bool {
			if !begun.Load() && wanted() {
				begun.Store(true)
			}
			return begun.Load()
		}
	}
	putBack := func(v vote[store.Standing]) {
		if v.value == store.Gone {
			parts[v.server].Adopt(renewal.Token, renewal.TTL, func(store.Standing, *store.Fault) {})
		}
	}
	// The lease may hang on the slowest server, and the next renewal does not wait for this one.
	p := (&poll[store.Standing]{isYes: isHeld, patient: true, then: func(t *tally[store.Standing]) func(vote[store.Standing]) {
		switch {
		case t.carried() && slices.ContainsFunc(t.yes, is(store.Restored)):
			done(store.Restored, nil)
			return putBack
		case t.carried():
			done(store.Held, nil)
			return putBack
		case slices.ContainsFunc(t.no, is(store.Revoked)):
			done(store.Revoked, nil)
		case t.defeated():
			done(store.Gone, nil)
		default:
			done("", t.fault())
		}
		return nil
	}}).begin(c.quorum)
	for server, part := range parts {
		part.Renew(renewal, func(standing store.Standing, fault *store.Fault) { p.cast(server, standing, fault) })
	}
}

func is(standing store.Standing) func(vote[store.Standing]) bool {
	return func(v vote[store.Standing]) bool { return v.value == standing }
}

// End ends the claim on every server. It reports Gone if the grant cannot have had a majority.
func (c *claim) End(ending store.Ending) (store.Standing, *store.Fault) {
	parts := c.parts()
	if parts == nil {
		return store.Gone, nil
	}
	ending.AnyFence = true // a slow server may still have its own fence in place of the agreed one
	p := poll[store.Standing]{isYes: isHeld}
	if ending.Token.ID == "" {
		p.enough = func(*tally[store.Standing]) bool { return false } // each part is worth undoing
	}
	switch t := p.await(c.quorum, func(server int) (store.Standing, *store.Fault) { return parts[server].End(ending) }); {
	case t.defeated():
		return store.Gone, nil
	case t.quorate():
		return store.Held, nil
	default:
		return "", t.fault()
	}
}
