// Package holdfasttest gives a test working locks with no Redis to install: a real client on a server that runs
// inside the test's process.
package holdfasttest

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/embedded"
)

// Locks is a client with a server of its own. Give Client to the code under test.
type Locks struct {
	*holdfast.Client

	t      testing.TB
	rdb    *redis.Client
	outage *outage

	mu     sync.Mutex // guards leases
	leases map[*holdfast.Lease]struct{}
}

// New starts an empty server on a free loopback port and returns a client of it. Both end with the test.
// Locks expire in real time.
func New(t testing.TB, opts ...holdfast.ClientOption) *Locks {
	t.Helper()
	server, err := embedded.Start("127.0.0.1:0")
	if err != nil {
		t.Fatalf("holdfasttest: cannot start the server: %v", err)
	}
	t.Cleanup(server.Close)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	t.Cleanup(func() { _ = rdb.Close() })

	l := &Locks{t: t, rdb: rdb, outage: new(outage), leases: map[*holdfast.Lease]struct{}{}}
	rdb.AddHook(l.outage)
	l.Client, err = holdfast.New(rdb, append([]holdfast.ClientOption{holdfast.WithObserver(l.track)}, opts...)...)
	if err != nil {
		t.Fatalf("holdfasttest: %v", err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// Redis returns the client of the server that has the locks, for the code under test to keep its data in.
func (l *Locks) Redis() *redis.Client { return l.rdb }

// Lose takes a lock from its holders, as an eviction or a failover would. When it returns, the lock is free for the
// next waiter, and this client's leases on it and their contexts have ended with [holdfast.ErrLost]. A holder on
// another client of [Locks.Redis] finds out a moment later, as after [holdfast.Client.ForceRelease].
//
// It fails the test if the lock is not held. It may be called from any goroutine.
func (l *Locks) Lose(name string) {
	l.t.Helper()
	ctx := context.Background()
	leases := l.leasesOn(name)
	holders, err := l.RevokeHolders(ctx, name, holdfast.Revocation{Force: true})
	if err != nil {
		l.t.Errorf("holdfasttest: %v", err)
		return
	}
	if len(holders) == 0 && len(leases) == 0 {
		l.t.Errorf("holdfasttest: cannot lose %q, which is not held", name)
		return
	}
	for _, lease := range leases {
		if err := lease.Renew(ctx); !errors.Is(err, holdfast.ErrLost) {
			l.t.Errorf("holdfasttest: a lease on %q was not lost: its renewal gave %v", name, err)
		}
	}
}

func (l *Locks) leasesOn(name string) (leases []*holdfast.Lease) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for lease := range l.leases {
		if lease.Name() == name && lease.Context().Err() == nil {
			leases = append(leases, lease)
		}
	}
	return leases
}

// track remembers each lease until it ends, since the code under test keeps its leases to itself.
func (l *Locks) track(event holdfast.Event) {
	if event.Kind != holdfast.EventGranted {
		return
	}
	lease, ok := holdfast.FromContext(event.Context, event.Name)
	if !ok {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.leases[lease] = struct{}{}
	context.AfterFunc(lease.Context(), func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.leases, lease)
	})
}
