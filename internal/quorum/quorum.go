// Package quorum holds exclusive locks on a majority of independent servers (Redlock). Its claim is one claim on
// each server, so every rule for one server holds here too. A call is over as soon as a majority has decided.
package quorum

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/tasks"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// closeLimit is how long Close waits for the servers that a majority left behind.
const closeLimit = 250 * time.Millisecond

// Quorum is a [store.Store].
type Quorum struct {
	servers []*member
	tasks   tasks.Group
	lines   lines
}

// A member is one of the servers.
type member struct {
	*protocol.Server
	// silent says that it has failed or kept a vote waiting, and has not answered since.
	silent atomic.Bool
}

func (m *member) answers() bool { return !m.silent.Load() }

// New returns the locks on clients. It does no I/O.
func New(clients []redis.UniversalClient, config protocol.Config) (*Quorum, error) {
	if len(clients) < 3 {
		return nil, fmt.Errorf("a quorum needs at least three servers, and has %d", len(clients))
	}
	q := &Quorum{lines: lines{byKey: make(map[string]*line)}}
	config.Tasks = &q.tasks // a dead server must not hold up the client's Close
	config.InQuorum = true
	var addresses []string
	for i, client := range clients {
		server, err := protocol.NewServer(client, config)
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

// Check is part of [store.Store].
func (q *Quorum) Check(request *store.Request) error {
	switch {
	case request.Mode != store.Exclusive:
		return unsupported(string(request.Mode) + " locks")
	case request.Replicas > 0:
		return unsupported("waiting for replicas")
	case request.MaxWaiters > 0:
		return unsupported("a bound on waiters, since it has no queue")
	case request.HeadStart > 0:
		return unsupported("a head start, since it has no queue")
	case request.Job:
		return unsupported("run-once jobs")
	}
	return q.servers[0].Check(request)
}

// Forget is part of [store.Store].
func (*Quorum) Forget(context.Context, string) *store.Fault {
	return &store.Fault{Err: unsupported("run-once jobs"), Fate: store.NotSent}
}

type unsupported string

func (u unsupported) Error() string { return "a quorum does not support " + string(u) }
func (unsupported) Unwrap() error   { return errors.ErrUnsupported }

// Close gives slow servers a moment to take the last releases.
func (q *Quorum) Close() {
	for _, server := range q.servers {
		server.Close()
	}
	q.tasks.Wait(closeLimit)
}
