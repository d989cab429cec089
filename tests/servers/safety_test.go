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
	waiter := startAcquire(t, locks, "job", holdfast.WithOwner("waiter"))
	awaitNotifiable(t, rdb, "job", 1)
	fillMemory(t, rdb)

	must(t, lease.Release(t.Context()))
	wantHeldBy(t, locks, "job", "waiter")
	next := waiter.granted()
	if value := rdb.Get(t.Context(), "job").Val(); value != next.Token() {
		t.Errorf("the key holds %q, and the waiter's token is %q", value, next.Token())
	}
	must(t, next.Release(t.Context()))
}
