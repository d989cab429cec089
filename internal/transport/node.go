package transport

import (
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/store"
)

// maxMerged keeps one script short, and lets the server work on one batch while the client reads another.
const maxMerged = 128

// A node is one primary. Each has lanes of its own, so that a dead one delays no other.
type node struct {
	transport   *Transport
	address     string // on a cluster
	rdb         redis.UniversalClient
	connections *connections
	budget      budget
	inbox       *inbox
	keyspace    keyspace
	preloading  atomic.Bool

	// plain is the lane of the zero Class, which has nearly all the traffic.
	plain *lane
	mu    sync.Mutex
	lanes map[Class]*lane
}

func (t *Transport) newNode(rdb redis.UniversalClient, address string) *node {
	n := &node{transport: t, address: address, rdb: rdb, budget: newBudget(rdb), lanes: make(map[Class]*lane)}
	n.inbox = &inbox{node: n, mail: t.mail}
	n.connections = newConnections(rdb, t.mail.open.Done())
	n.connections.overtaken = n.forsake
	n.connections.lackedScript = n.preload
	n.connections.scarcity.giveWay = n.inbox.giveWay
	n.plain = n.newLane(Class{})
	return n
}

// forsake has every lane go on without the batches that have been under way for so long.
func (n *node) forsake(age time.Duration) {
	n.mu.Lock()
	lanes := slices.AppendSeq([]*lane{n.plain}, maps.Values(n.lanes))
	n.mu.Unlock()
	for _, l := range lanes {
		for _, request := range l.forsake(age) {
			request.Overtaken()
		}
	}
}

func (n *node) newLane(class Class) *lane {
	// Four half batches keep the server and the callers busy at once. Two whole ones leave each waiting for the other.
	config := laneConfig{eagerSenders: 2, fullBatch: maxMerged / 2, minLimit: minLimit, permits: n.budget.others, connections: n.connections}
	if class.Renewal {
		// They give way to nothing: when replies are slow, it is the other lanes that hold back.
		config = laneConfig{eagerSenders: 2, minLimit: maxSenders * maxMerged, gathers: true}
	}
	if n.address != "" {
		config.eagerSenders, config.fullBatch = 1, 0 // the other nodes keep the client busy meanwhile, and the batches are twice as large
	}
	return newLane(nodeCarrier{n, class.Replicas}, config)
}

func (n *node) enqueue(j job) {
	class := j.request.Class()
	n.lane(Class{Renewal: class.Renewal, Replicas: class.Replicas}).add(class.Urgent, j)
}

func (n *node) lane(class Class) *lane {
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
	return Route{Node: n.address, Slotted: n.transport.slotted.Load(), Inbox: n.inbox.subscription(), Now: time.Now()}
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

// A nodeCarrier runs the batches of one of a node's lanes.
type nodeCarrier struct {
	*node
	replicas int
}

func (c nodeCarrier) depart(jobs []job) []job {
	route := c.route()
	return slices.DeleteFunc(jobs, func(j job) bool {
		if j.request.Depart(route) {
			return false
		}
		j.finish(Result{Fault: calledOff})
		return true
	})
}

// carry merges what it can. The jobs that a merged call does not settle go alone, in a second round trip.
func (c nodeCarrier) carry(jobs []job) (took time.Duration, answered bool) {
	var merged []mergedJobs
	if len(jobs) > 1 && c.replicas == 0 && c.isOneKeyspace() {
		merged, jobs = c.mergeJobs(jobs)
	}
	began := time.Now()
	route, results := c.roundTrip(merged, jobs)
	took = time.Since(began)
	answered = results[0].Fault == nil || results[0].Fault.Fate == store.Answered

	again := c.finishAll(route, merged, jobs, results)
	for len(again) > 0 {
		route, results = c.roundTrip(nil, again)
		again = c.finishAll(route, nil, again, results)
	}
	return took, answered
}

// mergedJobs is a merged call, with the jobs that its Members point to.
type mergedJobs struct {
	Merged
	jobs []job
}

func (n *node) mergeJobs(jobs []job) (merged []mergedJobs, alone []job) {
	route := n.route()
	for chunk := range slices.Chunk(jobs, maxMerged) {
		for len(chunk) > 1 {
			m := mergedJobs{n.transport.merge(route, requestsOf(chunk)), chunk}
			if len(m.Members) == 0 {
				break
			}
			merged = append(merged, m)
			chunk = m.others()
		}
		alone = append(alone, chunk...)
	}
	return merged, alone
}

func requestsOf(jobs []job) []Request {
	requests := make([]Request, len(jobs))
	for i, j := range jobs {
		requests[i] = j.request
	}
	return requests
}

// others returns the jobs that are not members.
func (m mergedJobs) others() []job {
	var isMember [maxMerged]bool
	for _, member := range m.Members {
		isMember[member] = true
	}
	others := make([]job, 0, len(m.jobs)-len(m.Members))
	for i, j := range m.jobs {
		if !isMember[i] {
			others = append(others, j)
		}
	}
	return others
}

// roundTrip returns the results of the lone jobs, and then those of the merged calls.
func (c nodeCarrier) roundTrip(merged []mergedJobs, alone []job) (Route, []Result) {
	route := c.route()
	commands := make([]Command, 0, 1) // which needs no allocation while there is one
	for _, j := range alone {
		commands = append(commands, j.request.Command(route))
	}
	for _, m := range merged {
		commands = append(commands, m.Command)
	}
	via := exchange{connections: c.connections, replicas: c.replicas}
	if len(alone) == 1 && len(merged) == 0 {
		via.caller = callerOf(alone[0].request)
	}
	return route, via.run(commands)
}

// finishAll hands out the results of a round trip, and returns the jobs that have yet to run.
func (n *node) finishAll(route Route, merged []mergedJobs, alone []job, results []Result) (again []job) {
	for i, m := range merged {
		again = append(again, n.finishMerged(m, results[len(alone)+i])...)
	}
	for i, j := range alone {
		result := results[i]
		result.Node = n.address
		switch {
		case result.Fault == nil:
			j.finish(result)
		case HasCode(result.Fault, "CROSSSLOT") && !route.Slotted:
			n.transport.slotted.Store(true)
			j.repeated = j.repeated || result.Repeated
			again = append(again, j)
		case n.transport.cluster != nil:
			n.transport.finishOnCluster(j, result)
		default:
			j.finish(explainRedirect(result))
		}
	}
	return again
}

func (n *node) finishMerged(m mergedJobs, result Result) (again []job) {
	fault := result.Fault
	if fault != nil && !fault.Permanent && n.transport.cluster != nil {
		n.transport.cluster.ReloadState(background)
	}
	result.Ended = time.Now()
	switch {
	case fault == nil && !result.Repeated:
		m.Split(result.Reply, func(member int, reply []string) {
			if j := m.jobs[m.Members[member]]; reply == nil {
				again = append(again, j)
			} else {
				j.finish(Result{Reply: reply, Node: n.address, Ended: result.Ended})
			}
		})
	case fault != nil && fault.Fate != store.Answered:
		for _, member := range m.Members {
			m.jobs[member].finish(result)
		}
	default:
		// One denied key refuses the whole command, and a second run of it cannot tell what the first did.
		// Alone, each job gets the answer that is its own.
		for _, member := range m.Members {
			j := m.jobs[member]
			j.repeated = result.Repeated
			again = append(again, j)
		}
	}
	return again
}
