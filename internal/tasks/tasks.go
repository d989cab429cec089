// Package tasks counts background work, so that closing a client can wait for it.
package tasks

import (
	"sync"
	"sync/atomic"
	"time"
)

// A Group counts work that should finish before the process exits. Unlike a sync.WaitGroup it can be waited
// for with a limit, and while more work starts. The zero value is ready to use.
type Group struct {
	running atomic.Int64
	mu      sync.Mutex
	idle    chan struct{} // made by a waiter, closed when running reaches zero; guarded by mu
}

// Begin counts one piece of work, which End must finish.
func (t *Group) Begin() { t.running.Add(1) }

// End finishes what Begin counted.
func (t *Group) End() {
	if t.running.Add(-1) > 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.running.Load() == 0 && t.idle != nil {
		close(t.idle)
		t.idle = nil
	}
}

// Go runs work in a counted goroutine.
func (t *Group) Go(work func()) {
	t.Begin()
	go func() {
		defer t.End()
		work()
	}()
}

// Busy reports whether any work is running.
func (t *Group) Busy() bool { return t.running.Load() > 0 }

// Idle returns a channel that is closed when no work is running.
func (t *Group) Idle() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.Busy() {
		idle := make(chan struct{})
		close(idle)
		return idle
	}
	if t.idle == nil {
		t.idle = make(chan struct{})
	}
	return t.idle
}

// Wait returns when no work is running, or after limit.
func (t *Group) Wait(limit time.Duration) {
	select {
	case <-t.Idle():
	case <-time.After(limit):
	}
}
