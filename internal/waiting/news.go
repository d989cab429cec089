package waiting

import (
	"sync"

	"github.com/holdfast-go/holdfast/internal/store"
)

// news keeps what has come of a waiter's latest request until the waiter looks.
type news struct {
	ring         chan struct{}
	takesHandOff bool

	mu       sync.Mutex
	number   int // of the latest request
	answer   store.Answer
	answered bool
	nudged   bool // since that request
}

func newNews(takesHandOff bool) *news {
	return &news{ring: make(chan struct{}, 1), takesHandOff: takesHandOff}
}

// expectNext forgets everything, and returns the number of the next request.
func (n *news) expectNext() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.number++
	n.answered, n.nudged = false, false
	return n.number
}

// Hear takes a notice that cannot stand for the latest request's reply as a reason to ask again.
func (n *news) Hear(answer store.Answer) {
	n.mu.Lock()
	latest, handedOff := answer.Number == n.number, n.answered && n.answer.Verdict == store.HandedOff
	switch {
	case answer.Verdict == store.Nudged, answer.Verdict == store.Evicted, answer.Verdict == store.HandedOff && (!latest || !n.takesHandOff):
		n.nudged = true
	case latest && !handedOff: // a hand-off may overtake the refusal
		n.answer, n.answered = answer, true
	}
	n.mu.Unlock()
	select {
	case n.ring <- struct{}{}:
	default:
	}
}

func (n *news) take() (answer store.Answer, answered, nudged bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	answered, n.answered = n.answered, false
	return n.answer, answered, n.nudged
}
