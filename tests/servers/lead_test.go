package servers

import (
	"context"
	"iter"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// unreachableRedis returns a client of a server that is down.
func unreachableRedis(t *testing.T) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: testenv.UnusedAddr(t), DialerRetries: 1})
	t.Cleanup(func() { must(t, rdb.Close()) })
	return rdb
}

func startLead(t *testing.T, locks *holdfast.Client, opts ...holdfast.Option) *worker {
	return startWorker(t, func(ctx context.Context, fn leaseFunc) error { return locks.Lead(ctx, "leader", fn, opts...) })
}

func TestRevokedLeaderHandsOverOnlyWhenItsFunctionHasReturned(t *testing.T) {
	t.Parallel()
	locks := newLocks(t, testenv.NewServer(t).Client(), holdfast.WithTTL(longTTL))
	old := startLead(t, locks)
	term := old.entered()
	rival := startLead(t, locks)
	awaitWaiters(t, locks, "leader", 1)
	must(t, locks.Revoke(t.Context(), "leader"))
	wantError(t, term.lease.Renew(t.Context()), holdfast.ErrRevoked)
	wantError(t, context.Cause(term.ctx), holdfast.ErrRevoked)
	wantHoldersAndWaiters(t, locks, "leader", 1, 1)

	old.outcome <- nil
	rival.entered()
	awaitWaiters(t, locks, "leader", 1)
}

func TestLeadCampaignsThroughFaultsThatWouldEndAnAcquire(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	proxy := testenv.NewProxy(t, server.Addr())
	leader := startLead(t, newLocks(t, proxy.Client(), noRecovery), holdfast.WithTTL(longTTL))
	first := leader.entered().lease
	server.Restart()
	wantError(t, first.Renew(t.Context()), holdfast.ErrLost)

	full := proxy.Reject(testenv.Script, "OOM command not allowed when used memory > 'maxmemory'.")
	leader.outcome <- nil
	testenv.Eventually(t, "several campaigns", func() bool { return full.Count() > 6 })
	full.Lift()
	if second := leader.entered().lease; second.Fence() <= first.Fence() {
		t.Errorf("fence %d after %d", second.Fence(), first.Fence())
	}
}

func TestLeadEndsWithItsFunctionContextWaitOrClient(t *testing.T) {
	t.Parallel()
	rdb := testenv.NewServer(t).Client()
	locks, closing := newLocks(t, rdb), newLocks(t, rdb)
	leader := startLead(t, locks)
	term := leader.entered()
	wantError(t, startLead(t, locks, holdfast.WithWait(0)).result(), holdfast.ErrLocked)

	cancelled, closed := startLead(t, locks), startLead(t, closing)
	awaitWaiters(t, locks, "leader", 2)
	cancelled.cancel()
	wantError(t, cancelled.result(), context.Canceled)
	must(t, closing.Close())
	wantError(t, closed.result(), holdfast.ErrClosed)

	leader.cancel()
	wantError(t, term.ctx.Err(), context.Canceled)
	wantRefused(t, locks, "leader")
	wantError(t, leader.finish(errJobFailed), errJobFailed)
	awaitNoLockKeys(t, rdb)
}

func TestLeadKeepsToItsWaitInAnOutage(t *testing.T) {
	t.Parallel()
	locks := newLocks(t, unreachableRedis(t))
	for _, wait := range []time.Duration{0, 100 * time.Millisecond} {
		wantError(t, startLead(t, locks, holdfast.WithWait(wait)).result(), holdfast.ErrUnavailable)
	}
}

func TestLeadReportsAWrongPassword(t *testing.T) {
	t.Parallel()
	options := testenv.NewPasswordServer(t, "right").Options()
	options.Password = "wrong"
	rdb := redis.NewClient(options)
	defer rdb.Close()
	wantError(t, startLead(t, newLocks(t, rdb)).result(), holdfast.ErrRejected)
}

func TestBadLeadIsRefusedAndSendsNothing(t *testing.T) {
	t.Parallel()
	locks := newLocks(t, unreachableRedis(t))
	for _, mode := range []holdfast.Option{holdfast.Shared(), holdfast.Semaphore(1)} {
		wantError(t, startLead(t, locks, mode).result(), holdfast.ErrInvalid)
	}
	wantError(t, locks.Lead(t.Context(), "leader", nil), holdfast.ErrInvalid)
	wantError(t, locks.Lead(t.Context(), "", nothing), holdfast.ErrInvalid)
}

// watchLeader returns a function that gives the next thing that Watch yields.
func watchLeader(t *testing.T, locks *holdfast.Client) func() (holdfast.Status, error) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	next, stop := iter.Pull2(locks.Watch(ctx, "leader"))
	t.Cleanup(func() { cancel(); stop() })
	return func() (holdfast.Status, error) {
		t.Helper()
		status, err, ok := next()
		if !ok {
			t.Fatal("Watch ended")
		}
		return status, err
	}
}

func TestWatchYieldsAtOnceAndThenOnlyWhenTheHoldersChange(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	proxy, locks := testenv.NewProxy(t, server.Addr()), newLocks(t, server.Client())
	next := watchLeader(t, newLocks(t, proxy.Client()))
	wantLeader := func(want string) {
		t.Helper()
		status, err := next()
		must(t, err)
		got := ""
		for _, holder := range status.Holders {
			got += holder.Owner
		}
		if got != want {
			t.Fatalf("the leader is %q, want %q", got, want)
		}
	}
	wantLeader("")
	first := hold(t, locks, "leader", holdfast.WithOwner("a"))
	wantLeader("a")

	// A new waiter and a shorter remaining time are no change, however often Watch sees them.
	second := startAcquire(t, locks, "leader", holdfast.WithOwner("b"))
	awaitWaiters(t, locks, "leader", 1)
	polls := proxy.Record(testenv.Script)
	go func() {
		for polls.Count() < 2 && t.Context().Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		_ = first.Release(t.Context())
	}()
	wantLeader("b")
	must(t, second.granted().Release(t.Context()))
	wantLeader("")
}

func TestWatchReportsAnOutageOnceAndGoesOn(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.NewServer(t).Addr())
	next := watchLeader(t, newLocks(t, proxy.Client()))
	_, err := next()
	must(t, err)
	// Each poll tries three times, so this fails two polls or more.
	proxy.Reject(testenv.First(6, testenv.Script), "LOADING Redis is loading the dataset in memory")
	_, err = next()
	wantError(t, err, holdfast.ErrUnavailable)
	_, err = next()
	must(t, err)
}

func TestWatchEndsWithItsContextItsClientOrABadName(t *testing.T) {
	t.Parallel()
	locks := newLocks(t, testenv.NewServer(t).Client())
	lastError := func(ctx context.Context, name string, afterEach func()) (last error) {
		for _, last = range locks.Watch(ctx, name) {
			afterEach()
		}
		return last
	}
	ctx, cancel := context.WithCancel(t.Context())
	must(t, lastError(ctx, "leader", cancel))
	wantError(t, lastError(t.Context(), "", func() {}), holdfast.ErrInvalid)
	wantError(t, lastError(t.Context(), "leader", func() { must(t, locks.Close()) }), holdfast.ErrClosed)
}
