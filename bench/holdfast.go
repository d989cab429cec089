package main

import (
	"context"

	"github.com/holdfast-go/holdfast"
)

// connectHoldfast leaves every setting of go-redis and of holdfast at its default, but for recovery.
func connectHoldfast(e endpoint) (client, error) {
	var opts []holdfast.ClientOption
	if e.recovery > 0 {
		opts = append(opts, holdfast.WithRecovery(e.recovery), holdfast.WithTTL(e.recovery))
	}
	rdb := endpoint{addrs: e.addrs}.goRedis()
	locks, err := holdfast.New(rdb, opts...)
	if err != nil {
		rdb.Close()
		return client{}, err
	}
	return client{
		mutex: func(name string) mutex { return &holdfastMutex{locks: locks, name: name} },
		close: func() {
			locks.Close()
			rdb.Close()
		},
		do: func(ctx context.Context, name string, work func(context.Context)) error {
			return locks.Do(ctx, name, func(ctx context.Context, _ *holdfast.Lease) error {
				work(ctx)
				return nil
			})
		},
		shutdown: locks.Shutdown,
	}, nil
}

type holdfastMutex struct {
	locks *holdfast.Client
	name  string
	lease *holdfast.Lease
}

func (m *holdfastMutex) acquire(ctx context.Context) (err error) {
	m.lease, err = m.locks.Acquire(ctx, m.name)
	return err
}

func (m *holdfastMutex) release(ctx context.Context) error { return m.lease.Release(ctx) }

func (m *holdfastMutex) lost() bool { return m.lease.Err() != nil }
