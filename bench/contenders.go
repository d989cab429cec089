package main

import (
	"context"
	"math"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/holdfast-go/holdfast"
)

const (
	// ttl is holdfast's default, given to every contender.
	ttl        = 20 * time.Second
	retryDelay = time.Millisecond
)

const (
	holdfastName    = "holdfast"
	doName          = "holdfast-do"
	noRecoveryName  = "holdfast-no-recovery"
	redsyncName     = "redsync"
	redislockName   = "redislock"
	rueidislockName = "rueidislock"
)

type contender struct {
	name string
	peer bool
	// needsSharing marks a setting that can help only where callers share a client.
	needsSharing bool
	// strandsWaiters marks a lock that can leave a waiter asleep on a free name. Such a waiter is
	// cancelled and reported, where it would otherwise fail the run.
	strandsWaiters bool
	connect        connector
}

type connector func(endpoint) (client, error)

var (
	plainHoldfast  = contender{name: holdfastName, connect: holdfastWith(nil)}
	noRecovery     = contender{name: noRecoveryName, connect: holdfastWith(nil, holdfast.WithRecovery(0))}
	plainRedsync   = contender{name: redsyncName, peer: true, connect: pooled(redsyncMutexes)}
	bothRecoveries = []contender{plainHoldfast, noRecovery}
)

var everybody = []contender{
	plainHoldfast,
	{name: doName, connect: holdfastWith(do)},
	noRecovery,
	plainRedsync,
	{name: "redsync-autopipeline", peer: true, needsSharing: true, connect: autoPipelined(redsyncMutexes)},
	{name: redislockName, peer: true, connect: pooled(redislockMutexes)},
	{name: "redislock-autopipeline", peer: true, needsSharing: true, connect: autoPipelined(redislockMutexes)},
	{name: rueidislockName, peer: true, strandsWaiters: true, connect: connectRueidislock},
}

// An endpoint is one server, or the nodes of a cluster.
type endpoint struct {
	addrs    []string
	poolSize int
}

func (e endpoint) goRedis() redis.UniversalClient {
	return redis.NewUniversalClient(&redis.UniversalOptions{Addrs: e.addrs, PoolSize: e.poolSize})
}

type client struct {
	mutex mutexes
	// call, if set, is what a workload repeats in place of a mutex's pair.
	call  call
	close func()
}

// A call is one use of a name, with the work inside.
type call func(ctx context.Context, name string, work func() error) error

type mutexes func(name string) mutex

// A mutex is one caller's way to one name. It keeps the grant, so that the harness allocates nothing for it.
type mutex interface {
	acquire(ctx context.Context) error
	release(ctx context.Context) error
}

// A renewing mutex keeps its lock by itself, and knows when it has failed to.
type renewing interface{ lost() bool }

func pooled(on func(redis.UniversalClient) mutexes) connector {
	return func(e endpoint) (client, error) {
		rdb := e.goRedis()
		return client{mutex: on(rdb), close: func() { rdb.Close() }}, nil
	}
}

func autoPipelined(on func(redis.UniversalClient) mutexes) connector {
	return func(e endpoint) (client, error) {
		rdb := e.goRedis()
		pipeliner, err := rdb.AutoPipeline()
		if err != nil {
			rdb.Close()
			return client{}, err
		}
		return client{mutex: on(pipeliner), close: func() { rdb.Close() }}, nil
	}
}

var eagerly = []redsync.Option{redsync.WithRetryDelay(retryDelay)}

func redsyncMutexes(rdb redis.UniversalClient) mutexes {
	return redsyncMutexesOn([]redsyncredis.Pool{goredis.NewPool(rdb)}, eagerly)
}

func redsyncMutexesOn(pools []redsyncredis.Pool, opts []redsync.Option) mutexes {
	locks := redsync.New(pools...)
	opts = append([]redsync.Option{redsync.WithExpiry(ttl), redsync.WithTries(math.MaxInt)}, opts...)
	return func(name string) mutex { return redsyncMutex{locks.NewMutex(name, opts...)} }
}

type redsyncMutex struct{ *redsync.Mutex }

func (m redsyncMutex) acquire(ctx context.Context) error { return m.LockContext(ctx) }

func (m redsyncMutex) release(ctx context.Context) error {
	_, err := m.UnlockContext(ctx)
	return err
}

func redislockMutexes(rdb redis.UniversalClient) mutexes {
	locks := redislock.New(rdb)
	options := &redislock.Options{RetryStrategy: redislock.LinearBackoff(retryDelay)}
	return func(name string) mutex { return &redislockMutex{locks: locks, options: options, name: name} }
}

type redislockMutex struct {
	locks   *redislock.Client
	options *redislock.Options
	name    string
	lock    *redislock.Lock
}

func (m *redislockMutex) acquire(ctx context.Context) (err error) {
	m.lock, err = m.locks.Obtain(ctx, m.name, ttl, m.options)
	return err
}

func (m *redislockMutex) release(ctx context.Context) error { return m.lock.Release(ctx) }

func connectRueidislock(e endpoint) (client, error) {
	locks, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption:   rueidis.ClientOption{InitAddress: e.addrs, ForceSingleClient: len(e.addrs) == 1},
		KeyMajority:    1,
		NoLoopTracking: true,
		KeyValidity:    ttl,
		// This limits each request, to 20 ms by default. Beyond the caller's own deadline it costs no timer.
		TryNextAfter: math.MaxInt64,
	})
	if err != nil {
		return client{}, err
	}
	return client{mutex: func(name string) mutex { return &rueidisMutex{locks: locks, name: name} }, close: locks.Close}, nil
}

type rueidisMutex struct {
	locks  rueidislock.Locker
	name   string
	held   context.Context
	unlock context.CancelFunc
}

func (m *rueidisMutex) acquire(ctx context.Context) (err error) {
	m.held, m.unlock, err = m.locks.WithContext(ctx, m.name)
	return err
}

func (m *rueidisMutex) release(context.Context) error {
	m.unlock() // returns once the server has answered
	return nil
}

func (m *rueidisMutex) lost() bool { return m.held.Err() != nil }
