package servers

import (
	"context"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func TestRenewalKeepsTheLockForSeveralTTLs(t *testing.T) {
	t.Parallel()
	const ttl = 1500 * time.Millisecond
	locks := newLocks(t, testenv.NewServer(t).Client(), holdfast.WithTTL(ttl))
	lease := hold(t, locks, "job")
	renewed, fixed := startAcquire(t, locks, "job"), startAcquire(t, locks, "job", holdfast.WithAutoRenew(false))
	until := time.Now().Add(4 * ttl)
	testenv.Eventually(t, "several renewals", func() bool { return lease.Expiry().After(until) || lease.Err() != nil })
	must(t, lease.Err())

	// The wait has not eaten their leases: the fixed one counts from a request after the release.
	released := time.Now()
	must(t, lease.Release(t.Context()))
	go func() {
		if <-renewed.done; renewed.err == nil {
			_ = renewed.lease.Release(context.Background())
		}
	}()
	if expiry := fixed.granted(patience).Expiry(); expiry.Before(released.Add(ttl * 98 / 100)) {
		t.Errorf("the fixed lease ends %s after the release", expiry.Sub(released))
	}
	renewed.granted(patience)
}

func TestHolderWithBlockedRenewalsHearsAndLeavesNoKey(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	proxy := testenv.NewProxy(t, server.Addr())
	locks := newLocks(t, proxy.Client())
	warm := hold(t, locks, "warm")
	must(t, warm.Renew(t.Context()))
	must(t, warm.Release(t.Context()))
	lease := hold(t, locks, "job", holdfast.WithTTL(time.Second))
	blocked := proxy.HoldRequests(testenv.Script)

	must(t, startAcquire(t, newLocks(t, server.Client()), "job").granted(patience).Release(t.Context()))
	wantError(t, context.Cause(lease.Context()), holdfast.ErrLost)

	before := scriptCalls(t, server)
	blocked.Lift()
	testenv.Eventually(t, "the renewals to arrive", func() bool { return scriptCalls(t, server) >= before+blocked.Count() })
	if blocked.Count() == 0 || server.Client().Exists(t.Context(), "job").Val() != 0 {
		t.Fatalf("%d renewals were blocked, or the key is back", blocked.Count())
	}
	wantError(t, lease.Err(), holdfast.ErrLost)
}

// scriptCalls is how many scripts the server has run by their digest.
func scriptCalls(t *testing.T, server *testenv.Server) int {
	t.Helper()
	rdb := server.Client()
	defer rdb.Close()
	stats := rdb.InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_evalsha")
	calls, _ := strconv.Atoi(regexp.MustCompile(`\d+`).FindString(stats))
	return calls
}

func TestBlackHoledHolderHearsBeforeAnotherIsGranted(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	proxy := testenv.NewProxy(t, server.Addr())
	lease := hold(t, newLocks(t, proxy.Client()), "job", holdfast.WithTTL(3*time.Second))
	proxy.BlackHole()
	startAcquire(t, newLocks(t, server.Client()), "job").granted(patience)
	wantError(t, context.Cause(lease.Context()), holdfast.ErrLost)
}

func TestRenewalOutlivesOneDeadConnection(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.NewServer(t).Addr())
	// The TTL is below go-redis's read timeout, so the stuck renewal does not fail in time.
	lease := hold(t, newLocks(t, proxy.Client()), "job", holdfast.WithTTL(3*time.Second))
	first := lease.Expiry()
	stuck := proxy.HoldRequests(testenv.First(1, testenv.Script))
	stuck.Wait()
	testenv.Eventually(t, "a renewal", func() bool { return lease.Expiry().After(first) || lease.Err() != nil })
	must(t, lease.Err())
}

func TestHolderOfADeletedKeyHearsAtItsNextRenewal(t *testing.T) {
	t.Parallel()
	rdb := testenv.NewServer(t).Client()
	lease := hold(t, newLocks(t, rdb), "job", holdfast.WithTTL(6*time.Second))
	must(t, rdb.Del(t.Context(), "job").Err())
	await(t, "the loss", lease.Context().Done(), patience)
	wantError(t, lease.Err(), holdfast.ErrLost)
	wantText(t, lease.Err(), "was deleted")
	if time.Until(lease.Expiry()) > 0 || rdb.Exists(t.Context(), "job").Val() != 0 {
		t.Errorf("the expiry is %s ahead, or the key is back", time.Until(lease.Expiry()))
	}
}

func TestHungHolderLosesTheLockAtItsMaximumHold(t *testing.T) {
	t.Parallel()
	locks := newLocks(t, testenv.NewServer(t).Client())
	hung := hold(t, locks, "job", holdfast.WithTTL(2*time.Second), holdfast.WithMaxHold(time.Second))
	startAcquire(t, locks, "job").granted(patience)
	wantError(t, context.Cause(hung.Context()), holdfast.ErrLost)
	wantText(t, hung.Err(), "maximum hold of 1s")
}
