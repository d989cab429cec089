package servers

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// isMergedOnCluster reports whether a script call declares no key and names several locks.
func isMergedOnCluster(cmd redis.Cmder) bool {
	args := cmd.Args()
	return cmd.Name() == "evalsha" && args[2] == 0 && len(args) > 8
}

// mergeCounter counts such calls.
type mergeCounter struct{ atomic.Int64 }

func (*mergeCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*mergeCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (m *mergeCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if isMergedOnCluster(cmd) {
			m.Add(1)
		}
		return next(ctx, cmd)
	}
}

// mergedCallsGrantOnceUnderResharding has two clients snatch at names in the slots that move.
func mergedCallsGrantOnceUnderResharding(t *testing.T, cluster *testenv.Cluster) {
	tags := []string{"{one}", "{two}", "{three}", "{four}"}
	var merged mergeCounter
	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	check := newLedger(t)
	var kept []*holdfast.Lease
	for client := range 2 {
		rdb := cluster.Client()
		rdb.OnNewNode(func(node *redis.Client) { node.AddHook(&merged) })
		locks := newLocks(t, rdb, holdfast.WithTTL(longTTL))
		for i := range 32 {
			name := tags[i%len(tags)] + strconv.Itoa(i)
			if client == 0 && i < 8 {
				kept = append(kept, hold(t, locks, name))
			}
			wg.Go(func() {
				for ctx.Err() == nil {
					err := check.use(ctx, locks, claim{name, holdfast.ModeExclusive}, []holdfast.Option{holdfast.WithWait(0)})
					if err == nil && i < 8 || errors.Is(err, holdfast.ErrRejected) || errors.Is(err, holdfast.ErrLost) {
						t.Errorf("%s: got %v", name, err)
					}
					time.Sleep(time.Until(time.Now().Truncate(20 * time.Millisecond).Add(20 * time.Millisecond))) // so that all ask together
				}
			})
		}
	}
	renewTogether := func() {
		before := merged.Load()
		testenv.Eventually(t, "merged calls", func() bool {
			inParallel(t, len(kept), func(i int) error { return kept[i].Renew(ctx) })
			return merged.Load() > before+10 || t.Failed()
		})
	}
	for _, tag := range tags[:2] {
		renewTogether()
		migration := cluster.BeginMigration(tag)
		renewTogether()
		migration.Move(tag+"0", tag+"1")
		renewTogether()
		migration.MoveAll()
		renewTogether()
		migration.Finish()
	}
	renewTogether()
}

// sharesRenewWhileTheirSlotMigrates leaves out only the moment at which a lock's keys are split.
func sharesRenewWhileTheirSlotMigrates(t *testing.T, cluster *testenv.Cluster) {
	locks := newLocks(t, cluster.Client(), holdfast.WithTTL(longTTL))
	leases := []*holdfast.Lease{hold(t, locks, "{shares}read", holdfast.Shared()), hold(t, locks, "{shares}pool", holdfast.Semaphore(2))}
	renew := func() {
		t.Helper()
		must(t, errors.Join(leases[0].Renew(t.Context()), leases[1].Renew(t.Context())))
	}
	migration := cluster.BeginMigration("{shares}")
	renew()
	migration.MoveAll()
	renew()
	migration.Finish()
	must(t, errors.Join(leases[0].Release(t.Context()), leases[1].Release(t.Context())))
}

func handOffStaysInItsShard(t *testing.T, cluster *testenv.Cluster) {
	const name = "sharded"
	ctx, node := t.Context(), cluster.NodeFor(name)
	rdb := cluster.Client()
	holder, waiter := newLocks(t, cluster.Client()), newLocks(t, rdb)
	broadcasts := func() string {
		_, count, _ := strings.Cut(node.Client().ClusterInfo(ctx).Val(), "cluster_stats_messages_publish_sent:")
		return strings.Split(count, "\r")[0]
	}
	before := broadcasts()
	lease := hold(t, holder, name, holdfast.WithTTL(longTTL))
	sleeper := startSleeper(t, waiter, node, name)
	must(t, lease.Release(ctx))
	must(t, grantedByPush(t, sleeper, node).Release(ctx))
	if hasShardChannels(t, node) && broadcasts() != before {
		t.Errorf("the node has published %s messages to every node, and before it was %s", broadcasts(), before)
	}

	// The inbox's own slot moves away, so the waiter needs another.
	lease = hold(t, holder, name, holdfast.WithTTL(longTTL))
	sleeper = startSleeper(t, waiter, node, name)
	if hasShardChannels(t, node) {
		inboxes := func() string { return fmt.Sprint(node.Client().PubSubShardChannels(ctx, "*").Val()) }
		old := inboxes()
		for _, inbox := range node.Client().PubSubShardChannels(ctx, "*").Val() {
			if cluster.Slot(inbox) != cluster.Slot(name) {
				cluster.BeginMigration(inbox).Finish()
			}
		}
		testenv.Eventually(t, "a new inbox", func() bool {
			rdb.ReloadState(ctx) // as go-redis does by itself now and then
			return inboxes() != old && inboxes() != "[]"
		})
	}
	must(t, lease.Release(ctx))
	must(t, sleeper.granted().Release(ctx))
}

// onlyMerged refuses each script call that is about one lock, with an error that prompts no search for a new primary.
type onlyMerged struct{ *mergeCounter }

type refusal string

func (r refusal) Error() string { return string(r) }
func (refusal) RedisError()     {}

func (onlyMerged) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "evalsha" && !isMergedOnCluster(cmd) {
			return refusal("NOPERM the test wants merged calls")
		}
		return next(ctx, cmd)
	}
}

// go-redis does not look for a new primary after a timeout, and renewals that travel together may be all that is sent.
func TestMergedRenewalsFollowAFailoverFromASilentPrimary(t *testing.T) {
	t.Parallel()
	cluster := testenv.NewReplicatedCluster(t, calmCluster...)
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), ReadTimeout: 2 * time.Second, ClusterStateReloadInterval: time.Hour})
	t.Cleanup(func() { rdb.Close() })
	locks, old := newLocks(t, rdb, holdfast.WithTTL(longTTL)), cluster.NodeFor("{job}")
	checkBurst(t, locks, "{job}burst") // which proves the keyspace
	var leases []*holdfast.Lease
	for i := range 100 {
		leases = append(leases, hold(t, locks, "{job}"+strconv.Itoa(i)))
	}
	startAcquire(t, locks, "{job}replicated", holdfast.WithReplicas(1)).granted() // so the replica has them all
	toOld, err := rdb.MasterForKey(t.Context(), "{job}")
	must(t, err)
	toOld.AddHook(onlyMerged{})
	old.Freeze()
	defer old.Thaw()
	cluster.Failover(old)

	testenv.Eventually(t, "the renewals to find the new primary", func() bool {
		var renewed atomic.Int64
		inParallel(t, len(leases), func(i int) error {
			if leases[i].Renew(t.Context()) == nil {
				renewed.Add(1)
			}
			return leases[i].Err()
		})
		return renewed.Load() == int64(len(leases)) || t.Failed()
	})
}
