package transport

import (
	"crypto/rand"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/store"
)

// A node is one primary. Each has lanes of its own, so that a dead one delays no other.
type node struct {
	transport *Transport
	address   string // on a cluster
	rdb       redis.UniversalClient
	inbox     *inbox
	keyspace  keyspace

	// plain is the lane of the zero Class, which has nearly all the traffic.
	plain *lane[Call]
	mu    sync.Mutex
	lanes map[Class]*lane[Call]
}

func (t *Transport) newNode(rdb redis.UniversalClient, address string) *node {
	n := &node{transport: t, address: address, rdb: rdb, lanes: make(map[Class]*lane[Call])}
	n.inbox = &inbox{node: n, mail: t.mail}
	n.plain = n.newLane(Class{})
	return n
}

func (n *node) newLane(class Class) *lane[Call] {
	l := newLane(func(calls []Call) { n.send(class, calls) }, drop)
	l.gathers = class.Renewal
	return l
}

func (n *node) lane(class Class) *lane[Call] {
	if class == (Class{}) {
		return n.plain
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.lanes[class]
	if l == nil {
		l = n.newLane(class)
		n.lanes[class] = l
	}
	return l
}

func (n *node) route() Route {
	return Route{Node: n.address, Slotted: n.transport.slotted.Load(), Inbox: n.inbox.subscription()}
}

// ownName returns a random name for a key or channel in one of the node's slots, or "" if it finds none.
func (n *node) ownName(kind, suffix string) string {
	const maxTries = 4096
	for range maxTries {
		if name := n.transport.namespace + kind + rand.Text() + suffix; n.has(name) {
			return name
		}
	}
	return ""
}

func (n *node) has(key string) bool { return n.address == "" || n.transport.NodeOf(key) == n.address }

// send finishes every call of a batch, or passes it to another node.
func (n *node) send(class Class, calls []Call) {
	calls = slices.DeleteFunc(calls, calledOff)
	var merged Merged
	if len(calls) > 1 && class.Replicas == 0 && n.isOneKeyspace() {
		merged, calls = n.transport.merge(n.route(), calls)
	}
	for ; len(calls) > 0 || merged.Finish != nil; merged = (Merged{}) {
		calls = n.roundTrip(class, merged, calls)
	}
}

func calledOff(call Call) bool {
	if call.Depart() {
		return false
	}
	drop(call, errCalledOff)
	return true
}

// roundTrip sends merged and calls in one pipeline, and returns the calls that have yet to run.
func (n *node) roundTrip(class Class, merged Merged, calls []Call) (again []Call) {
	route := n.route()
	commands := make([]Command, 0, len(calls)+1)
	for _, call := range calls {
		commands = append(commands, call.Command(route))
	}
	if merged.Finish != nil {
		commands = append(commands, merged.Command)
	}
	results := exchange{rdb: n.rdb, replicas: class.Replicas}.run(commands)

	if merged.Finish != nil {
		if fault := results[len(calls)].Fault; fault != nil && !fault.Permanent && n.transport.cluster != nil {
			n.transport.cluster.ReloadState(background)
		}
		again = finishMerged(merged, results[len(calls)])
	}
	for i, call := range calls {
		switch result := results[i]; {
		case result.Fault == nil:
			call.Finish(route, result)
		case HasCode(result.Fault, "CROSSSLOT") && !route.Slotted:
			n.transport.slotted.Store(true)
			again = append(again, remembering(result, call))
		case n.transport.cluster != nil:
			n.transport.recoverOnCluster(class, call, route, result)
		default:
			call.Finish(route, explainRedirect(result))
		}
	}
	return again
}

func finishMerged(merged Merged, result Result) (rest []Call) {
	switch {
	case result.Fault == nil && !result.Repeated:
		return merged.Finish(result.Reply)
	case result.Fault != nil && result.Fault.Fate != store.Answered:
		for _, call := range merged.Calls {
			call.Finish(Route{}, result)
		}
		return nil
	}
	// One denied key refuses the whole command, and a second run of it cannot tell what the first did.
	// Alone, each call gets the answer that is its own.
	for _, call := range merged.Calls {
		rest = append(rest, remembering(Result{Repeated: result.Repeated}, call))
	}
	return rest
}

// remembering makes a call that is sent again hear of the doubt about its earlier try.
func remembering(earlier Result, call Call) Call {
	if !earlier.Repeated {
		return call
	}
	return repeatedCall{call}
}

type repeatedCall struct{ Call }

func (c repeatedCall) Finish(route Route, result Result) {
	result.Repeated = true
	c.Call.Finish(route, result)
}
