package main

// with-release makes a copy of this file for an earlier release, so it may use only what the first release had.

import (
	"context"

	"github.com/holdfast-go/holdfast"
)

// openHoldfast leaves every setting of go-redis and of holdfast at its default.
func openHoldfast(addrs []string, opts ...holdfast.ClientOption) (locks *holdfast.Client, closeAll func(), err error) {
	rdb := endpoint{addrs: addrs}.goRedis()
	if locks, err = holdfast.New(rdb, opts...); err != nil {
		rdb.Close()
		return nil, nil, err
	}
	return locks, func() { locks.Close(); rdb.Close() }, nil
}

func connectHoldfast(e endpoint) (client, error) {
	locks, closeAll, err := openHoldfast(e.addrs)
	return client{func(name string) mutex { return &holdfastMutex{locks: locks, name: name} }, closeAll}, err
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
