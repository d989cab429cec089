// Package transport carries script calls to Redis and messages back. It knows go-redis's ways (batching,
// redirects, subscriptions, what an error means) and nothing of what the scripts mean.
package transport

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/tasks"
)

// A Call is one request. Its methods are called on the transport's goroutines, and must not block.
type Call interface {
	// Key picks the node on a cluster.
	Key() string
	// Depart says that the call's turn has come. It returns false to call it off.
	Depart() bool
	// Command builds the script call. It may be asked again, if the server turned the first away unrun.
	Command(Route) Command
	// Finish is called once, whether or not the call has departed.
	Finish(Route, Result)
}

// A Result is a script's reply, or why there is none.
type Result struct {
	Reply []string
	Fault *store.Fault
	// Repeated says that a copy of the request went out first, on a connection that broke. Its fate is unknown.
	Repeated bool
}

// A Route is what a call needs to know of the way it travels.
type Route struct {
	// Node is the address of the cluster node that gets the call, and empty elsewhere.
	Node string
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
type Merger func(route Route, calls []Call) (merged Merged, others []Call)

// Merged stands for several calls. The zero value stands for none.
type Merged struct {
	Command Command
	// Finish finishes the calls that the reply decides, and returns the rest, which then go one by one.
	Finish func(reply []string) (rest []Call)
	// Calls are the calls that Command stands for.
	Calls []Call
}

// Transport talks to one server, Sentinel group or cluster. Its calls keep working after Close.
type Transport struct {
	// namespace starts the names of the transport's own keys and channels.
	namespace string
	merge     Merger
	slotted   atomic.Bool
	mail      *mail
	only      *node         // nil on a cluster
	cluster   clusterClient // nil otherwise
	routing   *lane[routed]
	// mapped says that go-redis has a map of the slots, and from then on finds a key's node without I/O.
	mapped  atomic.Bool
	nodes   atomic.Pointer[map[*redis.Client]*node]
	nodesMu sync.Mutex // is held to replace nodes
}

// New returns a transport over rdb. It does no I/O.
func New(rdb redis.UniversalClient, namespace string, merge Merger, tasks *tasks.Group) (*Transport, error) {
	if err := checkClient(rdb); err != nil {
		return nil, err
	}
	t := &Transport{namespace: namespace, merge: merge, mail: newMail(tasks)}
	if cluster, ok := rdb.(clusterClient); ok {
		t.cluster = cluster
		t.slotted.Store(true)
		t.nodes.Store(&map[*redis.Client]*node{})
		t.routing = newLane(t.route, routed.fail)
	} else {
		t.only = t.newNode(rdb, "")
	}
	return t, nil
}

// Send starts call and returns at once.
func (t *Transport) Send(class Class, call Call) {
	if n := t.knownNode(call.Key()); n != nil {
		n.lane(class).add(call)
	} else {
		t.routing.add(routed{class, call})
	}
}

// knownNode returns nil if finding the node may need I/O, which is not for the caller's goroutine.
func (t *Transport) knownNode(key string) *node {
	if t.only == nil && t.mapped.Load() {
		if primary, err := t.cluster.MasterForKey(background, key); err == nil {
			return t.nodeFor(primary)
		}
	}
	return t.only
}

// Listen delivers the messages for id. An empty message says that something may have changed or been missed.
func (t *Transport) Listen(id string, recipient Recipient) { t.mail.listen(id, recipient) }

// CommonChannel is the one that every inbox listens to, beside its own.
func (t *Transport) CommonChannel() string { return t.namespace + "inbox:all" }

// OpenInbox subscribes on the node that has key, unless that has been done.
func (t *Transport) OpenInbox(key string) {
	if n := t.knownNode(key); n != nil && n.inbox.live.Load() == nil {
		n.inbox.open()
	}
}

// Unlisten undoes Listen. A message that is being delivered may still arrive.
func (t *Transport) Unlisten(id string, recipient Recipient) { t.mail.unlisten(id, recipient) }

// Close ends the subscriptions.
func (t *Transport) Close() { t.mail.close() }

// background is the context of all I/O: a batch belongs to no single caller, and cancelling would not
// interrupt a read anyway.
var background = context.Background()

var (
	errBacklog   = errors.New("the connection to the server is stalled")
	errCalledOff = errors.New("the request was no longer needed")
)

// drop finishes a call that has not been sent.
func drop(call Call, err error) {
	fault := classify(err)
	fault.Fate = store.NotSent
	call.Finish(Route{}, Result{Fault: fault})
}
