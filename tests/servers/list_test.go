package servers

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func wantListed(t *testing.T, locks *holdfast.Client, pattern string, want ...string) {
	t.Helper()
	var got []string
	for status, err := range locks.List(t.Context(), pattern) {
		must(t, err)
		got = append(got, status.Name)
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("%q lists %q, want %q", pattern, got, want)
	}
}

func TestListYieldsEveryKindOfLockAndNothingElse(t *testing.T) {
	t.Parallel()
	rdb := testenv.NewServer(t).Client()
	locks := newLocks(t, rdb, holdfast.WithTTL(longTTL))
	hold(t, locks, "exclusive")
	startAcquire(t, locks, "exclusive")
	awaitWaiters(t, locks, "exclusive", 1)
	hold(t, locks, "shared", holdfast.Shared())
	hold(t, locks, "semaphore", holdfast.Semaphore(2))
	hold(t, locks, "revoked")
	must(t, locks.Revoke(t.Context(), "revoked"))
	must(t, hold(t, locks, "cooling", holdfast.WithMinHold(longTTL)).Release(t.Context()))

	must(t, hold(t, locks, "released").Release(t.Context()))
	wantOnceToRun(t, locks, time.Hour, true)
	must(t, rdb.MSet(t.Context(), "foreign", "secret", "lookalike", "hf1:secret", "empty", "", "", "hf1:shared").Err())
	must(t, rdb.HSet(t.Context(), "hash", "field", "value").Err())
	must(t, rdb.RPush(t.Context(), "list", "item").Err())

	wantListed(t, locks, "", "exclusive", "shared", "semaphore", "revoked", "cooling")
	for status, err := range locks.List(t.Context(), "exclusive") {
		if must(t, err); len(status.Holders) != 1 || len(status.Waiters) != 1 {
			t.Errorf("listed as %+v", status)
		}
	}
}

func TestListTakesThePatternAsAGlobAndThePrefixAndSuffixLiterally(t *testing.T) {
	t.Parallel()
	rdb := testenv.NewServer(t).Client()
	affixes := []string{"[ab]", "a", "*", "?", `\`, "["}
	for _, affix := range affixes {
		locks := newLocks(t, rdb, noRecovery, holdfast.WithPrefix("<"+affix+":"), holdfast.WithSuffix(":"+affix+">"))
		for _, name := range []string{"user:1", "user:22", "*", "日本"} {
			hold(t, locks, name)
		}
		wantListed(t, locks, "*", "user:1", "user:22", "*", "日本")
		wantListed(t, locks, "user:*", "user:1", "user:22")
		wantListed(t, locks, "user:?", "user:1")
		wantListed(t, locks, `\*`, "*")
		wantListed(t, locks, "user")
	}
}

func TestListStreamsALargeDatabaseAndStopsWhenAsked(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	must(t, server.Client().Eval(t.Context(), `for i = 1, 10000 do redis.call('SET', 'data:' .. i, i) end return 0`, nil).Err())
	proxy := testenv.NewProxy(t, server.Addr())
	locks := newLocks(t, proxy.Client(), holdfast.WithTTL(longTTL))
	names := numberedNames(100)
	_, err := locks.AcquireAll(t.Context(), names)
	must(t, err)
	wantListed(t, locks, "", names...)

	scans := proxy.Record(testenv.Command("scan"))
	for _, err := range locks.List(t.Context(), "") {
		must(t, err)
		break
	}
	if scans.Count() > 5 {
		t.Errorf("the first lock took %d of about 10 pages", scans.Count())
	}
}

func TestListEndsWithOneError(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.NewServer(t).Addr())
	locks := newLocks(t, proxy.Client())
	hold(t, locks, "a")
	hold(t, locks, "b")
	wantOnlyError := func(ctx context.Context, locks *holdfast.Client, want error) {
		t.Helper()
		yields := 0
		for _, err := range locks.List(ctx, "") {
			yields++
			wantError(t, err, want)
		}
		if yields != 1 {
			t.Errorf("%d yields for %v", yields, want)
		}
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	wantOnlyError(cancelled, locks, context.Canceled)
	wantOnlyError(t.Context(), newLocks(t, unreachableRedis(t)), holdfast.ErrUnavailable)
	proxy.Reject(testenv.Script, "NOPERM this user has no permissions")
	wantOnlyError(t.Context(), locks, holdfast.ErrRejected)
	must(t, locks.Close())
	wantOnlyError(t.Context(), locks, holdfast.ErrClosed)
}
