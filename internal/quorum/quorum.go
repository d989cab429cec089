// Package quorum holds exclusive locks on a majority of independent servers (Redlock). It offers the calls of
// package protocol: each returns at once, and reports to a callback as soon as a majority has decided.
package quorum

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// closeLimit is how long Close waits for the servers that a majority left behind.
const closeLimit = 250 * time.Millisecond

// Quorum is the locks on a set of servers.
type Quorum struct {
	servers  []*member
	majority int
	tasks    transport.Tasks

	mu     sync.Mutex
	grants map[string]*grant // by id, while a request for it is under way
}

// A member is one of the servers.
type member struct {
	*protocol.Server
	// silent says that it has failed or kept a poll waiting, and has not answered since.
	silent  atomic.Bool
	backlog backlog
}

// New returns the locks on clients whose keys start with prefix. It does no I/O.
func New(clients []redis.UniversalClient, prefix string) (*Quorum, error) {
	if len(clients) < 3 {
		return nil, fmt.Errorf("a quorum needs at least three servers, and has %d", len(clients))
	}
	q := &Quorum{majority: len(clients)/2 + 1, grants: make(map[string]*grant)}
	var addresses []string
	for i, client := range clients {
		server, err := protocol.NewServer(client, prefix, &q.tasks)
		if err != nil {
			return nil, err
		}
		q.servers = append(q.servers, &member{Server: server})
		own := transport.Addresses(client)
		for _, address := range own {
			if slices.Contains(addresses, address) {
				return nil, fmt.Errorf("the quorum has the server %s twice", address)
			}
		}
		if reflect.ValueOf(client).Comparable() && slices.Contains(clients[:i], client) {
			return nil, fmt.Errorf("the quorum has its server number %d twice", i+1)
		}
		addresses = append(addresses, own...)
	}
	return q, nil
}

// spare is how many servers a majority can do without.
func (q *Quorum) spare() int { return len(q.servers) - q.majority }

// Listen does nothing: a quorum has no queue, and sends no notices.
func (*Quorum) Listen(string, chan<- string) {}

// Unlisten does nothing.
func (*Quorum) Unlisten(string) {}

// Close gives slow servers a moment to take the last releases. Calls keep working.
func (q *Quorum) Close() {
	for _, server := range q.servers {
		server.Close()
	}
	q.tasks.Wait(closeLimit)
}

var (
	// inOrder never has two tries in flight, so that a later request for the same grant runs after them.
	inOrder = transport.Policy{Limit: 10 * time.Second}
	// insistently is for requests that are harmless in any order. It does not wait for a silent one to fail.
	insistently = transport.Policy{Limit: 5 * time.Second, Patience: time.Second}
)

// ask sends one server a request, and again if the reply is lost.
func ask[T any](m *member, policy transport.Policy, send func(done func(T, error))) (value T, resent bool, err error) {
	if err := m.backlog.enter(); err != nil {
		return value, false, err
	}
	defer func() { m.backlog.leave(err == nil) }()
	return transport.Resend(context.Background(), policy, send)
}
