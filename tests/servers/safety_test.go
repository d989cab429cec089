package servers

import (
	"testing"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// A hand-off starts with a write that allocates nothing.
func TestFullServerReleasesALockThatHasAWaiter(t *testing.T) {
	t.Parallel()
	rdb := testenv.NewServer(t, "--maxmemory-policy", "noeviction").Client()
	locks := newLocks(t, rdb, holdfast.WithTTL(longTTL))
	lease := hold(t, locks, "job")
	startAcquire(t, locks, "job")
	awaitNotifiable(t, rdb, "job", 1)
	fillMemory(t, rdb)

	must(t, lease.Release(t.Context()))
	if rdb.Get(t.Context(), "job").Val() == lease.Token() {
		t.Error("the lock is still the first holder's")
	}
}
