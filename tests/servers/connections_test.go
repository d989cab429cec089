package servers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// occupyPools blocks every connection of a client's two pools, until the client is closed or the server hangs up.
func occupyPools(t *testing.T, rdb *redis.Client, key string) {
	t.Helper()
	patient := rdb.WithTimeout(0)
	for range rdb.Options().PoolSize {
		go patient.BLPop(context.Background(), 0, key)
	}
	for range rdb.Options().PipelinePoolSize {
		pipe := patient.Pipeline()
		pipe.BLPop(context.Background(), 0, key)
		go func() { _, _ = pipe.Exec(context.Background()) }()
	}
	testenv.Eventually(t, "the pools to be full", func() bool {
		stats := rdb.PoolStats()
		inUse := stats.TotalConns - stats.IdleConns + stats.PipelineStats.TotalConns - stats.PipelineStats.IdleConns
		return int(inUse) == rdb.Options().PoolSize+rdb.Options().PipelinePoolSize
	})
}

// checkLeaseWorks uses a lease in every way, and then its lock anew.
func checkLeaseWorks(t *testing.T, locks *holdfast.Client, lease *holdfast.Lease, dataKey string) {
	t.Helper()
	ctx := t.Context()
	must(t, lease.Renew(ctx))
	wantError(t, errOf(locks.TryAcquire(ctx, lease.Name())), holdfast.ErrLocked)
	must(t, errOf(lease.TxPipelined(ctx, increment(dataKey))))
	must(t, lease.Release(ctx))
	must(t, locks.Do(ctx, lease.Name(), nothing, holdfast.WithWait(0)))
}

// A redirector is a hook without which nothing connects.
type redirector struct {
	inspector
	to string
}

func (r redirector) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, _ string) (net.Conn, error) { return next(ctx, network, r.to) }
}

func TestConnectionsBesideAFullPoolAreSetUpAsItsOwn(t *testing.T) {
	t.Parallel()
	server, _ := testenv.NewTLSServer(t)
	options := server.Options()
	options.DB = 3
	admin := redis.NewClient(options)
	defer admin.Close()
	must(t, admin.Do(t.Context(), "acl", "setuser", "app", "on", ">secret", "~*", "&*", "+@all").Err())

	options = server.Options()
	options.Addr, options.DB, options.PoolSize, options.PipelinePoolSize = testenv.UnusedAddr(t), 3, 1, 1
	options.CredentialsProvider = func() (string, string) { return "app", "secret" }
	var connected atomic.Int64
	options.OnConnect = func(ctx context.Context, conn *redis.Conn) error {
		connected.Add(1)
		if user, err := conn.ACLWhoAmI(ctx).Result(); user != "app" {
			return fmt.Errorf("connected as %q: %w", user, err)
		}
		return nil
	}
	rdb := redis.NewClient(options)
	t.Cleanup(func() { rdb.Close() })
	rdb.AddHook(redirector{prefixer("shop:"), server.Addr()})
	locks := newLocks(t, rdb, holdfast.WithTTL(longTTL), noRecovery)
	lease := hold(t, locks, "job")
	occupyPools(t, rdb, "queue")
	checkLeaseWorks(t, locks, lease, "count")
	wantValue(t, admin, "shop:count", "1")
	if connected.Load() <= 2 {
		t.Errorf("OnConnect saw only the pools' %d connections", connected.Load())
	}
}

func TestFullPoolUnderSentinel(t *testing.T) {
	t.Parallel()
	sentinel := testenv.NewSentinel(t, 1)
	rdb := redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: testenv.SentinelMaster, SentinelAddrs: sentinel.Addrs(), PoolSize: 2, PipelinePoolSize: 1, MaxRetries: -1,
	})
	t.Cleanup(func() { rdb.Close() })
	locks := newLocks(t, rdb, holdfast.WithTTL(longTTL), noRecovery)
	lease := hold(t, locks, "job")
	occupyPools(t, rdb, "queue")
	checkLeaseWorks(t, locks, lease, "count")

	promoted := sentinel.Failover(sentinel.Primary()).Client()
	testenv.Eventually(t, "the client to hear of the failover", func() bool {
		stats := rdb.PoolStats()
		return stats.TotalConns == stats.IdleConns && stats.PipelineStats.TotalConns == 0
	})
	occupyPools(t, rdb, "queue")
	testenv.Eventually(t, "a lock on the new primary", func() bool {
		var isThere bool
		err := locks.Do(t.Context(), "later", func(ctx context.Context, _ *holdfast.Lease) error {
			isThere = promoted.Exists(ctx, "later").Val() == 1
			return nil
		})
		return err == nil && isThere
	})
}

func TestSilentConnectionsLeaveNoLock(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testenv.NewServer(t)
	proxy := testenv.NewProxy(t, server.Addr())
	options := proxy.Options()
	options.PoolSize, options.MinIdleConns = 20, 20
	rdb := redis.NewClient(options)
	t.Cleanup(func() { rdb.Close() })
	locks := newLocks(t, rdb, holdfast.WithTTL(longTTL))
	must(t, locks.Do(ctx, "job", func(context.Context, *holdfast.Lease) error {
		testenv.Eventually(t, "twenty connections", func() bool { return proxy.Conns() >= 20 })
		proxy.Silence()
		return nil
	}))
	awaitNoLockKeys(t, server.Client())
}

func TestFullPoolsOnACluster(t *testing.T) {
	t.Parallel()
	cluster := testenv.NewCluster(t)
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), PoolSize: 2, PipelinePoolSize: 1})
	t.Cleanup(func() { rdb.Close() })
	locks := newLocks(t, rdb, holdfast.WithTTL(longTTL))
	lease := hold(t, locks, "{cart}lock")
	node, err := rdb.MasterForKey(t.Context(), "{cart}")
	must(t, err)
	occupyPools(t, node, "{cart}queue")
	checkLeaseWorks(t, locks, lease, "{cart}count")
}

func TestServerThatTakesFewConnections(t *testing.T) {
	t.Parallel()
	for _, allowed := range []int{1, 2} {
		t.Run(strconv.Itoa(allowed), func(t *testing.T) {
			server := testenv.NewServer(t)
			admin := server.Client()
			testenv.Eventually(t, "the server to have one client", func() bool {
				return admin.InfoMap(t.Context(), "clients").Item("Clients", "connected_clients") == "1"
			})
			must(t, admin.ConfigSet(t.Context(), "maxclients", strconv.Itoa(1+allowed)).Err())
			locks := newLocks(t, server.Client(), holdfast.WithTTL(longTTL))
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			// Tries have no time to ride anything out, and a lock that was left would keep the waiters out for good.
			inParallel(t, 400, func(i int) error {
				return errors.Join(
					locks.Do(ctx, fmt.Sprint("own", i), nothing, holdfast.WithWait(0)),
					locks.Do(ctx, fmt.Sprint("job", i%80), func(ctx context.Context, lease *holdfast.Lease) error { return lease.Renew(ctx) }),
				)
			})
			if allowed == 1 && admin.InfoMap(ctx, "stats").Item("Stats", "rejected_connections") == "0" {
				t.Error("the server refused no connection")
			}
		})
	}
}

// The subscription has the one connection that the server allows, after the pool has lost its own.
func TestSubscriptionGivesWayToRequests(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testenv.NewServer(t)
	admin := server.Client()
	locks := newLocks(t, server.Client(), holdfast.WithTTL(longTTL))
	lease := hold(t, locks, "job")
	testenv.Eventually(t, "the lease to listen", func() bool { return len(admin.PubSubChannels(ctx, "*").Val()) > 0 })
	must(t, admin.ConfigSet(ctx, "maxclients", "2").Err())
	must(t, admin.ClientKillByFilter(ctx, "type", "normal").Err())
	must(t, lease.Release(ctx))
}

type traceKey struct{}

func TestHookSeesTheContextOfALoneCaller(t *testing.T) {
	t.Parallel()
	for name, prefix := range map[string]string{"plain": "", "beside a hook that renames keys": "shop:"} {
		t.Run(name, func(t *testing.T) {
			server := testenv.NewServer(t)
			server.Age(prefix)
			rdb := server.Client()
			var traces sync.Map
			rdb.AddHook(prefixer(prefix))
			rdb.AddHook(inspector(func(ctx context.Context, _ redis.Cmder) { traces.Store(ctx.Value(traceKey{}), ctx.Err()) }))
			locks := newLocks(t, rdb, holdfast.WithTTL(longTTL), noRecovery)
			traced := func(call string) context.Context { return context.WithValue(t.Context(), traceKey{}, call) }
			lease, err := locks.TryAcquire(traced("acquire"), "job")
			must(t, err)
			ended, cancel := context.WithCancel(traced("release"))
			cancel()
			must(t, lease.Release(ended))
			must(t, errOf(locks.Status(traced("status"), "job")))
			must(t, hold(t, locks, "other").Renew(traced("renew")))
			for _, call := range []string{"acquire", "release", "status", "renew"} {
				if ctxErr, seen := traces.Load(call); !seen || ctxErr != nil {
					t.Errorf("%s: seen %t, with the error %v", call, seen, ctxErr)
				}
			}
		})
	}
}

// Renewals and merged calls have no caller, and so no tenant.
func TestHookThatRenamesKeysByContextMakesNoSecondHolder(t *testing.T) {
	t.Parallel()
	rdb := testenv.NewServer(t).Client()
	rdb.AddHook(inspector(func(ctx context.Context, cmd redis.Cmder) {
		tenant, _ := ctx.Value(traceKey{}).(string)
		prefixer(tenant)(ctx, cmd)
	}))
	locks := newLocks(t, rdb, holdfast.WithTTL(longTTL), noRecovery)
	lease, err := locks.TryAcquire(context.WithValue(t.Context(), traceKey{}, "acme:"), "job")
	must(t, err)
	wantError(t, errOf(locks.TryAcquire(t.Context(), "job")), holdfast.ErrLocked)
	must(t, lease.Renew(t.Context()))
}
