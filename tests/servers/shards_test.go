package servers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
	"github.com/holdfast-go/holdfast/shards"
)

func partitions(count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint("partition-", i)
	}
	return names
}

// runShards runs a worker until the test ends. stopping is called for each name that it gives up before that.
func runShards(t *testing.T, locks *holdfast.Client, names []string, stopping func(name string)) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		err := shards.Run(t.Context(), locks, "workers", names, func(ctx context.Context, lease *holdfast.Lease) error {
			if <-ctx.Done(); lease.Err() == nil && t.Context().Err() == nil {
				stopping(lease.Name())
			}
			return nil
		})
		if t.Context().Err() == nil {
			t.Errorf("the worker ended with %v", err)
		}
	})
}

// ownersOf returns the owner of each name that is held.
func ownersOf(t *testing.T, locks *holdfast.Client, names []string) map[string]string {
	owners := map[string]string{}
	for _, name := range names {
		if holders := statusOf(t, locks, name).Holders; len(holders) > 0 {
			owners[name] = holders[0].Owner
		}
	}
	return owners
}

func awaitShares(t *testing.T, locks *holdfast.Client, names []string, want map[string]int) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint("the shares to be ", want), func() bool {
		shares := map[string]int{}
		for _, owner := range ownersOf(t, locks, names) {
			shares[owner]++
		}
		return maps.Equal(shares, want)
	})
}

func TestShardsGiveUpNoNameWhoseNodeIsRecovering(t *testing.T) {
	t.Parallel()
	cluster := testenv.NewClusterOf(t, 2)
	recovery := holdfast.WithRecovery(5 * time.Second)
	first := newLocks(t, cluster.Client(), recovery, holdfast.WithOwner("first"))
	second := newLocks(t, cluster.Client(), recovery, holdfast.WithOwner("second"))
	spared, restarted := cluster.NodeFor("workers"), cluster.Nodes[0]
	if restarted == spared {
		restarted = cluster.Nodes[1]
	}
	names := slices.DeleteFunc(partitions(40), func(name string) bool { return cluster.NodeFor(name) == spared })[:12]
	runShards(t, first, names, func(name string) {
		if status, err := first.Status(t.Context(), name); err == nil && status.Recovering > 0 {
			t.Errorf("%s was given up, and nobody can take it for %s", name, status.Recovering)
		}
	})
	awaitShares(t, first, names, map[string]int{"first": 12})

	restarted.Restart()
	cluster.Settle()
	runShards(t, second, names, func(string) {})
	awaitShares(t, first, names, map[string]int{"first": 6, "second": 6})
}

func TestShardsRideOutAFullServer(t *testing.T) {
	t.Parallel()
	server, names := testenv.NewServer(t), partitions(4)
	rdb := server.Client()
	var refusals atomic.Int64
	stayer := newLocks(t, server.Client(), holdfast.WithOwner("stayer"), holdfast.WithObserver(func(event holdfast.Event) {
		if errors.Is(event.Err, holdfast.ErrRejected) {
			refusals.Add(1)
		}
	}))
	leaver := newLocks(t, server.Client(), holdfast.WithOwner("leaver"))
	runShards(t, stayer, names, func(string) {})
	leaving, leave := context.WithCancel(t.Context())
	defer leave()
	left := make(chan error, 1)
	go func() {
		left <- shards.Run(leaving, leaver, "workers", names, func(ctx context.Context, _ *holdfast.Lease) error {
			<-ctx.Done()
			return nil
		})
	}()
	awaitShares(t, stayer, names, map[string]int{"stayer": 2, "leaver": 2})

	must(t, rdb.ConfigSet(t.Context(), "maxmemory", "1").Err())
	leave()
	wantError(t, <-left, context.Canceled)
	testenv.Eventually(t, "the full server to refuse a name", func() bool { return refusals.Load() > 1 })
	awaitShares(t, stayer, names, map[string]int{"stayer": 2})

	must(t, rdb.ConfigSet(t.Context(), "maxmemory", "0").Err())
	awaitShares(t, stayer, names, map[string]int{"stayer": 4})
}
