package servers

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// inParallel calls work with each number below n, from that many goroutines, so that their requests share batches.
func inParallel(t *testing.T, n int, work func(i int) error) {
	t.Helper()
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			if err := work(i); err != nil {
				t.Errorf("number %d: %v", i, err)
			}
		})
	}
	wg.Wait()
}

func nothing(context.Context, *holdfast.Lease) error { return nil }

func TestEveryCallSurvivesAScriptFlush(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.NewServer(t).Addr())
	rdb := proxy.Client()
	locks := newLocks(t, rdb)
	for _, n := range []int{1, 100} {
		if n > 1 {
			// A flush before every call, or the first would teach the server the script for all the pipelines.
			proxy.Reject(testenv.Command("evalsha"), "NOSCRIPT No matching script.")
		}
		leases := make([]*holdfast.Lease, n)
		for _, step := range []func(i int) error{
			func(i int) (err error) { leases[i], err = locks.TryAcquire(t.Context(), strconv.Itoa(i)); return err },
			func(i int) error { return leases[i].Renew(t.Context()) },
			func(i int) error { return leases[i].Release(t.Context()) },
		} {
			must(t, rdb.ScriptFlush(t.Context()).Err())
			if inParallel(t, n, step); t.Failed() {
				return
			}
		}
	}
}

func fillMemory(t *testing.T, rdb *redis.Client) {
	t.Helper()
	must(t, rdb.ConfigSet(t.Context(), "maxmemory", "1").Err())
	wantText(t, rdb.Set(t.Context(), "one more", "", 0).Err(), "OOM")
}

// A release starts with a write that allocates nothing. A renewal allocates nothing.
func TestFullServerKeepsHoldersAndRefusesNewcomers(t *testing.T) {
	t.Parallel()
	rdb := testenv.NewServer(t, "--maxmemory-policy", "noeviction").Client()
	locks := newLocks(t, rdb, holdfast.WithTTL(longTTL))
	lease, cooling := hold(t, locks, "job"), hold(t, locks, "cooling", holdfast.WithMinHold(longTTL))
	fillMemory(t, rdb)

	_, err := startAcquire(t, locks, "other").result()
	wantError(t, err, holdfast.ErrRejected)
	wantText(t, err, "OOM")
	must(t, rdb.ScriptFlush(t.Context()).Err())
	must(t, lease.Renew(t.Context()))
	must(t, lease.Release(t.Context()))
	must(t, cooling.Release(t.Context()))
	if keys := lockKeys(t, rdb); len(keys) != 1 || keys[0] != "cooling" {
		t.Errorf("the keys are %q", keys)
	}
}

func TestFencesGrowAcrossAnEmptyRestart(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	locks := newLocks(t, server.Client(), noRecovery, holdfast.WithTTL(longTTL))
	must(t, hold(t, locks, "job").Release(t.Context()))
	old := hold(t, locks, "job")
	server.Restart()
	if lease := startAcquire(t, locks, "job").granted(); lease.Fence() <= old.Fence() {
		t.Errorf("fence %d after %d", lease.Fence(), old.Fence())
	}
	wantError(t, old.Renew(t.Context()), holdfast.ErrLost)
}

func TestFencesGrowWhileTheClockIsBehindThem(t *testing.T) {
	t.Parallel()
	rdb := testenv.NewServer(t).Client()
	locks := newLocks(t, rdb)
	// To the scripts this is what a clock that stepped back a day looks like.
	last := time.Now().Add(24*time.Hour).UnixMicro() | 1
	must(t, rdb.Set(t.Context(), ":~hf:fence", last, time.Hour).Err())
	for range 3 {
		lease := hold(t, locks, "job")
		if last++; lease.Fence() != last {
			t.Fatalf("fence %d, want %d", lease.Fence(), last)
		}
		must(t, lease.Release(t.Context()))
	}
}

func TestNamesUsedOnceLeaveNoKeys(t *testing.T) {
	t.Parallel()
	rdb := testenv.NewServer(t).Client()
	locks := newLocks(t, rdb, holdfast.WithTTL(longTTL))
	const workers, names = 50, 5000
	inParallel(t, workers, func(worker int) error {
		for i := worker; i < names; i += workers {
			if err := locks.Do(t.Context(), strconv.Itoa(i), nothing); err != nil {
				return err
			}
		}
		return nil
	})
	keys := rdb.Keys(t.Context(), ":~hf:*").Val()
	neverExpires := func(key string) bool { return rdb.PTTL(t.Context(), key).Val() <= 0 }
	if len(lockKeys(t, rdb)) > 0 || len(keys) != 2 || slices.ContainsFunc(keys, neverExpires) { // the fence and the marker
		t.Errorf("%d keys are left, or one that never expires", len(keys))
	}
}

func TestEverythingWorksOverASlowLink(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.NewServer(t).Addr())
	proxy.Delay(50 * time.Millisecond)
	first, second := newLocks(t, proxy.Client()), newLocks(t, proxy.Client())
	lease := hold(t, first, "job")
	_, err := second.TryAcquire(t.Context(), "job")
	wantError(t, err, holdfast.ErrLocked)

	waiter := startAcquire(t, second, "job")
	awaitWaiters(t, first, "job", 1)
	must(t, lease.Renew(t.Context()))
	must(t, lease.Release(t.Context()))
	must(t, waiter.granted().Release(t.Context()))
}
