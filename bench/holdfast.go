package main

import (
	"context"

	"github.com/holdfast-go/holdfast"
)

// holdfastWith leaves every setting of go-redis at its default, and every one of holdfast but for opts. use may be nil.
func holdfastWith(use func(*holdfast.Client) call, opts ...holdfast.ClientOption) connector {
	return func(e endpoint) (client, error) {
		rdb := endpoint{addrs: e.addrs}.goRedis()
		locks, err := holdfast.New(rdb, opts...)
		if err != nil {
			rdb.Close()
			return client{}, err
		}
		c := client{mutex: plainLocks(locks), close: func() {
			locks.Close()
			rdb.Close()
		}}
		if use != nil {
			c.call = use(locks)
		}
		return c, nil
	}
}

func plainLocks(locks *holdfast.Client) mutexes {
	return func(name string) mutex { return &holdfastMutex{locks: locks, name: name} }
}

func do(locks *holdfast.Client) call {
	return func(ctx context.Context, name string, work func() error) error {
		return locks.Do(ctx, name, func(context.Context, *holdfast.Lease) error { return work() })
	}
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
