package servers

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// They look at their grants within the window, long before a renewal is due.
func TestLongAndFixedLeasesRestoreThemselves(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	rdb, locks := server.Client(), newLocks(t, server.Client())
	long := hold(t, locks, "long", holdfast.WithTTL(longTTL))
	fixed := hold(t, locks, "fixed", holdfast.WithTTL(longTTL), holdfast.WithAutoRenew(false))
	extended := hold(t, locks, "extended")
	must(t, extended.Extend(t.Context(), longTTL))
	fixedEnd := fixed.Expiry()

	runWords(t, server, "flushall")
	for _, lease := range []*holdfast.Lease{long, fixed, extended} {
		testenv.Eventually(t, "the lock to be put back", func() bool { return rdb.Exists(t.Context(), lease.Name()).Val() == 1 || lease.Err() != nil })
		must(t, lease.Err())
		if ttl := rdb.PTTL(t.Context(), lease.Name()).Val(); ttl < time.Until(lease.Expiry()) || ttl < longTTL/2 {
			t.Errorf("%s is back for %s, and its lease lasts until %s", lease.Name(), ttl, lease.Expiry())
		}
	}
	if !fixed.Expiry().Equal(fixedEnd) {
		t.Errorf("the fixed lease now ends at %s, and not at %s", fixed.Expiry(), fixedEnd)
	}
}

func TestTokenResumesAfterARestartThatKeepsItsData(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t, "--appendonly", "yes", "--appendfsync", "always")
	tokens := map[string]string{}
	for mode, options := range optionsOfMode {
		tokens[string(mode)] = hold(t, newLocks(t, server.Client()), string(mode), options...).Detach()
	}
	server.Restart()

	locks := newLocks(t, server.Client())
	for name, token := range tokens {
		wantError(t, errOf(locks.Resume(t.Context(), name, token, holdfast.WithWait(0))), holdfast.ErrRecovering)
		if status := statusOf(t, locks, name); len(status.Holders) != 1 || status.Holders[0].Remaining <= status.Recovering+10*time.Second {
			t.Fatalf("the lock does not outlast the window: %+v", status)
		}
	}
	backdateWindow(t, server.Client())
	for name, token := range tokens {
		lease, err := locks.Resume(t.Context(), name, token)
		must(t, err)
		must(t, lease.Release(t.Context()))
	}
}

func TestOnceThatEndsInAWindowIsNotRunAgainByItsWaiter(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	proxy, locks := testenv.NewProxy(t, server.Addr()), newLocks(t, server.Client())
	runner := startOnce(t, locks, 0)
	runner.entered()
	waiter := startOnce(t, newLocks(t, proxy.Client()), 0)
	awaitWaiters(t, locks, "job", 1)

	slow := proxy.HoldRequests(testenv.Script).MayMiss()
	server.Restart()
	must(t, runner.finish(nil))
	backdateWindow(t, server.Client())
	slow.Lift()
	wantError(t, waiter.result(), errSkipped)
}

// The grant that is back is not the live holder's, who must not work on as if it had been revoked.
func TestRevokeAfterAnOldSnapshot(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	locks := newRecovering(t, server.Client())
	old := hold(t, locks, "job")
	runWords(t, server, "save")
	must(t, old.Release(t.Context()))
	hold(t, locks, "job")
	server.RestartWith(func() {})
	wantError(t, newLocks(t, server.Client()).Revoke(t.Context(), "job"), holdfast.ErrRecovering)
}

func TestNestedReadGetsInDuringAWindow(t *testing.T) {
	t.Parallel()
	for _, loss := range []string{"flush", "eviction"} {
		t.Run(loss, func(t *testing.T) {
			t.Parallel()
			server := newCache(t, "volatile-lru")
			locks := newRecovering(t, server.Client())
			must(t, locks.Do(t.Context(), "doc", func(ctx context.Context, outer *holdfast.Lease) error {
				if loss == "flush" {
					runWords(t, server, "flushall")
				} else {
					evictAll(t, server)
				}
				return locks.Do(ctx, "doc", func(_ context.Context, inner *holdfast.Lease) error {
					wantRecovering(t, locks, "doc", holdfast.Shared())
					wantAllKept(t, locks, []*holdfast.Lease{outer, inner})
					return nil
				}, holdfast.Shared())
			}, holdfast.Shared()))
		})
	}
}

func TestWatchSaysWhenAWindowBeginsAndEnds(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var seen []bool
	for status, err := range newLocks(t, server.Client()).Watch(ctx, "job") {
		must(t, err)
		switch seen = append(seen, status.Recovering > 0); len(seen) {
		case 1:
			runWords(t, server, "flushall")
		case 2:
			backdateWindow(t, server.Client())
		default:
			cancel()
		}
		if ctx.Err() != nil {
			break
		}
	}
	if !slices.Equal(seen, []bool{false, true, false}) {
		t.Errorf("whether it was recovering: %t", seen)
	}
}

func TestCleanReleaseLeavesNoKey(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"noeviction", "volatile-lru"} {
		server := newCache(t, policy)
		for i, lease := range slices.Concat(holdEveryMode(t, newLocks(t, server.Client()), "a"), holdEveryMode(t, newLocks(t, server.Client()), "b")) {
			if i < 5 {
				lease.Token()
			}
			must(t, lease.Release(t.Context()))
		}
		keys := server.Client().Keys(t.Context(), "*").Val()
		if slices.Sort(keys); !slices.Equal(keys, []string{":~hf:fence", markerKey, "lock:" + markerKey}) {
			t.Errorf("%s: left %q", policy, keys)
		}
		wantListEmpty(t, server)
	}
}

type warningCounter struct{ atomic.Int64 }

func (w *warningCounter) Write(line []byte) (int, error) {
	if text := string(line); strings.Contains(text, "WARN") && strings.Contains(text, "WithRecovery(0)") {
		w.Add(1)
	}
	return len(line), nil
}

func TestWaitForAWindowIsLoggedOnce(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	server.Restart()
	var warnings warningCounter
	locks := newLocks(t, server.Client(), holdfast.WithLogger(slog.New(slog.NewTextHandler(&warnings, nil))), holdfast.WithRecovery(longTTL))
	_, err := locks.TryAcquire(t.Context(), "job")
	wantText(t, err, "WithRecovery(0) or HOLDFAST_RECOVERY=0")

	for _, name := range numberedNames(5) {
		waiter := startAcquire(t, locks, name)
		awaitWaiters(t, locks, name, 1)
		testenv.Eventually(t, "a warning", func() bool { return warnings.Load() > 0 })
		waiter.cancel()
		wantError(t, errOf(waiter.result()), context.Canceled)
	}
	if count := warnings.Load(); count != 1 {
		t.Errorf("it was logged %d times", count)
	}
}
