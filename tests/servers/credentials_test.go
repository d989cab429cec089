package servers

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/auth"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

type streamedPassword string

func (p streamedPassword) Subscribe(auth.CredentialsListener) (auth.Credentials, auth.UnsubscribeFunc, error) {
	return auth.NewBasicCredentials("default", string(p)), func() error { return nil }, nil
}

func TestTransactionConnectsWithStreamedCredentials(t *testing.T) {
	t.Parallel()
	server := testenv.NewPasswordServer(t, "secret")
	rdb := redis.NewClient(&redis.Options{
		Addr: server.Addr(), StreamingCredentialsProvider: streamedPassword("secret"), PoolSize: 2, PipelinePoolSize: 1,
	})
	t.Cleanup(func() { rdb.Close() })
	locks := newLocks(t, rdb, holdfast.WithTTL(longTTL))
	lease := hold(t, locks, "job")
	must(t, server.Client().ClientKillByFilter(t.Context(), "type", "normal").Err())
	must(t, errOf(lease.TxPipelined(t.Context(), increment("count"))))

	occupyPools(t, rdb, "queue")
	checkLeaseWorks(t, locks, lease, "count")
}

// The scan has a connection that is logged in already, and the pipeline that reads its keys needs a new one.
func TestListDuringAChangeOfPasswordIsNotEmptyInSilence(t *testing.T) {
	t.Parallel()
	server := testenv.NewPasswordServer(t, "secret")
	locks := newLocks(t, server.Client(), holdfast.WithTTL(longTTL))
	hold(t, locks, "job")
	must(t, server.Client().ConfigSet(t.Context(), "requirepass", "newer").Err())
	if names, err := listedNames(t.Context(), locks, ""); len(names) == 0 && err == nil {
		t.Error("the list is empty, and there is no error")
	}
}
