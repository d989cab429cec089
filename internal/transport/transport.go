// Package transport carries script calls to Redis and messages back. It knows go-redis's ways (batching,
// redirects, subscriptions, what an error means) and nothing of what the scripts mean.
//
// A request goes from this file to its node's lane (lane.go), where it waits for a sender. The sender takes a batch
// to the node (node.go), which runs it on one connection (exchange.go) that works (connections.go).
package transport

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/tasks"
)

// A Request is one script call. Its methods are called on the transport's goroutines, and must not block.
type Request interface {
	// Key picks the node on a cluster.
	Key() string
	Class() Class
	// Depart says that the request's turn has come. It returns false to call it off.
	Depart(Route) bool
	// Command builds the script call. It may be asked again, if the server turned the first away unrun.
	Command(Route) Command
}

// A Perishable request is of no use if it is answered after its deadline. The zero time is none.
type Perishable interface {
	Deadline() time.Time
}

// An Impatient request is told if it is most likely on a dead connection, while another would work. It still gets its
// result, which may also come first.
type Impatient interface {
	Overtaken()
}

// A Call is a request that takes its own result, for a sender that does not wait.
type Call interface {
	Request
	finisher
}

type finisher interface {
	// Finish is called once, whether or not the request has departed. It must not block.
	Finish(Result)
}

// A Result is a script's reply, or why there is none.
type Result struct {
	Reply []string
	Fault *store.Fault
	// Repeated says that a copy of the request went out first, on a connection that broke. Its fate is unknown.
	Repeated bool
	// Node is that of the route that the request took.
	Node string
	// Ended is no earlier than the reply or the fault. A batch reads the clock once for all its requests.
	Ended time.Time
}

// A Route is what a request needs to know of the way it travels.
type Route struct {
	// Node is the address of the cluster node that gets the request, and empty elsewhere.
	Node string
	// Slotted says that all keys of one command must share a cluster slot.
	Slotted bool
	// Inbox is this client's subscription on the server that gets the request.
	Inbox Subscription
	// Now is when the batch was put together.
	Now time.Time
}

// A Class is a kind of traffic.
type Class struct {
	// Renewals have lanes of their own, and so has each number of Replicas that must acknowledge the request.
	Renewal  bool
	Replicas int
	// Urgent requests leave before the others in their lane.
	Urgent bool
}

// A Merger joins some of a batch's requests into one command, and is then given the rest. It returns the zero value
// if that is no use.
type Merger func(route Route, requests []Request) Merged

// Merged stands for several requests.
type Merged struct {
	Command Command
	// Members are the indexes of those requests, in the command's order.
	Members []int
	// Split gives each member in turn the reply that it would have had alone, or nil if it has to go alone after all.
	Split func(reply []string, give func(member int, reply []string))
}

// Transport talks to one server, Sentinel group or cluster. Its calls keep working after Close.
type Transport struct {
	// Preloaded are the scripts that a server is to have before they are needed. It is set before the first call.
	Preloaded []*Script

	rdb redis.UniversalClient
	// namespace starts the names of the transport's own keys and channels.
	namespace string
	merge     Merger
	slotted   atomic.Bool
	mail      *mail
	only      *node         // nil on a cluster
	cluster   clusterClient // nil otherwise
	redirects *connections  // the cluster client's own
	routing   *lane         // of the requests whose node is not known yet
	// mapped says that go-redis has a map of the slots, and from then on finds a key's node without I/O.
	mapped  atomic.Bool
	nodes   atomic.Pointer[map[*redis.Client]*node]
	nodesMu sync.Mutex // is held to replace nodes
	// namesKept says that keepsKeyNames has found it so.
	namesKept atomic.Bool
}

// New returns a transport over rdb. It does no I/O.
func New(rdb redis.UniversalClient, namespace string, merge Merger, tasks *tasks.Group) (*Transport, error) {
	if err := checkClient(rdb); err != nil {
		return nil, err
	}
	t := &Transport{rdb: rdb, namespace: namespace, merge: merge, mail: newMail(tasks)}
	if cluster, ok := rdb.(clusterClient); ok {
		t.cluster = cluster
		t.redirects = newConnections(cluster, nil)
		t.slotted.Store(true)
		t.nodes.Store(&map[*redis.Client]*node{})
		t.routing = newLane(router{t}, laneConfig{eagerSenders: 1, minLimit: maxLimit})
	} else {
		t.only = t.newNode(rdb, "")
	}
	return t, nil
}

// Send starts call and returns at once.
func (t *Transport) Send(call Call) { t.enqueue(job{request: call, finisher: call}) }

// SendAll is Send for calls that are to share a batch where they can. None is a renewal, or waits for replicas.
func (t *Transport) SendAll(calls []Call) {
	byNode := map[*node][]job{}
	for _, call := range calls {
		if n := t.knownNode(call.Key()); n != nil {
			byNode[n] = append(byNode[n], job{request: call, finisher: call})
		} else {
			t.Send(call)
		}
	}
	for n, jobs := range byNode {
		n.plain.add(jobs[0].request.Class().Urgent, jobs...)
	}
}

// SendAfter sends a call again, whose earlier try has had that result.
func (t *Transport) SendAfter(call Call, earlier Result) {
	t.enqueue(job{request: call, finisher: call, repeated: earlier.Repeated})
}

// Do sends a request and waits for its result. The Redis client's timeouts limit that.
func (t *Transport) Do(request Request) Result {
	done := make(resultChannel, 1)
	t.enqueue(job{request: request, finisher: done})
	return <-done
}

type resultChannel chan Result

func (c resultChannel) Finish(result Result) { c <- result }

// A job is a request in the transport's care.
type job struct {
	request  Request
	finisher finisher
	repeated bool          // see Result
	queued   time.Duration // on its lane's clock
}

func (j job) finish(result Result) {
	result.Repeated = result.Repeated || j.repeated
	if result.Ended.IsZero() {
		result.Ended = time.Now()
	}
	j.finisher.Finish(result)
}

func (j job) perishesBetween(from, to time.Time) bool {
	perishable, ok := j.request.(Perishable)
	return ok && perishable.Deadline().After(from) && perishable.Deadline().Before(to)
}

// drop finishes a job that has not been sent.
func (j job) drop(err error) {
	fault := classify(err)
	fault.Fate = store.NotSent
	j.finish(Result{Fault: fault})
}

var (
	errStalled = errors.New("the connection to the server is stalled")
	calledOff  = &store.Fault{Err: errors.New("the request was no longer needed"), Fate: store.NotSent}
)

func (t *Transport) enqueue(j job) {
	if n := t.knownNode(j.request.Key()); n != nil {
		n.enqueue(j)
	} else {
		t.routing.add(j.request.Class().Urgent, j)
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

// IsSlotted reports whether all keys of one command must share a cluster slot.
func (t *Transport) IsSlotted() bool { return t.slotted.Load() }

// LastReply is when the node that has key last answered a request of the zero class, or the zero time.
func (t *Transport) LastReply(key string) time.Time {
	if n := t.knownNode(key); n != nil {
		return n.plain.lastReplyTime()
	}
	return time.Time{}
}

// nodeWith may have to ask the cluster which node has key.
func (t *Transport) nodeWith(ctx context.Context, key string) (*node, error) {
	if t.only != nil {
		return t.only, nil
	}
	primary, err := t.cluster.MasterForKey(ctx, key)
	if err != nil {
		return nil, err
	}
	return t.nodeFor(primary), nil
}

// TakeConnection is for a transaction on key, which holds a connection for several round trips. It waits in turn until
// one is to spare, or ctx ends.
func (t *Transport) TakeConnection(ctx context.Context, key string) (giveBack func(), err error) {
	n, err := t.nodeWith(ctx, key)
	if err != nil {
		return nil, err
	}
	return n.budget.takeForTransaction(ctx)
}

// background is the context of all I/O: a batch belongs to no single caller, and cancelling would not
// interrupt a read anyway.
var background = context.Background()
