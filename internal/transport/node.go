package transport

import (
	"sync"

	"github.com/redis/go-redis/v9"
)

// A node is one primary. Each has lanes of its own, so that a dead one delays no other.
type node struct {
	transport *Transport
	rdb       redis.UniversalClient
	inbox     *inbox

	// plain is the lane of the zero Class, which has nearly all the traffic.
	plain *lane[Call]
	mu    sync.Mutex
	lanes map[Class]*lane[Call]
}

func (t *Transport) newNode(rdb redis.UniversalClient) *node {
	n := &node{transport: t, rdb: rdb, inbox: newInbox(rdb, t.channels, t.mail), lanes: make(map[Class]*lane[Call])}
	n.plain = n.newLane(Class{})
	return n
}

func (n *node) newLane(class Class) *lane[Call] {
	return newLane(func(calls []Call) { n.send(class, calls) }, fail)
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

func fail(call Call, err error) { call.Finish(Route{}, nil, err) }

func (n *node) route() Route {
	return Route{Slotted: n.transport.slotted.Load(), Inbox: n.inbox.subscription()}
}

// send finishes every call of a batch, or passes it to another node.
func (n *node) send(class Class, calls []Call) {
	var merged Merged
	if len(calls) > 1 && class == (Class{}) && !n.transport.slotted.Load() {
		merged, calls = n.transport.merge(calls)
	}
	for calls = n.roundTrip(class, merged, calls); len(calls) > 0; {
		calls = n.roundTrip(class, Merged{}, calls)
	}
}

// roundTrip sends merged and calls in one pipeline, and returns the calls that have yet to run.
func (n *node) roundTrip(class Class, merged Merged, calls []Call) (again []Call) {
	route := n.route()
	commands := make([]Command, 0, len(calls)+1)
	for _, call := range calls {
		commands = append(commands, call.Command(route))
	}
	if merged.Settle != nil {
		commands = append(commands, merged.Command)
	}
	results := exchange{rdb: n.rdb, replicas: class.Replicas}.run(commands)

	if merged.Settle != nil {
		again = n.settle(merged, results[len(calls)])
	}
	for i, call := range calls {
		result := results[i]
		switch {
		case result.err == nil:
			call.Finish(route, result.reply, nil)
		case hasCode(result.err, "CROSSSLOT") && !route.Slotted:
			n.transport.slotted.Store(true)
			again = append(again, call)
		case n.transport.cluster != nil:
			n.transport.recoverOnCluster(class, call, result.err)
		default:
			fail(call, explainRedirect(result.err))
		}
	}
	return again
}

func (n *node) settle(merged Merged, result result) (rest []Call) {
	switch {
	case result.err == nil:
		return merged.Settle(result.reply)
	case !fromServer(result.err):
		// It may have run, and only the callers know what a resend means.
		for _, call := range merged.Calls {
			fail(call, result.err)
		}
		return nil
	case hasCode(result.err, "CROSSSLOT"):
		n.transport.slotted.Store(true)
	}
	// One denied key refuses the whole command. Alone, each call gets the answer that is its own.
	return merged.Calls
}
