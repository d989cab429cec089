package servers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// newRecovering returns a client with the default window, and a TTL that outlasts the test.
func newRecovering(t *testing.T, rdb redis.UniversalClient, opts ...holdfast.ClientOption) *holdfast.Client {
	return newLocks(t, rdb, append(opts, holdfast.WithTTL(longTTL))...)
}

func wantRecovering(t *testing.T, locks *holdfast.Client, name string, opts ...holdfast.Option) {
	t.Helper()
	wantError(t, errOf(locks.TryAcquire(t.Context(), name, opts...)), holdfast.ErrRecovering)
}

// keptOut asks for a lock that was lost, and that its holder may have put back already.
func keptOut(ctx context.Context, locks *holdfast.Client, name string) error {
	_, err := locks.TryAcquire(ctx, name)
	if errors.Is(err, holdfast.ErrRecovering) || errors.Is(err, holdfast.ErrLocked) {
		return nil
	}
	return fmt.Errorf("a rival asked for %s, and got the error %w", name, err)
}

// wantFree takes a lock without waiting, and releases it.
func wantFree(t *testing.T, locks *holdfast.Client, name string) {
	t.Helper()
	must(t, hold(t, locks, name).Release(t.Context()))
}

// holdEveryMode takes an exclusive lock, two shares of a read lock and both permits of a semaphore.
func holdEveryMode(t *testing.T, locks *holdfast.Client, stem string) (leases []*holdfast.Lease) {
	t.Helper()
	for mode, options := range optionsOfMode {
		leases = append(leases, hold(t, locks, stem+string(mode), options...))
		if mode != holdfast.ModeExclusive {
			leases = append(leases, hold(t, locks, stem+string(mode), options...))
		}
	}
	return leases
}

// wantAllKept renews the leases, and wants the server to have just those under their names.
func wantAllKept(t *testing.T, locks *holdfast.Client, leases []*holdfast.Lease) {
	t.Helper()
	fences := map[string][]int64{}
	for _, lease := range leases {
		must(t, lease.Renew(t.Context()))
		fences[lease.Name()] = append(fences[lease.Name()], lease.Fence())
	}
	for name, want := range fences {
		var got []int64
		for _, holder := range statusOf(t, locks, name).Holders {
			got = append(got, holder.Fence)
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("%s is held with the fences %d, want %d", name, got, want)
		}
	}
}

// backdateWindow ends a server's window, and those of its evicted locks.
func backdateWindow(t *testing.T, server redis.UniversalClient) {
	t.Helper()
	const backdate = `local record = redis.call('ZRANGEBYSCORE', KEYS[1], 0, 0)[1]
		for _, member in ipairs(redis.call('ZRANGE', KEYS[1], 0, -1)) do
			if member == record or string.find(member, ':~hf:lost$') then
				redis.call('ZADD', KEYS[1], 1, member)
			end
		end
		redis.call('ZADD', KEYS[1], 0, (string.gsub(record, ' %d+ ', ' 1 ', 1)))
		return redis.call('ZREMRANGEBYSCORE', KEYS[1], 1, 1)`
	for _, marker := range server.Keys(t.Context(), "*:~hf:marker*").Val() {
		must(t, server.Eval(t.Context(), backdate, []string{marker}).Err())
	}
}

// outlastRecheck lets the time pass for which the scripts take a marker's word on all but the replication id.
func outlastRecheck() { time.Sleep(110 * time.Millisecond) }

// endWindow is for the server that has name.
func endWindow(t *testing.T, rdb redis.UniversalClient, name string) {
	t.Helper()
	ctx, server := t.Context(), rdb
	statusOf(t, newLocks(t, rdb, holdfast.WithRecovery(longTTL)), name) // which writes the marker
	if cluster, ok := rdb.(*redis.ClusterClient); ok {
		primary, err := cluster.MasterForKey(ctx, name)
		must(t, err)
		server = primary
	}
	backdateWindow(t, server)
}

// recoveringFor asks a new client with a long window, which must be refused. So no test has to wait for one.
func recoveringFor(t *testing.T, rdb redis.UniversalClient) (sinceStart time.Duration) {
	t.Helper()
	locks := newLocks(t, rdb, holdfast.WithRecovery(longTTL))
	_, err := locks.TryAcquire(t.Context(), "job")
	wantError(t, err, holdfast.ErrRecovering)
	return longTTL - statusOf(t, locks, "job").Recovering
}

// checkRecovery holds a lock in each mode under names that start with stem, and lets disaster strike. The server is
// to forget what happens after forgetFrom, when the locks change hands.
func checkRecovery(t *testing.T, connect func() redis.UniversalClient, stem string, forgetFrom, disaster func(), opts ...holdfast.ClientOption) {
	t.Helper()
	endWindow(t, connect(), stem+"free")
	ctx, locks := t.Context(), newRecovering(t, connect(), opts...)
	var leases []*holdfast.Lease
	for mode := range optionsOfMode {
		leases = append(leases, startAcquire(t, locks, stem+string(mode)).granted())
	}
	forgetFrom()
	for i, old := range leases {
		must(t, old.Release(ctx))
		leases[i] = hold(t, locks, old.Name(), optionsOfMode[holdfast.Mode(strings.TrimPrefix(old.Name(), stem))]...)
	}
	disaster()

	for _, lease := range leases {
		testenv.Eventually(t, "the holder to reach the new primary", func() bool { return lease.Renew(ctx) == nil || lease.Err() != nil })
		must(t, lease.Err())
	}
	wantRecovering(t, newRecovering(t, connect()), stem+"free")

	endWindow(t, connect(), stem+"free")
	rival := newRecovering(t, connect(), opts...)
	must(t, startAcquire(t, rival, stem+"free").granted().Release(ctx))
	for _, lease := range leases {
		must(t, lease.Renew(ctx))
		wantRefused(t, rival, lease.Name())
		if holders := statusOf(t, rival, lease.Name()).Holders; len(holders) != 1 || holders[0].Fence != lease.Fence() || holders[0].Mode != lease.Mode() {
			t.Errorf("%s is held by %+v", lease.Name(), holders)
		}
		must(t, lease.Release(ctx))
	}
}

func TestRecovery(t *testing.T) {
	t.Parallel()
	scene := func(name string, play func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			play(t)
		})
	}
	connectTo := func(server *testenv.Server) func() redis.UniversalClient {
		return func() redis.UniversalClient { return server.Client() }
	}

	scene("an empty restart, twice", func(t *testing.T) {
		server := testenv.NewServer(t)
		checkRecovery(t, connectTo(server), "", func() {}, func() {
			server.Restart()
			recoveringFor(t, server.Client())
			server.Restart()
		})
	})
	scene("an old snapshot", func(t *testing.T) {
		server := testenv.NewServer(t)
		checkRecovery(t, connectTo(server), "", func() { must(t, server.Client().Save(t.Context()).Err()) }, func() { server.RestartWith(func() {}) })
	})
	scene("an append-only file that is cut off", func(t *testing.T) {
		server := testenv.NewServer(t, "--appendonly", "yes", "--appendfsync", "always")
		checkRecovery(t, connectTo(server), "", func() {}, func() {
			server.RestartWith(func() {
				log, err := os.ReadFile(server.AppendOnlyFile())
				must(t, errors.Join(err, os.Truncate(server.AppendOnlyFile(), int64(len(log)*2/3))))
			})
		})
	})
	scene("a Sentinel's replica that lagged", func(t *testing.T) {
		s := testenv.NewSentinel(t, 1)
		var mend func()
		checkRecovery(t, func() redis.UniversalClient { return s.Client() }, "", func() { mend = s.Servers[1].CutReplication() }, func() {
			s.Servers[0].Kill()
			mend()
			s.Failover(s.Servers[0])
		})
	})
	scene("an empty restart of a primary that has replicas", func(t *testing.T) {
		server := testenv.NewServer(t)
		server.NewReplica()
		checkRecovery(t, connectTo(server), "", func() {}, server.Restart, holdfast.WithReplicas(1))
	})
	scene("a cluster's replica that lagged", func(t *testing.T) {
		c := testenv.NewReplicatedCluster(t, calmCluster...)
		old := c.NodeFor("{job}")
		var mend func()
		checkRecovery(t, func() redis.UniversalClient { return c.Client() }, "{job}", func() { mend = c.Partner(old).CutReplication() }, func() {
			old.Kill()
			mend()
			c.Failover(old)
		})
		old.Restart()
		c.Settle()
		checkNodeRecoversAloneAndOnce(t, c)
	})
}

func checkNodeRecoversAloneAndOnce(t *testing.T, c *testenv.Cluster) {
	promoted := c.NodeFor("{job}")
	for _, node := range c.Nodes[:3] {
		if node != c.Partner(promoted) {
			endWindow(t, c.Client(), nameOn(c, node, true))
		}
	}
	// The node's first record moves away, as in a resharding.
	for i := 0; ; i++ {
		if record := fmt.Sprint(":~hf:marker:0:", i); c.NodeFor(record) == promoted {
			c.BeginMigration(record).Finish()
			break
		}
	}
	for i := range 20 {
		must(t, hold(t, newRecovering(t, c.Client()), fmt.Sprint("slot", i)).Release(t.Context()))
	}

	c.Failover(promoted)
	locks := newRecovering(t, c.Client())
	must(t, hold(t, locks, nameOn(c, c.Partner(promoted), false)).Release(t.Context()))
	_, err := locks.TryAcquire(t.Context(), "{job}")
	wantError(t, err, holdfast.ErrRecovering)
}

func TestOnlyAPromotionOrARestartBeginsAWindow(t *testing.T) {
	t.Parallel()
	primary := testenv.NewServer(t, "--repl-backlog-ttl", "1")
	primary.Restart()
	rdb := primary.Client()
	info := func(field string) string {
		for _, section := range rdb.InfoMap(t.Context()).Val() {
			if value, ok := section[field]; ok {
				return value
			}
		}
		return ""
	}
	awaitUptime(t, primary, 3)
	aged := time.Now()
	wantWindowFromTheStart := func() {
		t.Helper()
		least := time.Since(aged) + time.Second
		if age := recoveringFor(t, rdb); age < least {
			t.Errorf("the window began %s ago, want at least %s", age, least)
		}
	}
	wantWindowFromTheStart() // on first use

	var replica *testenv.Server
	for _, harmless := range []func(){
		func() { replica = primary.NewReplica() },
		func() { replica.Promote() }, // so the primary's backlog lapses
	} {
		id := info("master_replid")
		harmless()
		testenv.Eventually(t, "the id to change", func() bool { return info("master_replid") != id })
		wantWindowFromTheStart()
	}

	began := time.Now()
	if age := recoveringFor(t, replica.Client()); age > time.Since(began) {
		t.Errorf("the promoted replica's window began %s ago", age)
	}
	primary.Follow(replica)
	began = time.Now()
	primary.Promote()
	if age := recoveringFor(t, rdb); age > time.Since(began) {
		t.Errorf("the window of the primary that came back began %s ago", age)
	}
}

// A replica that has never synced forgets that it was one when it gets a replica of its own.
func TestPromotionIsNoticedWhenItsTraceHasBeenCleared(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	host, port, _ := strings.Cut(testenv.UnusedAddr(t), ":")
	must(t, server.Client().Do(t.Context(), "replicaof", host, port).Err())
	awaitUptime(t, server, 3)
	began := time.Now()
	server.Promote()
	server.NewReplica()
	if age := recoveringFor(t, server.Client()); age > time.Since(began) {
		t.Errorf("the window began %s ago", age)
	}
}

func TestRecoveryStillMergesCalls(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	proxy := testenv.NewProxy(t, server.Addr())
	endWindow(t, server.Client(), "job")
	locks := newRecovering(t, proxy.Client())
	burst := func(i int) error { return locks.Do(t.Context(), strconv.Itoa(i), nothing, holdfast.WithWait(0)) }
	untilMerged(t, proxy, "32", func() { inParallel(t, 64, burst) })

	// A merged call checks the server like any other.
	server.Restart()
	inParallel(t, 64, func(i int) error {
		if err := burst(i); err == nil {
			return errors.New("it was granted after a restart")
		}
		return nil
	})
}

func TestClusterNoticesThePromotionOfAReplicaThatNeverSynced(t *testing.T) {
	t.Parallel()
	c := testenv.NewReplicatedCluster(t, calmCluster...)
	ctx, old := t.Context(), c.NodeFor("job")
	if !hasShardChannels(t, old) {
		t.Skip("Redis 6.2 does not count CLUSTER's subcommands, which is a stated limit")
	}
	replica, sibling := c.Partner(old), c.Partner(c.NodeFor(nameOn(c, old, false)))
	must(t, old.Client().Do(ctx, "acl", "setuser", "default", "-psync", "-sync").Err())
	replica.Restart()
	awaitUptime(t, replica, 3)
	old.Kill()
	began := time.Now()
	c.Failover(old)
	rdb := replica.Client()
	testenv.Eventually(t, "a replica to attach", func() bool {
		if rdb.InfoMap(ctx, "replication").Item("Replication", "second_repl_offset") == "-1" {
			return true
		}
		if id := fmt.Sprint(rdb.Do(ctx, "cluster", "myid").Val()); !strings.Contains(sibling.Client().ClusterNodes(ctx).Val(), "myself,slave "+id) {
			sibling.Client().ClusterReplicate(ctx, id)
		}
		return false
	})
	if age := recoveringFor(t, c.Client()); age > time.Since(began) {
		t.Errorf("the window began %s ago", age)
	}

	// Learning of the window needs no replica.
	locks := newLocks(t, c.Client(), holdfast.WithRecovery(longTTL), holdfast.WithReplicas(5))
	if statusOf(t, locks, "job").Recovering == 0 {
		t.Error("a client that needs replicas sees no window")
	}
}

func awaitUptime(t *testing.T, server *testenv.Server, seconds int) {
	rdb := server.Client()
	testenv.Eventually(t, "the server to age", func() bool {
		uptime, _ := strconv.Atoi(rdb.InfoMap(t.Context(), "server").Item("Server", "uptime_in_seconds"))
		return uptime >= seconds
	})
}
