package main

import (
	"context"

	"github.com/holdfast-go/holdfast"
)

// holdfastWith leaves every setting of go-redis at its default, and every one of holdfast but for opts.
func holdfastWith(use func(*holdfast.Client) mutexes, opts ...holdfast.ClientOption) func(endpoint) (client, error) {
	return func(e endpoint) (client, error) {
		rdb := endpoint{addrs: e.addrs}.goRedis()
		locks, err := holdfast.New(rdb, opts...)
		if err != nil {
			rdb.Close()
			return client{}, err
		}
		return client{mutex: use(locks), close: func() {
			locks.Close()
			rdb.Close()
		}}, nil
	}
}

func plainLocks(locks *holdfast.Client) mutexes {
	return func(name string) mutex { return &holdfastMutex{locks: locks, name: name} }
}

func doLocks(locks *holdfast.Client) mutexes {
	return func(name string) mutex { return &doMutex{holdfastMutex{locks: locks, name: name}} }
}

type doMutex struct{ holdfastMutex }

func (m *doMutex) run(ctx context.Context, work func() error) error {
	return m.locks.Do(ctx, m.name, func(context.Context, *holdfast.Lease) error { return work() })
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
