package servers

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func TestSentinel(t *testing.T) {
	t.Parallel()
	sentinel := testenv.NewSentinel(t, 1)
	first, second := newLocks(t, sentinel.Client(), noRecovery), newLocks(t, sentinel.Client(), noRecovery)
	replicated := newLocks(t, sentinel.Client(), noRecovery, holdfast.WithReplicas(1))

	t.Run("every kind of lock works", func(t *testing.T) {
		checkEveryKind(t, first, replicated, "before")
		checkBurst(t, first, "burst")
	})

	t.Run("a client that routes reads to replicas works", func(t *testing.T) {
		routing := redis.NewFailoverClusterClient(&redis.FailoverOptions{
			MasterName: testenv.SentinelMaster, SentinelAddrs: sentinel.Addrs(), RouteRandomly: true,
		})
		defer routing.Close()
		checkEveryKind(t, newLocks(t, routing, holdfast.WithReplicas(1)), first, "routed")
	})

	t.Run("a subscription that is left on the old primary moves to the new one", func(t *testing.T) {
		old := sentinel.Primary()
		checkPush(t, second, first, old, "pushed")
		promoted := sentinel.Failover(old)
		for _, locks := range []*holdfast.Client{first, second} {
			awaitServedBy(t, locks, promoted)
		}
		checkPush(t, second, first, promoted, "pushed")
		checkWantedByMessage(t, second, first, promoted, "wanted")
		sentinel.Settle()
	})

	t.Run("with replicas nobody overlaps through the death of the primary", func(t *testing.T) {
		old := sentinel.Primary()
		load := startTraffic(t, []*holdfast.Client{first, second}, everyMode, holdfast.WithReplicas(1), holdfast.WithTTL(3*time.Second))
		load.awaitProgress()
		old.Kill()
		sentinel.Failover(old)
		old.Restart()
		sentinel.Settle()
		load.awaitProgress()
		load.stop(holdfast.ErrLost, holdfast.ErrUnavailable) // however long the failover took

		checkEveryKind(t, first, replicated, "after")
		checkBurst(t, first, "burst")
	})
}

func TestOnlyAReplicatedLockSurvivesItsSentinelPrimary(t *testing.T) {
	t.Parallel()
	sentinel := testenv.NewSentinel(t, 1)
	old := sentinel.Primary()
	checkDeathOfPrimary(t, sentinel.Client(), old, sentinel.Servers[1], func() {
		sentinel.Failover(old)
		old.Restart()
		sentinel.Settle()
	})
}

// awaitServedBy returns once the client's locks are on the server.
func awaitServedBy(t *testing.T, locks *holdfast.Client, server *testenv.Server) {
	t.Helper()
	rdb := server.Client()
	testenv.Eventually(t, "the client to follow the failover", func() bool {
		var found bool
		err := locks.Do(t.Context(), "probe", func(ctx context.Context, lease *holdfast.Lease) error {
			found = rdb.Get(ctx, "probe").Val() == lease.Token()
			return nil
		}, holdfast.WithTTL(shortTTL))
		return err == nil && found
	})
}

// The checks below serve every topology.
