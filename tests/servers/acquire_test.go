package servers

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func TestLockIsTheTokenAtTheCallersKey(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	server.Age("p:")
	rdb := server.Client()
	locks := newLocks(t, rdb, holdfast.WithPrefix("p:"), holdfast.WithSuffix(":s"))
	for _, name := range []string{"job", "задача 名前", "a\x00\xff'\"]]--", strings.Repeat("n", 1024)} {
		lease := hold(t, locks, name, holdfast.WithOwner("ü $(rm) ~'\n"), holdfast.WithTTL(longTTL))
		key := "p:" + name + ":s"
		if value := rdb.Get(t.Context(), key).Val(); value != lease.Token() || lease.Name() != name {
			t.Errorf("%q holds %q, and the token of %q is %q", key, value, lease.Name(), lease.Token())
		}
		if !regexp.MustCompile(`^[\w%+:.-]+$`).MatchString(lease.Token()) {
			t.Errorf("the token %q is not shell-safe", lease.Token())
		}
		if ttl := rdb.PTTL(t.Context(), key).Val(); ttl > longTTL || time.Until(lease.Expiry()) > ttl {
			t.Errorf("the key has %s, and the lease %s", ttl, time.Until(lease.Expiry()))
		}
		must(t, lease.Release(t.Context()))
	}
	if keys := lockKeys(t, rdb); len(keys) > 0 {
		t.Errorf("left behind: %q", keys)
	}
}

func TestAcquireWhoseReplyIsLostHoldsWithOneFence(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	proxy := testenv.NewProxy(t, server.Addr())
	locks := newLocks(t, proxy.Client())
	for _, wait := range []time.Duration{0, patience} {
		lost := proxy.DropReply(testenv.Script)
		lease, err := locks.Acquire(t.Context(), "job", holdfast.WithWait(wait))
		must(t, err)
		if last, _ := server.Client().Get(t.Context(), ":~hf:fence").Int64(); lost.Count() != 1 || last != lease.Fence() {
			t.Fatalf("%d replies lost; the last fence is %d, and the lease's %d", lost.Count(), last, lease.Fence())
		}
		must(t, lease.Release(t.Context()))
	}
}

func TestCancelledAcquireReturnsAtOnceAndIsUndone(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	rdb, proxy := server.Client(), testenv.NewProxy(t, server.Addr())
	held := proxy.HoldReplies(testenv.First(1, testenv.Script))
	waiter := startAcquire(t, newLocks(t, proxy.Client()), "job", holdfast.WithTTL(longTTL))
	held.Wait()
	waiter.cancel()
	_, err := waiter.result()
	wantError(t, err, context.Canceled)
	testenv.Eventually(t, "the grant to be undone", func() bool { return rdb.Exists(t.Context(), "job").Val() == 0 })
	held.Lift()
	awaitNoLockKeys(t, rdb)
}

func TestRequestThatArrivesAfterTheReleaseTakesNothing(t *testing.T) {
	t.Parallel()
	for _, readTimeout := range []time.Duration{2 * time.Second, -1} {
		server := testenv.NewServer(t)
		proxy := testenv.NewProxy(t, server.Addr())
		rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr(), ReadTimeout: readTimeout})
		t.Cleanup(func() { rdb.Close() })
		locks := newLocks(t, rdb, holdfast.WithTTL(longTTL))

		straggler := proxy.HoldRequests(testenv.First(1, testenv.Script))
		must(t, locks.Do(t.Context(), "job", nothing))
		before := scriptCalls(t, server)
		straggler.Lift()
		testenv.Eventually(t, "the straggler to arrive", func() bool { return scriptCalls(t, server) > before })
		hold(t, locks, "job")
	}
}

func TestGrantThatExpiredOnItsWayIsNotReturned(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	proxy := testenv.NewProxy(t, server.Addr())
	direct := newLocks(t, server.Client())
	held := proxy.HoldReplies(testenv.Script)
	late := startAcquire(t, newLocks(t, proxy.Client()), "job", holdfast.WithTTL(shortTTL))
	held.Wait()
	successor := startAcquire(t, direct, "job", holdfast.WithTTL(longTTL)).granted()
	held.Lift()
	wantQueuedThenGranted(t, direct, late, successor)
}

// wantQueuedThenGranted checks that late waits behind successor, and gets a newer grant after it.
func wantQueuedThenGranted(t *testing.T, locks *holdfast.Client, late *pending, successor *holdfast.Lease) {
	t.Helper()
	testenv.Eventually(t, "the late caller to queue", func() bool { return late.returned() || len(statusOf(t, locks, "job").Waiters) == 1 })
	if late.returned() {
		t.Fatalf("Acquire returned %v while another held the lock", late.err)
	}
	must(t, successor.Release(t.Context()))
	if lease := late.granted(); lease.Fence() <= successor.Fence() {
		t.Fatalf("fence %d after %d", lease.Fence(), successor.Fence())
	}
}

func TestEachFailureHasItsOwnOutcome(t *testing.T) {
	t.Parallel()
	server := testenv.NewPasswordServer(t, "right")
	locks := newLocks(t, server.Client(), holdfast.WithOwner("web-2:4711"))
	lease := hold(t, locks, "job", holdfast.WithTTL(longTTL))
	other := func(options *redis.Options) *holdfast.Client {
		rdb := redis.NewClient(options)
		t.Cleanup(func() { rdb.Close() })
		return newLocks(t, rdb)
	}
	outcomes := []error{holdfast.ErrUnavailable, holdfast.ErrRejected, holdfast.ErrLocked, holdfast.ErrLost,
		context.DeadlineExceeded, context.Canceled, syscall.ECONNREFUSED}
	wantOnly := func(err error, targets ...error) {
		t.Helper()
		wantError(t, err, targets...)
		matches := 0
		for _, outcome := range outcomes {
			if errors.Is(err, outcome) {
				matches++
			}
		}
		if matches != len(targets) {
			t.Fatalf("%v matches more than %q", err, targets)
		}
	}

	down := other(&redis.Options{Addr: testenv.UnusedAddr(t), DialerRetries: 1})
	_, err := down.TryAcquire(t.Context(), "job")
	wantOnly(err, holdfast.ErrUnavailable, syscall.ECONNREFUSED)

	_, err = startAcquire(t, other(&redis.Options{Addr: server.Addr(), Password: "wrong"}), "job").result()
	wantOnly(err, holdfast.ErrUnavailable, holdfast.ErrRejected)

	_, err = locks.TryAcquire(t.Context(), "job")
	wantOnly(err, holdfast.ErrLocked)
	wantText(t, err, `holdfast: "job" is held by web-2:4711 for up to `)
	var locked *holdfast.LockedError
	if !errors.As(err, &locked) || locked.Name != "job" || locked.Remaining < longTTL/2 {
		t.Errorf("got %+v", locked)
	}

	ctx, cancel := context.WithDeadline(t.Context(), time.Now())
	defer cancel()
	_, err = locks.Acquire(ctx, "free")
	wantOnly(err, context.DeadlineExceeded)

	must(t, lease.Release(t.Context()))
	must(t, lease.Release(t.Context()))
	wantError(t, lease.Renew(t.Context()), holdfast.ErrReleased)
	awaitNoLockKeys(t, server.Client())
}

func TestOwnerCannotWriteToTheTerminal(t *testing.T) {
	t.Parallel()
	err := &holdfast.LockedError{Name: "a\x1b[2J", Owner: "b\x1b[2J\n", Remaining: time.Second}
	if strings.ContainsAny(err.Error(), "\x1b\n") {
		t.Fatalf("got %q", err.Error())
	}
}

func TestAcquireRidesOutPassingFaults(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.NewServer(t).Addr())
	locks := newLocks(t, proxy.Client())
	for _, code := range []string{"LOADING", "READONLY", "TRYAGAIN", "CLUSTERDOWN"} {
		rejected := proxy.Reject(testenv.First(5, testenv.Script), code+" for a moment")
		must(t, startAcquire(t, locks, "job").granted().Release(t.Context()))
		if rejected.Count() != 5 {
			t.Errorf("%s was sent %d times", code, rejected.Count())
		}
	}
}

func TestBadInputIsRefusedAndSendsNothing(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.NewServer(t).Addr())
	requests := proxy.Record(nil)
	rdb := proxy.Client()
	locks := newLocks(t, rdb)

	for cause, name := range map[string]string{"empty": "", "1025 bytes": strings.Repeat("n", 1025), "reserved": "a:~hf:queue"} {
		_, err := locks.Acquire(t.Context(), name)
		wantError(t, err, holdfast.ErrInvalid)
		wantText(t, err, cause)
	}
	_, err := newLocks(t, rdb, holdfast.WithPrefix("a:~")).Acquire(t.Context(), "hf:fence")
	wantError(t, err, holdfast.ErrInvalid)

	for cause, option := range map[string]holdfast.CommonOption{
		"TTL is 0s":    holdfast.WithTTL(0),
		"TTL is 99ms":  holdfast.WithTTL(99 * time.Millisecond),
		"30 days":      holdfast.WithTTL(31 * 24 * time.Hour),
		"grace is 10s": holdfast.WithGrace(10 * time.Second),
		"grace is -1s": holdfast.WithGrace(-time.Second),
		"maximum hold": holdfast.WithMaxHold(-1),
		"257 bytes":    holdfast.WithOwner(strings.Repeat("o", 257)),
		"replicas":     holdfast.WithReplicas(-1),
	} {
		_, err := locks.Acquire(t.Context(), "job", option)
		wantError(t, err, holdfast.ErrInvalid)
		wantText(t, err, cause)
		_, err = holdfast.New(rdb, option)
		wantError(t, err, holdfast.ErrInvalid)
	}

	for _, token := range []string{"", "uuid", "hf1:h:ID:1", "hf2:h:ID:1:20000:0:me", "hf1:h:ID:1:0:0:me"} {
		_, err := locks.Resume(t.Context(), "job", token)
		wantError(t, err, holdfast.ErrInvalid)
		wantError(t, locks.Release(t.Context(), "job", token), holdfast.ErrInvalid)
	}
	wantError(t, locks.Do(t.Context(), "job", nil), holdfast.ErrInvalid)

	if requests.Count() > 0 {
		t.Errorf("sent %q", requests.Requests())
	}
}

func TestDoKeepsTheLockUntilItsFunctionEnds(t *testing.T) {
	t.Parallel()
	rdb := testenv.NewServer(t).Client()
	locks := newLocks(t, rdb, holdfast.WithTTL(longTTL))
	type userKey struct{}
	ctx, cancel := context.WithCancel(context.WithValue(t.Context(), userKey{}, "ann"))
	errWork := errors.New("work failed")

	err := locks.Do(ctx, "job", func(ctx context.Context, lease *holdfast.Lease) error {
		cancel()
		if ctx.Err() == nil || lease.Context().Err() != nil || lease.Context().Value(userKey{}) != "ann" {
			t.Errorf("the work's context has %v, and the lease's %v", ctx.Err(), lease.Context().Err())
		}
		_, err := locks.TryAcquire(t.Context(), "job")
		wantError(t, err, holdfast.ErrLocked)
		return errWork
	})
	if err != errWork { //nolint:errorlint // it must come back as it is
		t.Errorf("got %v", err)
	}

	func() {
		defer func() {
			if recovered := recover(); recovered != "boom" {
				t.Errorf("recovered %v", recovered)
			}
		}()
		_ = locks.Do(t.Context(), "job", func(context.Context, *holdfast.Lease) error { panic("boom") })
	}()
	hold(t, locks, "job")
}

func TestDoReportsALossThatItsFunctionIgnored(t *testing.T) {
	t.Parallel()
	rdb := testenv.NewServer(t).Client()
	locks := newLocks(t, rdb)
	for _, heard := range []bool{false, true} {
		err := locks.Do(t.Context(), fmt.Sprint(heard), func(ctx context.Context, lease *holdfast.Lease) error {
			must(t, rdb.Del(ctx, lease.Name()).Err())
			if heard {
				wantError(t, lease.Renew(ctx), holdfast.ErrLost)
				wantError(t, context.Cause(ctx), holdfast.ErrLost)
			}
			return nil
		})
		wantError(t, err, holdfast.ErrLost)
	}
}

func TestFaultsOfTheSetUpAreRejectionsInEveryCall(t *testing.T) {
	t.Parallel()
	noPassword := redis.NewClient(&redis.Options{Addr: testenv.NewPasswordServer(t, "secret").Addr()})
	notCluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{testenv.NewServer(t).Addr()}})
	for _, rdb := range []redis.UniversalClient{noPassword, notCluster} {
		defer rdb.Close()
		locks := newLocks(t, rdb, holdfast.WithWait(patience))
		ctx := t.Context()
		for _, err := range []error{
			errOf(locks.Acquire(ctx, "job")), errOf(locks.Acquire(ctx, "job", holdfast.Shared())),
			errOf(locks.Status(ctx, "job")), locks.Lead(ctx, "job", nothing),
		} {
			wantError(t, err, holdfast.ErrRejected)
		}
	}
}
