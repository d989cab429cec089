package waiting

import (
	"sync"

	"github.com/holdfast-go/holdfast/internal/store"
)

// A mailbox keeps what has come of a waiter's latest request until the waiter looks.
type mailbox struct {
	ring         chan struct{}
	takesHandOff bool

	mu       sync.Mutex
	number   int // of the latest request
	answer   store.Answer
	answered bool
	nudged   bool // since that request
}

// expectNext forgets everything, and returns the number of the next request.
func (m *mailbox) expectNext() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.number++
	m.answered, m.nudged = false, false
	return m.number
}

// Hear takes a notice that cannot stand for the latest request's reply as a reason to ask again.
func (m *mailbox) Hear(answer store.Answer) {
	m.mu.Lock()
	switch latest := answer.Number == m.number; {
	case answer.Verdict == store.Nudged, answer.Verdict == store.HandedOff && !(latest && m.takesHandOff):
		m.nudged = true
	case latest && !(m.answered && m.answer.Verdict == store.HandedOff): // which may overtake the refusal
		m.answer, m.answered = answer, true
	}
	m.mu.Unlock()
	select {
	case m.ring <- struct{}{}:
	default:
	}
}

func (m *mailbox) take() (answer store.Answer, answered, nudged bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	answered, m.answered = m.answered, false
	return m.answer, answered, m.nudged
}
