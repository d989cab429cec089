package protocol

import (
	"errors"
	"sync"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// With recovery, every script that can grant is told which primary the client knows, and when that one's window
// ends. The script checks the first against the server, and answers "stale" if there has been a restart or a
// promotion. The client then learns the new tenure, and sends the call again.

// A tenure is one server's time as the primary.
type tenure struct {
	primary string // its replication id
	opens   string // when its recovery window ends, by its own clock
	// By the local clock, the window is surely over at openBy, and the tenure is to be learned anew at refreshBy.
	openBy, refreshBy time.Time
}

// tenures are by node.
type tenures struct {
	mu       sync.RWMutex
	known    map[string]tenure
	learning map[string][]func(*store.Fault) // who waits for each
}

// longOpen stands for the end of a window that is known to be over.
const longOpen = "0"

// guard returns a script's arguments for lua/lib/recovery.lua.
func (s *Server) guard(route transport.Route) (primary, opens string) {
	if s.Recovery == 0 {
		return "", ""
	}
	s.tenures.mu.RLock()
	t := s.tenures.known[route.Node]
	s.tenures.mu.RUnlock()
	switch now := time.Now(); {
	case now.After(t.refreshBy):
		return "unknown", "unknown"
	case now.Before(t.openBy):
		return t.primary, t.opens
	}
	return t.primary, longOpen
}

// isOpen reports whether a script that knows nothing of the window may grant.
func isOpen(opens string) bool { return opens == "" || opens == longOpen }

func isStale(result transport.Result) bool {
	return len(result.Reply) == 1 && result.Reply[0] == "stale" // also if replicas have not confirmed it
}

// resendsIfStale reports whether it has taken over the call.
func (s *Server) resendsIfStale(call transport.Call, class transport.Class, route transport.Route, result transport.Result) bool {
	if !isStale(result) {
		return false
	}
	(&staleCall{Call: call, server: s, class: class}).Finish(route, result)
	return true
}

// A staleCall is a call that is sent again once the node's tenure is known.
type staleCall struct {
	transport.Call
	server   *Server
	class    transport.Class
	tries    int
	repeated bool
}

func (c *staleCall) Finish(route transport.Route, result transport.Result) {
	const maxTries = 3
	c.repeated = c.repeated || result.Repeated
	fail := func(fault store.Fault) {
		fault.Fate = store.Answered // whatever became of the handshake
		c.Call.Finish(route, transport.Result{Fault: &fault, Repeated: c.repeated})
	}
	switch c.tries++; {
	case !isStale(result):
		result.Repeated = c.repeated
		c.Call.Finish(route, result)
	case c.tries > maxTries:
		fail(store.Fault{Err: errors.New("recovery cannot follow a server that keeps changing: the address may lead to several")})
	default:
		c.server.learn(route.Node, c.Key(), func(fault *store.Fault) {
			if fault != nil {
				fail(*fault)
			} else {
				c.server.transport.Send(c.class, c)
			}
		})
	}
}

// learn finds out the tenure of the node that has key, once for all who ask meanwhile.
func (s *Server) learn(node, key string, then func(*store.Fault)) {
	t := &s.tenures
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.known == nil {
		t.known, t.learning = map[string]tenure{}, map[string][]func(*store.Fault){}
	}
	if t.learning[node] = append(t.learning[node], then); len(t.learning[node]) > 1 {
		return
	}
	go func() {
		learned, fault := s.shakeHands(node, key)
		t.mu.Lock()
		waiting := t.learning[node]
		if delete(t.learning, node); fault == nil {
			t.known[node] = learned
		}
		t.mu.Unlock()
		for _, then := range waiting {
			then(fault)
		}
	}()
}
