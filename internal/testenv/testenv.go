// Package testenv starts real Redis servers, replicas, Sentinels and clusters on loopback ports,
// and puts a fault proxy in front of them.
//
// The server binary is $HOLDFAST_TEST_SERVER, or else redis-server on the PATH. Everything is
// stopped by the cleanup of the [T] that started it, or when this process dies. A helper that fails
// calls that T's Fatalf.
//
//	server := testenv.NewServer(t)
//	proxy := testenv.NewProxy(t, server.Addr())
//	lost := proxy.DropReply(testenv.Script)
//	// ... use proxy.Client() ...
//	lost.Wait()
package testenv

import (
	"fmt"
	"slices"
	"sync"
	"time"
)

// patience is how long a condition may take on a machine that is badly overloaded.
const patience = time.Minute

// T is the part of testing.TB that this package needs. Outside a test, use a [Scope].
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// Scope is a [T] for examples, TestMain and programs. Its zero value is ready to use:
//
//	var scope testenv.Scope
//	defer scope.Close()
//	rdb := testenv.NewServer(&scope).Client()
type Scope struct {
	mu       sync.Mutex
	cleanups []func()
}

// Helper does nothing.
func (*Scope) Helper() {}

// Fatalf panics with the message.
func (*Scope) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

// Cleanup registers f for Close to call.
func (s *Scope) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

// Close stops everything that was started in the scope, newest first.
func (s *Scope) Close() {
	s.mu.Lock()
	cleanups := s.cleanups
	s.cleanups = nil
	s.mu.Unlock()
	for _, f := range slices.Backward(cleanups) {
		f()
	}
}

// Eventually polls cond until it is true, and fails with "timed out waiting for <what>" after a minute.
func Eventually(t T, what string, cond func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !cond(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

func must(t T, what string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("testenv: %s: %v", what, err)
	}
}
