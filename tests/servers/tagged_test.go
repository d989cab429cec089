package servers

import (
	"slices"
	"strconv"
	"testing"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// With a hash tag in the prefix, the marker is in the slot of all the locks.
func TestPrefixWithAHashTag(t *testing.T) {
	t.Parallel()
	const prefix = "{app}:"
	cluster := testenv.NewCluster(t)
	node := cluster.NodeFor(prefix)
	node.Age(prefix)
	locks := newLocks(t, cluster.Client(), holdfast.WithPrefix(prefix), holdfast.WithTTL(longTTL))

	t.Run("calls are merged", func(t *testing.T) {
		const callers = 64
		testenv.Eventually(t, "a burst to take few calls", func() bool {
			before := scriptCalls(t, node)
			inParallel(t, callers, func(i int) error { return locks.Do(t.Context(), strconv.Itoa(i), nothing) })
			return scriptCalls(t, node)-before < callers
		})
	})

	t.Run("a holder renews while the slot migrates", func(t *testing.T) {
		lease := hold(t, locks, "job")
		marker := prefix + ":~hf:marker:0:0"
		migration := cluster.BeginMigration(prefix)
		record := func() []string { return node.Client().ZRange(t.Context(), marker, 0, -1).Val() }
		first := record()
		testenv.Eventually(t, "a renewal to store the marker anew", func() bool {
			must(t, lease.Renew(t.Context()))
			return !slices.Equal(record(), first)
		})
		if len(record()) != 1 {
			t.Fatalf("the marker has %q", record())
		}
		migration.Move(marker)
		must(t, lease.Renew(t.Context()))
		migration.Finish()
		must(t, lease.Release(t.Context()))
	})
}
