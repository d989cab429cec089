package servers

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

var (
	volatilePolicies = []string{"volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"}
	allKeysPolicies  = []string{"allkeys-lru", "allkeys-lfu", "allkeys-random"}
)

const markerKey = ":~hf:marker:0:0"

func newCache(t *testing.T, policy string) *testenv.Server {
	return testenv.NewServer(t, "--maxmemory-policy", policy)
}

// evictAll has the server evict every key that its policy allows.
func evictAll(t *testing.T, server *testenv.Server) {
	t.Helper()
	rdb := server.Client()
	runWords(t, server, "config set maxmemory 1")
	testenv.Eventually(t, "the server to run out of keys to evict", func() bool { return rdb.Set(t.Context(), "more", "", 0).Err() != nil })
	runWords(t, server, "config set maxmemory 0")
}

// wantListEmpty wants the marker to have nothing but its record.
func wantListEmpty(t *testing.T, server *testenv.Server) {
	t.Helper()
	if members := server.Client().ZRange(t.Context(), markerKey, 0, -1).Val(); len(members) != 1 {
		t.Errorf("the marker has %q", members)
	}
}

func TestEvictedMarkerBeginsAWindow(t *testing.T) {
	t.Parallel()
	for _, policy := range allKeysPolicies {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			server := newCache(t, policy)
			rival := newRecovering(t, hooked(server.Client(), asIfOld))
			checkLoss(t, newRecovering(t, server.Client()), rival, func() { evictAll(t, server) }, server)
		})
	}
}

// checkOwnWindows follows the eviction of the leases' keys, but not of the marker.
func checkOwnWindows(t *testing.T, server *testenv.Server, leases []*holdfast.Lease) {
	t.Helper()
	rival := newRecovering(t, server.Client())
	wantFree(t, rival, "other")
	must(t, keptOut(t.Context(), rival, "exclusive"))
	wantRecovering(t, rival, "shared")
	wantRecovering(t, rival, "semaphore")
	wantAllKept(t, rival, leases)
	wantRefused(t, rival, "exclusive")
	wantRecovering(t, rival, "semaphore", holdfast.Semaphore(3)) // since another holder may be missing
}

func TestEvictedLockGetsAWindowOfItsOwn(t *testing.T) {
	t.Parallel()
	for _, policy := range volatilePolicies {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			server := newCache(t, policy)
			leases := holdEveryMode(t, newRecovering(t, server.Client()), "")
			for range 2 {
				evictAll(t, server)
				checkOwnWindows(t, server, leases)
			}
		})
	}
}

func TestEvictedLockIsKeptOnceEvictionIsSwitchedOff(t *testing.T) {
	t.Parallel()
	server := newCache(t, "volatile-lru")
	checkLoss(t, newRecovering(t, server.Client()), newRecovering(t, server.Client()), func() {
		evictAll(t, server)
		runWords(t, server, "config set maxmemory-policy noeviction")
		outlastRecheck()
	}, server)
	if ttl := server.Client().PTTL(t.Context(), markerKey).Val(); ttl < 0 {
		t.Error("the marker still has no TTL")
	}
}

func TestPartlyEvictedShares(t *testing.T) {
	t.Parallel()
	for _, part := range []string{"", ":~hf:holders*", ":~hf:shares*"} {
		t.Run("name"+part, func(t *testing.T) {
			t.Parallel()
			server := newCache(t, "volatile-lru")
			leases := holdEveryMode(t, newRecovering(t, server.Client()), "")
			for _, glob := range []string{"exclusive", "shared" + part, "semaphore" + part} {
				deleteKeys(t, server.Client(), glob)
			}
			checkOwnWindows(t, server, leases)
		})
	}
}

// A writer must also wait for a reader that has yet to notice, when the only one who has come back has left.
func TestEvictedReadersAreWaitedForAfterTheFirstHasLeft(t *testing.T) {
	t.Parallel()
	server := newCache(t, "volatile-ttl")
	locks, rival := newRecovering(t, server.Client()), newRecovering(t, server.Client())
	first, second := hold(t, locks, "doc", holdfast.Shared()), hold(t, locks, "doc", holdfast.Shared())
	evictAll(t, server)
	must(t, first.Renew(t.Context()))
	must(t, first.Release(t.Context()))
	wantRecovering(t, rival, "doc")
	wantAllKept(t, rival, []*holdfast.Lease{second})
}

func TestEvictedLockIsFreeOnceItsHolderHasReleasedIt(t *testing.T) {
	t.Parallel()
	server := newCache(t, "volatile-lru")
	locks := newRecovering(t, server.Client())
	lease := hold(t, locks, "job")
	evictAll(t, server)
	waiter := startAcquire(t, newRecovering(t, server.Client()), "job")
	awaitWaiters(t, locks, "job", 1)
	must(t, lease.Release(t.Context()))
	next := waiter.granted()

	evictAll(t, server) // so a lock that was handed off is listed too
	must(t, keptOut(t.Context(), locks, "job"))
	must(t, next.Release(t.Context()))
	wantListEmpty(t, server)
}

func TestEveryKindLeavesTheListEmpty(t *testing.T) {
	t.Parallel()
	server := newCache(t, "allkeys-lru")
	checkEveryKind(t, newLocks(t, server.Client()), newLocks(t, server.Client()), "")
	wantListEmpty(t, server)
}

func TestMergedCallsListTheirLocks(t *testing.T) {
	t.Parallel()
	server := newCache(t, "volatile-lru")
	proxy := testenv.NewProxy(t, server.Addr())
	locks, rival := newRecovering(t, proxy.Client()), newRecovering(t, proxy.Client())
	leases := make([]*holdfast.Lease, 64)
	untilMerged(t, proxy, "32", func() {
		inParallel(t, len(leases), func(i int) error { return rival.Do(t.Context(), strconv.Itoa(i), nothing) })
	})
	untilMerged(t, proxy, "32", func() {
		inParallel(t, len(leases), func(i int) (err error) {
			leases[i], err = locks.TryAcquire(t.Context(), strconv.Itoa(i))
			return err
		})
		for range 2 {
			evictAll(t, server)
			inParallel(t, len(leases), func(i int) error { return keptOut(t.Context(), rival, strconv.Itoa(i)) })
			inParallel(t, len(leases), func(i int) error { return leases[i].Renew(t.Context()) })
		}
		inParallel(t, len(leases), func(i int) error { return leases[i].Release(t.Context()) })
		wantListEmpty(t, server)
	})
}

// The locks were granted when there was no list, so any eviction may have been theirs.
func TestEvictionThatIsSwitchedOnAtRunTime(t *testing.T) {
	t.Parallel()
	for _, after := range []string{"volatile-ttl", "noeviction"} {
		t.Run("and is then "+after, func(t *testing.T) {
			t.Parallel()
			server := testenv.NewServer(t)
			rdb := server.Client()
			checkLoss(t, newRecovering(t, server.Client()), newRecovering(t, server.Client()), func() {
				outlastRecheck()
				must(t, rdb.Persist(t.Context(), markerKey).Err()) // which so is the last to go
				runWords(t, server, "config set maxmemory-policy volatile-ttl")
				evictAll(t, server)
				runWords(t, server, "config set maxmemory-policy "+after)
				outlastRecheck()
			}, server)
		})
	}
}

func TestSwitchingEvictionOnBeginsNoWindow(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	locks := newRecovering(t, server.Client())
	lease := hold(t, locks, "job")
	runWords(t, server, "config set maxmemory-policy volatile-lru")
	outlastRecheck()
	wantFree(t, locks, "other")
	must(t, lease.Renew(t.Context()))
	deleteKeys(t, server.Client(), "job")
	must(t, keptOut(t.Context(), locks, "job"))
}

func TestCacheThatIsAlwaysFullGrantsAtOnce(t *testing.T) {
	t.Parallel()
	for _, policy := range volatilePolicies {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			server := testenv.NewServer(t, "--maxmemory-policy", policy, "--maxmemory", "6mb")
			rdb, locks := server.Client(), newRecovering(t, server.Client())
			page := strings.Repeat("x", 100_000)
			for i := range 150 {
				must(t, rdb.Set(t.Context(), fmt.Sprint("page", i), page, time.Minute).Err())
				wantFree(t, locks, fmt.Sprint("job", i%3))
			}
			outlastRecheck()
			wantFree(t, newRecovering(t, server.Client()), "job")
			if rdb.InfoMap(t.Context(), "stats").Item("Stats", "evicted_keys") == "0" {
				t.Error("the server has evicted nothing")
			}
		})
	}
}

func TestPromotedServerKeepsItsMarkerThroughAnEviction(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t).NewReplica("--maxmemory-policy", "volatile-lru")
	server.Promote()
	endWindow(t, server.Client(), "job")
	evictAll(t, server)
	outlastRecheck()
	wantFree(t, newRecovering(t, server.Client()), "job")
}
