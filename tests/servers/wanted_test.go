package servers

import (
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// checkWantedByMessage has holders that are never renewed, so that only a message can tell them.
// The name is on primary.
func checkWantedByMessage(t *testing.T, locks, rival *holdfast.Client, primary *testenv.Server, name string) {
	t.Helper()
	rdb := primary.Client()
	for holders, mode := range map[int]holdfast.Option{1: holdfast.WithTTL(longTTL), 2: holdfast.Shared()} {
		var leases []*holdfast.Lease
		for range holders {
			lease := hold(t, locks, name, mode, holdfast.WithTTL(longTTL), holdfast.WithAutoRenew(false))
			lease.Wanted()
			leases = append(leases, lease)
		}
		testenv.Eventually(t, "the holders to watch", func() bool {
			return slices.ContainsFunc(rdb.Keys(t.Context(), name+":~hf:requests*").Val(), func(key string) bool {
				watch := rdb.HGet(t.Context(), key, "-watch").Val()
				return watch != "" && strings.HasPrefix(watch, "*") == (holders > 1)
			})
		})
		waiter := startAcquire(t, rival, name)
		for _, lease := range leases {
			await(t, "the holder to be wanted", lease.Wanted())
			must(t, lease.Release(t.Context()))
		}
		must(t, waiter.granted().Release(t.Context()))
	}
}

func TestHolderIsWantedByMessage(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	checkWantedByMessage(t, newLocks(t, server.Client()), newLocks(t, server.Client()), server, "job")
	awaitNoLockKeys(t, server.Client())
}
