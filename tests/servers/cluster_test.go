package servers

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// calmCluster keeps a loaded machine from causing failovers of its own.
var calmCluster = []string{"--cluster-node-timeout", "15000"}

// The subtests share one cluster, and so run one by one.
func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := testenv.NewReplicatedCluster(t, calmCluster...)
	for _, subtest := range []struct {
		name string
		run  func(*testing.T, *testenv.Cluster)
	}{
		{"every kind of lock works", clusterServesEveryKind},
		{"names with braces work and share nothing", clusterKeepsNamesApart},
		{"a plain client is told that it needs a cluster client", clusterExplainsItself},
		{"a closed cluster client fails at once", func(t *testing.T, c *testenv.Cluster) { checkClosedRedisClient(t, c.Client()) }},
		{"a holder outlasts a half-migrated slot", holderOutlastsMigration},
		{"a minimum hold is kept in a half-migrated slot", minHoldOutlastsMigration},
		{"a reader's release that a migration interrupts is sent again", readerOutlastsMigration},
		{"merged calls grant once under resharding", mergedCallsGrantOnceUnderResharding},
		{"shares renew while their slot migrates", sharesRenewWhileTheirSlotMigrates},
		{"a hand-off stays in its shard", handOffStaysInItsShard},
		{"transactions keep to one slot", transactionsKeepToOneSlot},
		{"hand-off follows a slot", handOffFollowsSlot},
		{"the replica that counts is that of the node with the key", replicasFollowTheKey},
		{"locks and List work through a resharding", clusterReshardsLive},
		{"locks work through a planned failover", clusterFailsOverLive},
		{"only a replicated lock survives its primary", clusterLosesPrimary},
	} {
		if !t.Run(subtest.name, func(t *testing.T) { subtest.run(t, cluster) }) {
			return // the cluster may be in any state
		}
	}
}

func clusterServesEveryKind(t *testing.T, cluster *testenv.Cluster) {
	locks := newLocks(t, cluster.Client())
	replicated := newLocks(t, clusterWrapper{cluster.Client()}, holdfast.WithReplicas(1))
	checkEveryKind(t, locks, replicated, "kinds")
	checkBurst(t, locks, "burst")
	checkBurst(t, replicated, "burst")
}

func clusterKeepsNamesApart(t *testing.T, cluster *testenv.Cluster) {
	names := []string{"a{b}c", "{}", "}x", "{", "a}b", "b", "{b}", "{{b}}", "{}{b}", "a{", "{a}b}", "замок"}
	for _, affixes := range [][2]string{{"", ""}, {"lock:", ""}, {"{app}:", ""}, {"{", "}"}} {
		locks := newLocks(t, cluster.Client(), noRecovery, holdfast.WithPrefix(affixes[0]), holdfast.WithSuffix(affixes[1]), holdfast.WithTTL(longTTL))
		var leases []*holdfast.Lease
		var waiters []*pending
		for _, name := range names {
			leases = append(leases, hold(t, locks, name, holdfast.Semaphore(1), holdfast.WithOwner(name)))
			waiters = append(waiters, startAcquire(t, locks, name, holdfast.WithOwner(name)))
			awaitWaiters(t, locks, name, 1)
		}
		for i, name := range names {
			s := statusOf(t, locks, name)
			if len(s.Holders) != 1 || s.Holders[0].Owner != name || len(s.Waiters) != 1 || s.Waiters[0].Owner != name {
				t.Fatalf("with affixes %q: %+v", affixes, s)
			}
			must(t, leases[i].Release(t.Context()))
			must(t, waiters[i].granted().Release(t.Context()))
		}
	}
}

// nameOn returns a name whose key is on the node, or with on false is not.
func nameOn(cluster *testenv.Cluster, node *testenv.Server, on bool) string {
	for i := 0; ; i++ {
		if name := fmt.Sprint("job-", i); (cluster.NodeFor(name) == node) == on {
			return name
		}
	}
}

func clusterExplainsItself(t *testing.T, cluster *testenv.Cluster) {
	node := cluster.Nodes[0]
	_, err := startAcquire(t, newLocks(t, node.Client()), nameOn(cluster, node, false)).result()
	wantError(t, err, holdfast.ErrRejected)
	wantText(t, err, "redis.ClusterClient")
}

func holderOutlastsMigration(t *testing.T, cluster *testenv.Cluster) {
	ctx := t.Context()
	locks := newLocks(t, cluster.Client(), holdfast.WithTTL(longTTL))
	// In one slot: two keys that have moved and two that have not.
	var leases []*holdfast.Lease
	var waiters []*pending
	for i := range 4 {
		name := fmt.Sprint("{half}", i)
		leases = append(leases, hold(t, locks, name, holdfast.WithReplicas(i%2)))
		waiters = append(waiters, startAcquire(t, locks, name))
		awaitWaiters(t, locks, name, 1)
	}
	migration := cluster.BeginMigration("{half}")
	migration.Move("{half}0", "{half}1")

	for _, lease := range leases {
		must(t, lease.Renew(ctx))
		must(t, lease.Release(ctx))
	}
	migration.Finish()
	for _, waiter := range waiters {
		must(t, waiter.granted().Release(ctx))
	}
}

func minHoldOutlastsMigration(t *testing.T, cluster *testenv.Cluster) {
	locks := newLocks(t, cluster.Client())
	lease := hold(t, locks, "cooling", holdfast.WithMinHold(time.Hour))
	migration := cluster.BeginMigration("cooling")
	must(t, lease.Release(t.Context()))
	migration.Finish()
	_, err := locks.TryAcquire(t.Context(), "cooling")
	wantError(t, err, holdfast.ErrLocked)
}

func readerOutlastsMigration(t *testing.T, cluster *testenv.Cluster) {
	locks := newLocks(t, cluster.Client())
	reader := hold(t, locks, "read", holdfast.Shared(), holdfast.WithTTL(longTTL))
	migration := cluster.BeginMigration("read")
	source := migration.From.Client()
	refusals := func() string {
		_, count, _ := strings.Cut(source.InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_evalsha"), "rejected_calls=")
		return count
	}
	before := refusals()
	released := make(chan error, 1)
	go func() { released <- reader.Release(t.Context()) }()
	testenv.Eventually(t, "the release to be refused", func() bool { return refusals() != before })
	migration.Finish()
	must(t, <-released)
	must(t, hold(t, locks, "read").Release(t.Context()))
}

func handOffFollowsSlot(t *testing.T, cluster *testenv.Cluster) {
	holder, waiter := newLocks(t, cluster.Client()), newLocks(t, cluster.Client())
	lease := hold(t, holder, "moved", holdfast.WithTTL(longTTL))
	sleeper := startSleeper(t, waiter, cluster.NodeFor("moved"), "moved")
	migration := cluster.BeginMigration("moved")
	migration.Finish()
	must(t, lease.Release(t.Context()))
	must(t, sleeper.granted().Release(t.Context()))
	checkPush(t, holder, waiter, migration.To, "moved")
}

func replicasFollowTheKey(t *testing.T, cluster *testenv.Cluster) {
	locks := newLocks(t, cluster.Client(), holdfast.WithReplicas(1), holdfast.WithTTL(longTTL))
	lease := hold(t, locks, "vouched")
	migration := cluster.BeginMigration("vouched")
	mend := cluster.Partner(migration.To).CutReplication()
	must(t, lease.Renew(t.Context()))

	migration.Move("vouched")
	wantText(t, lease.Renew(t.Context()), "0 of the 1 required replicas")
	mend()
	cluster.Settle()
	must(t, lease.Renew(t.Context()))
	migration.Finish()
	must(t, lease.Release(t.Context()))
}

func clusterReshardsLive(t *testing.T, cluster *testenv.Cluster) {
	locks := newLocks(t, cluster.Client())
	load := startTraffic(t, []*holdfast.Client{locks, newLocks(t, cluster.Client(), holdfast.WithReplicas(1))}, everyMode, holdfast.WithTTL(3*time.Second))
	for _, name := range []string{"mutex", "pool", "table"} {
		load.awaitProgress()
		steady := hold(t, locks, "{"+name+"}steady", holdfast.WithTTL(longTTL))
		migration := cluster.BeginMigration(name)
		migration.MoveAll()
		target := migration.To.Client()
		must(t, target.ConfigResetStat(t.Context()).Err())

		var names []string
		var err error
		listed := make(chan struct{})
		go func() {
			defer close(listed)
			names, err = listedNames(t.Context(), locks, "*steady")
		}()
		testenv.Eventually(t, "many requests to be turned away", func() bool {
			var refusals int
			_, count, _ := strings.Cut(target.Info(t.Context(), "errorstats").Val(), "errorstat_TRYAGAIN:count=")
			_, _ = fmt.Sscan(count, &refusals)
			return refusals >= 20
		})
		migration.Finish()
		await(t, "List to return", listed)
		if must(t, err); len(names) != 1 {
			t.Fatalf("List gave %q, want %q", names, steady.Name())
		}
		must(t, steady.Release(t.Context()))
	}
	load.awaitProgress()
	load.stop(holdfast.ErrLost) // shares cannot renew while their keys are split
}

func clusterFailsOverLive(t *testing.T, cluster *testenv.Cluster) {
	holder, waiter := newLocks(t, cluster.Client()), newLocks(t, cluster.Client())
	load := startTraffic(t, []*holdfast.Client{holder, waiter}, everyMode)
	load.awaitProgress()
	old := cluster.NodeFor("mutex")
	checkPush(t, holder, waiter, old, "{mutex}pushed")
	promoted := cluster.Failover(old)
	load.awaitProgress()
	load.stop()
	checkPush(t, holder, waiter, promoted, "{mutex}pushed")
	checkWantedByMessage(t, holder, waiter, promoted, "{mutex}wanted")
	cluster.Settle()
}

func clusterLosesPrimary(t *testing.T, cluster *testenv.Cluster) {
	rdb, old := cluster.Client(), cluster.NodeFor("{job}")
	locks := newLocks(t, rdb, noRecovery)
	checkDeathOfPrimary(t, rdb, old, cluster.Partner(old), func() {
		cluster.Failover(old)
		checkBurst(t, newLocks(t, cluster.Client(), noRecovery), "one node down")
		old.Restart()
		cluster.Settle()
	})
	checkEveryKind(t, locks, newLocks(t, rdb, noRecovery, holdfast.WithReplicas(1)), "{job}after")
}

func TestAClusterNodeThatIsDownDelaysNoOther(t *testing.T) {
	t.Parallel()
	cluster := testenv.NewCluster(t, "--cluster-node-timeout", "5000")
	down := cluster.Nodes[0]
	stuck, free := nameOn(cluster, down, true), nameOn(cluster, down, false)
	// With no read timeout, whatever waited for the frozen node would wait for good.
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), ReadTimeout: -1})
	t.Cleanup(func() { rdb.Close() })
	locks := newLocks(t, rdb, holdfast.WithTTL(longTTL))
	must(t, hold(t, locks, stuck).Release(t.Context()))

	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	useBoth := func() {
		t.Helper()
		for range 20 {
			lease := hold(t, locks, free)
			renewals := make(chan error, 10)
			for range cap(renewals) { // in turns, so that batches are mixed
				wg.Go(func() { _, _ = locks.Status(ctx, stuck) })
				wg.Go(func() { renewals <- lease.Renew(ctx) })
			}
			for range cap(renewals) {
				must(t, <-renewals)
			}
			must(t, lease.Release(ctx))
		}
	}
	down.Freeze()
	useBoth()

	// Once the cluster has declared the node failed, go-redis refuses its slots by itself.
	down.Kill()
	for _, node := range cluster.Nodes[1:] {
		witness := node.Client()
		testenv.Eventually(t, "the node to be declared failed", func() bool {
			return strings.Contains(witness.ClusterNodes(ctx).Val(), "master,fail ")
		})
	}
	var faults []error
	var mu sync.Mutex
	locks = newLocks(t, cluster.Client(), holdfast.WithTTL(longTTL), holdfast.WithObserver(func(event holdfast.Event) {
		if event.Kind == holdfast.EventRenewFailed {
			mu.Lock()
			defer mu.Unlock()
			faults = append(faults, event.Err)
		}
	}))
	must(t, startAcquire(t, locks, free).granted().Release(ctx)) // the map of slots may first be asked of the dead node
	useBoth()
	mu.Lock()
	defer mu.Unlock()
	must(t, errors.Join(faults...))
}

func TestClusterThatAnnouncesNoHost(t *testing.T) {
	t.Parallel()
	if err := testenv.NewServer(t).Client().ConfigSet(t.Context(), "cluster-preferred-endpoint-type", "ip").Err(); err != nil {
		t.Skip("this server always announces a host:", err)
	}
	cluster := testenv.NewCluster(t, "--cluster-preferred-endpoint-type", "unknown-endpoint")
	locks := newLocks(t, cluster.Client(), holdfast.WithTTL(longTTL))
	lease := hold(t, locks, "{cart}lock")
	cluster.BeginMigration("{cart}").Finish()
	checkLeaseWorks(t, locks, lease, "{cart}count")
}
