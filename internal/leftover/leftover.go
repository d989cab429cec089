// Package leftover keeps track of the locks that a client may still have on the server although no lease holds them,
// so that it can go on releasing them, and say truly whether it has left any.
package leftover

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/tasks"
)

// A Grant names one that a lease has held, whichever of its handles is meant. The zero value is for a claim that has
// never been a lease.
type Grant struct {
	Name, ID string
	Fence    int64
}

// A Set has each such claim until it has been ended or has expired. The zero value is ready to use.
type Set struct {
	size atomic.Int64 // spares nearly every release the mutex

	mu      sync.Mutex
	entries map[key]entry
	pruneAt int             // the size at which to look for expired claims
	emptied chan struct{}   // made by a waiter
	open    context.Context // see GoOnUntil
	goingOn bool            // a goroutine is in goOn
}

// GoOnUntil has the set try each release that has failed again and again, until open ends. It comes before any other call.
func (s *Set) GoOnUntil(open context.Context) { s.open = open }

// A key has a claim only if it has no grant.
type key struct {
	grant Grant
	claim store.Claim
}

func keyOf(claim store.Claim, grant Grant) key {
	if grant == (Grant{}) {
		return key{claim: claim}
	}
	return key{grant: grant}
}

type entry struct {
	claim store.Claim
	// ending is set if its release has failed and may be tried again. Otherwise it is somebody else's to end.
	ending *store.Ending
	// retrying says that a try is under way.
	retrying bool
}

// Add is for a claim that its holder has yet to end, or that is being ended.
func (s *Set) Add(claim store.Claim, grant Grant) { s.put(keyOf(claim, grant), entry{claim: claim}) }

// End ends a claim, and keeps it if that fails.
func (s *Set) End(claim store.Claim, grant Grant, ending store.Ending) (store.Standing, *store.Fault) {
	standing, fault := claim.End(ending)
	if fault == nil {
		s.remove(keyOf(claim, grant))
		return standing, nil
	}
	again := ending
	again.Valid = false // by then the lease will have run out
	again.Caller = nil
	s.put(keyOf(claim, grant), entry{claim: claim, ending: &again})
	return standing, fault
}

// ClaimOf returns nil if the grant is not in the set.
func (s *Set) ClaimOf(grant Grant) store.Claim {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.entries[key{grant: grant}].claim
}

// HasFailedRelease reports whether a release of the grant may yet take effect, late or by another try.
func (s *Set) HasFailedRelease(grant Grant) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.entries[key{grant: grant}].ending != nil
}

// Remove is for a grant that is gone, or is meant to stay.
func (s *Set) Remove(grant Grant) { s.remove(key{grant: grant}) }

func (s *Set) put(k key, e entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries == nil {
		s.entries = map[key]entry{}
	}
	if len(s.entries) >= s.pruneAt {
		s.prune()
		s.pruneAt = 2*len(s.entries) + 64
	}
	if other := s.entries[k].claim; other != nil && other.GoneBy().After(e.claim.GoneBy()) {
		e.claim = other // another handle, which has renewed for longer
	}
	s.entries[k] = e
	s.resized()
	if e.ending != nil && s.open != nil && !s.goingOn {
		s.goingOn = true
		go s.goOn()
	}
}

func (s *Set) remove(k key) {
	if s.size.Load() == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.entries, k)
	s.resized()
}

// prune and resized are called with s.mu held.
func (s *Set) prune() {
	now := time.Now()
	for k, e := range s.entries {
		if now.After(e.claim.GoneBy()) {
			delete(s.entries, k)
		}
	}
	s.resized()
}

func (s *Set) resized() {
	s.size.Store(int64(len(s.entries)))
	if len(s.entries) == 0 && s.emptied != nil {
		close(s.emptied)
		s.emptied = nil
	}
}

// Count returns how many have not expired. If there are any, the channel is closed once the set is empty.
func (s *Set) Count() (int, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.prune()
	if len(s.entries) > 0 && s.emptied == nil {
		s.emptied = make(chan struct{})
	}
	return len(s.entries), s.emptied
}

// Retry starts another try at each release that has failed.
func (s *Set) Retry(background *tasks.Group) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.prune()
	s.retrySome(len(s.entries), background.Go, func(*store.Fault) {})
}

// retrySome starts that many tries at most, chosen at random, and gives done the outcome of each. s.mu is held.
func (s *Set) retrySome(count int, start func(func()), done func(*store.Fault)) (started int) {
	for k, e := range s.entries {
		if started == count {
			break
		}
		if e.ending != nil && !e.retrying {
			started++
			e.retrying = true
			s.entries[k] = e
			start(func() { done(s.retry(k, e)) })
		}
	}
	return started
}

func (s *Set) retry(k key, e entry) *store.Fault {
	_, fault := e.claim.End(*e.ending)
	s.mu.Lock()
	defer s.mu.Unlock()
	if fault == nil {
		delete(s.entries, k)
		s.resized()
	} else if kept, ok := s.entries[k]; ok {
		kept.retrying = false
		s.entries[k] = kept
	}
	return fault
}

// goOn returns when no failed release is left. It tries a few at a time until one gets through, so that an outage
// does not cost a stream of requests for each lock.
func (s *Set) goOn() {
	const few, firstPause, maxPause = 8, 100 * time.Millisecond, 2 * time.Second
	count, pause := few, firstPause
	for retry.Sleep(s.open, retry.Jitter(pause)) == nil {
		var tries sync.WaitGroup
		var gotThrough, clientClosed atomic.Bool
		s.mu.Lock()
		s.prune()
		started := s.retrySome(count, tries.Go, func(fault *store.Fault) {
			if fault == nil {
				gotThrough.Store(true)
			} else if fault.ClientClosed {
				clientClosed.Store(true)
			}
		})
		s.goingOn = started > 0
		s.mu.Unlock()

		tries.Wait()
		switch {
		case started == 0, clientClosed.Load():
			return
		case gotThrough.Load():
			count, pause = math.MaxInt, firstPause
		default:
			count, pause = few, min(2*pause, maxPause)
		}
	}
}
