// Package transport carries script calls to Redis and messages back. It knows go-redis's ways (batching,
// redirects, subscriptions, which faults pass) and nothing of what the scripts mean.
package transport

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// A Call is one attempt at one script. The transport never resends a call that may have run.
type Call interface {
	// Key picks the node on a cluster.
	Key() string
	// Command builds the script call. It may be asked again, if the server turned the first away unrun.
	Command(Route) Command
	// Finish is called once, on one of the transport's goroutines, and must not block.
	Finish(route Route, reply []string, err error)
}

// A Route is what a call needs to know of the way it travels.
type Route struct {
	// Slotted says that all keys of one command must share a cluster slot.
	Slotted bool
	// Inbox is this client's subscription on the server that gets the call.
	Inbox Subscription
}

// A Class is a kind of traffic. Calls of different classes never share a batch or wait for each other.
type Class struct {
	Renewal bool
	// Replicas is how many replicas must acknowledge the call.
	Replicas int
}

// A Merger joins some of a batch's calls into one command.
type Merger func(calls []Call) (merged Merged, others []Call)

// Merged stands for several calls. The zero value stands for none.
type Merged struct {
	Command Command
	// Settle finishes the calls that the reply decides, and returns the rest, which then go one by one.
	Settle func(reply []string) (rest []Call)
	// Calls are the calls that Command stands for.
	Calls []Call
}

// Transport talks to one server, Sentinel group or cluster. Its calls keep working after Close.
type Transport struct {
	merge    Merger
	slotted  atomic.Bool
	mail     *mail
	only     *node         // nil on a cluster
	cluster  clusterClient // nil otherwise
	routing  *lane[routed]
	nodesMu  sync.Mutex
	nodes    map[string]*node // by address; guarded by nodesMu
	channels string
}

// New returns a transport over rdb, whose inbox channels start with channelPrefix. It does no I/O.
func New(rdb redis.UniversalClient, channelPrefix string, merge Merger, tasks *Tasks) (*Transport, error) {
	if err := checkClient(rdb); err != nil {
		return nil, err
	}
	t := &Transport{merge: merge, mail: newMail(tasks), channels: channelPrefix}
	if cluster, ok := rdb.(clusterClient); ok {
		t.cluster = cluster
		t.slotted.Store(true)
		t.nodes = make(map[string]*node)
		t.routing = newLane(t.route, routed.fail)
	} else {
		t.only = t.newNode(rdb)
	}
	return t, nil
}

// Send starts call and returns at once.
func (t *Transport) Send(class Class, call Call) {
	if t.only != nil {
		t.only.lane(class).add(call)
		return
	}
	// Finding the node may need I/O, which is not for the caller's goroutine.
	t.routing.add(routed{class, call})
}

// Listen delivers the messages for id to messages, dropping one that finds it full. An empty message
// says that something may have changed or been missed.
func (t *Transport) Listen(id string, messages chan<- string) { t.mail.listen(id, messages) }

// Unlisten undoes Listen.
func (t *Transport) Unlisten(id string) { t.mail.unlisten(id) }

// Close ends the subscriptions.
func (t *Transport) Close() { t.mail.close() }

// background is the context of all I/O: a batch belongs to no single caller, and cancelling would not
// interrupt a read anyway.
var background = context.Background()

var errBacklog = errors.New("the connection to the server is stalled")
