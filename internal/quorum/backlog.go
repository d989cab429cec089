package quorum

import (
	"errors"
	"sync"
	"time"
)

// Callers do not wait for a dead server, so nothing else slows the requests that pile up for it.
const (
	maxBacklog = 1024
	maxStall   = time.Second
)

var errStalled = errors.New("the server has stopped answering")

// A backlog counts the requests that one server has yet to answer.
type backlog struct {
	mu    sync.Mutex
	size  int
	moved time.Time // when it was last empty, or had an answer
}

// enter refuses a request if the backlog is both long and standing still. Otherwise leave must follow.
func (b *backlog) enter() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.size == 0 {
		b.moved = time.Now()
	} else if b.size >= maxBacklog && time.Since(b.moved) > maxStall {
		return errStalled
	}
	b.size++
	return nil
}

func (b *backlog) leave(answered bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.size--; answered {
		b.moved = time.Now()
	}
}
