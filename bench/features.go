package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
)

const manyCallers = 256

// A feature is a kind of call whose rate is compared with a rival's, for one caller and for many.
type feature struct {
	name, title string
	topology    topology
	ours        connector
	rival       contender
	keepsName   bool
	// many, if set, takes the place of manyCallers.
	many int
	// alone and together are the targets for the two, as in a workload's overPeers.
	alone, together float64
}

var plainLock = contender{name: "plain-lock", peer: true, connect: holdfastWith(nil)}

var features = []feature{
	{name: "read", title: "Read locks on one name", ours: holdfastWith(share(holdfast.Shared())), rival: plainLock, together: 0.35},
	{name: "semaphore", title: "A semaphore with room", ours: holdfastWith(share(holdfast.Semaphore(1000))), rival: plainLock, together: 0.35},
	{name: "once", title: "`Once`, uncontended", ours: holdfastWith(once), rival: plainLock},
	{name: "quorum", title: "A quorum of three", topology: threeServers, ours: connectQuorum, rival: quorumRedsync(eagerly...), alone: 0.6, together: 1},
	{name: "all-10", title: "`DoAll` of 10", ours: holdfastWith(doAll(10)), rival: redislockWith(obtainMulti(10)), many: 64, alone: 0.5, together: 0.5},
	{name: "all-100", title: "`DoAll` of 100", ours: holdfastWith(doAll(100)), rival: redislockWith(obtainMulti(100)), many: 16, alone: 0.5, together: 0.5},
	{name: "refused", title: "A refused `TryAcquire`", ours: holdfastWith(tryInVain), rival: redislockWith(obtainInVain), keepsName: true, alone: 0.7, together: 0.7},
	{name: "extend", title: "`Extend`", ours: holdfastWith(extend), rival: redislockWith(refresh), keepsName: true, alone: 0.7, together: 0.7},
	{name: "transaction", title: "`TxPipelined`", ours: holdfastWith(transact), rival: plainLock, keepsName: true},
}

// featureWorkloads has each feature's two sizes under one name.
func featureWorkloads() (all []workload) {
	for _, f := range features {
		w := workload{name: f.name, topology: f.topology, keepsName: f.keepsName, isFeature: true}
		w.lineup = []contender{{name: holdfastName, connect: f.ours}, f.rival}
		alone, together := w, w
		alone.title, alone.callers, alone.overPeers = f.title+", one caller", 1, f.alone
		together.callers, together.overPeers = cmp.Or(f.many, manyCallers), f.together
		together.title = fmt.Sprintf("%s, %d goroutines", f.title, together.callers)
		all = append(all, alone, together)
	}
	return all
}

func share(mode holdfast.Option) func(*holdfast.Client) call {
	return func(locks *holdfast.Client) call {
		return func(ctx context.Context, _ string, work func() error) error {
			lease, err := locks.Acquire(ctx, "shared", mode)
			if err != nil {
				return err
			}
			return errors.Join(work(), lease.Release(ctx))
		}
	}
}

func once(locks *holdfast.Client) call {
	return func(ctx context.Context, name string, work func() error) error {
		_, err := locks.Once(ctx, name, ttl, func(context.Context, *holdfast.Lease) error { return work() })
		return err
	}
}

func doAll(size int) func(*holdfast.Client) call {
	return func(locks *holdfast.Client) call {
		return func(ctx context.Context, name string, work func() error) error {
			return locks.DoAll(ctx, numbered(name+":", size), func(context.Context, *holdfast.Group) error { return work() })
		}
	}
}

func obtainMulti(size int) func(*redislock.Client) call {
	return func(locks *redislock.Client) call {
		return func(ctx context.Context, name string, work func() error) error {
			lock, err := locks.ObtainMulti(ctx, numbered(name+":", size), ttl, nil)
			if err != nil {
				return err
			}
			return errors.Join(work(), lock.Release(ctx))
		}
	}
}

// whileHeld returns a call that takes a name's lock the first time, keeps it, and uses it each time.
func whileHeld[Lock any](take func(ctx context.Context, name string) (Lock, error), use func(context.Context, Lock) error) call {
	var held sync.Map
	return func(ctx context.Context, name string, work func() error) error {
		lock, ok := held.Load(name)
		if !ok {
			taken, err := take(context.WithoutCancel(ctx), name)
			if err != nil {
				return err
			}
			lock = taken
			held.Store(name, taken)
		}
		return errors.Join(use(ctx, lock.(Lock)), work())
	}
}

func onLease(locks *holdfast.Client, use func(context.Context, *holdfast.Lease) error) call {
	return whileHeld(func(ctx context.Context, name string) (*holdfast.Lease, error) { return locks.Acquire(ctx, name) }, use)
}

func onRedislock(locks *redislock.Client, use func(context.Context, *redislock.Lock) error) call {
	return whileHeld(func(ctx context.Context, name string) (*redislock.Lock, error) {
		return locks.Obtain(ctx, name, ttl, nil)
	}, use)
}

func expect(err, wanted error) error {
	if !errors.Is(err, wanted) {
		return fmt.Errorf("got %v in place of %w", err, wanted) //nolint:errorlint // it may be nil
	}
	return nil
}

func tryInVain(locks *holdfast.Client) call {
	return onLease(locks, func(ctx context.Context, lease *holdfast.Lease) error {
		_, err := locks.TryAcquire(ctx, lease.Name())
		return expect(err, holdfast.ErrLocked)
	})
}

func obtainInVain(locks *redislock.Client) call {
	return onRedislock(locks, func(ctx context.Context, lock *redislock.Lock) error {
		_, err := locks.Obtain(ctx, lock.Key(), ttl, nil)
		return expect(err, redislock.ErrNotObtained)
	})
}

func extend(locks *holdfast.Client) call {
	return onLease(locks, func(ctx context.Context, lease *holdfast.Lease) error { return lease.Extend(ctx, ttl) })
}

func refresh(locks *redislock.Client) call {
	return onRedislock(locks, func(ctx context.Context, lock *redislock.Lock) error { return lock.Refresh(ctx, ttl, nil) })
}

func transact(locks *holdfast.Client) call {
	return onLease(locks, func(ctx context.Context, lease *holdfast.Lease) error {
		_, err := lease.TxPipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Incr(ctx, "counter").Err() })
		return err
	})
}

func redislockWith(use func(*redislock.Client) call) contender {
	return contender{name: redislockName, peer: true, connect: func(e endpoint) (client, error) {
		rdb := e.goRedis()
		return client{call: use(redislock.New(rdb)), close: func() { rdb.Close() }}, nil
	}}
}

// separately returns a client of each server, and what closes them.
func (e endpoint) separately() (clients []redis.UniversalClient, closeAll func()) {
	for _, addr := range e.addrs {
		clients = append(clients, endpoint{addrs: []string{addr}, poolSize: e.poolSize}.goRedis())
	}
	return clients, func() {
		for _, rdb := range clients {
			rdb.Close()
		}
	}
}

func connectQuorum(e endpoint) (client, error) {
	servers, closeAll := endpoint{addrs: e.addrs}.separately()
	locks, err := holdfast.NewQuorum(servers)
	if err != nil {
		closeAll()
		return client{}, err
	}
	return client{mutex: plainLocks(locks), close: func() {
		locks.Close()
		closeAll()
	}}, nil
}

func quorumRedsync(opts ...redsync.Option) contender {
	return contender{name: redsyncName, peer: true, connect: func(e endpoint) (client, error) {
		servers, closeAll := e.separately()
		var pools []redsyncredis.Pool
		for _, rdb := range servers {
			pools = append(pools, goredis.NewPool(rdb))
		}
		return client{mutex: redsyncMutexesOn(pools, opts), close: closeAll}, nil
	}}
}
