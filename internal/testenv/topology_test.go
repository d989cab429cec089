package testenv_test

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

func TestSentinelFailsOverFromLiveAndDeadPrimaries(t *testing.T) {
	t.Parallel()
	sentinel := testenv.NewSentinel(t, 1)
	first := sentinel.Primary()
	second := sentinel.Failover(first)
	sentinel.Settle()
	setReplicated(t, second, "k")
	second.Kill()
	if sentinel.Failover(second) != first || sentinel.Primary() != first {
		t.Fatal("the first primary did not take over again")
	}
	wantValue(t, sentinel.Client(), "k", "v")
}

func TestMigrationStaysHalfDoneUntilFinished(t *testing.T) {
	t.Parallel()
	cluster := testenv.NewCluster(t)
	rdb := cluster.Client()
	ok(t, rdb.MSet(t.Context(), "{k}a", "1", "{k}b", "2").Err())
	migration := cluster.BeginMigration("k")
	migration.Move("{k}a")
	source := bare(t, &redis.Options{Addr: migration.From.Addr()})
	wantError(t, source.Get(t.Context(), "{k}a").Err(), "ASK")
	wantValue(t, source, "{k}b", "2")

	migration.Finish()
	wantError(t, source.Get(t.Context(), "{k}b").Err(), "MOVED")
	wantValue(t, rdb, "{k}b", "2")
	if cluster.NodeFor("k") != migration.To {
		t.Fatal("the slot did not change owner")
	}
}

func TestClusterFailsOverFromLiveAndDeadPrimaries(t *testing.T) {
	t.Parallel()
	cluster := testenv.NewReplicatedCluster(t)
	first := cluster.NodeFor("k")
	second := cluster.Failover(first)
	cluster.Settle()
	setReplicated(t, second, "k")
	second.Kill()
	if cluster.Failover(second) != first || cluster.NodeFor("k") != first {
		t.Fatal("the first primary did not take over again")
	}
	second.Restart()
	cluster.Settle()
	wantValue(t, cluster.Client(), "k", "v")
}
