package servers

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// go-redis resends no script.
func TestReleaseWhoseReplyIsLostSparesTheSuccessor(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*testenv.Proxy) *testenv.Rule{
		"cut":       func(p *testenv.Proxy) *testenv.Rule { return p.DropReply(testenv.Script) },
		"swallowed": func(p *testenv.Proxy) *testenv.Rule { return p.HoldReplies(testenv.First(1, testenv.Script)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testenv.NewServer(t)
			proxy := testenv.NewProxy(t, server.Addr())
			direct := newLocks(t, server.Client(), holdfast.WithTTL(longTTL))
			must(t, hold(t, direct, "warm").Release(t.Context()))
			lease := hold(t, newLocks(t, proxy.Client()), "job", holdfast.WithTTL(longTTL))
			waiter := startAcquire(t, direct, "job")
			awaitWaiters(t, direct, "job", 1)

			lost := lose(proxy)
			must(t, lease.Release(t.Context()))
			successor := waiter.granted()
			if value := server.Client().Get(t.Context(), "job").Val(); lost.Count() != 1 || value != successor.Token() {
				t.Fatalf("%d replies lost, and the key holds %q", lost.Count(), value)
			}
		})
	}
}

func TestReleaseGoesAheadWithACancelledContextFromManyGoroutines(t *testing.T) {
	t.Parallel()
	rdb := testenv.NewServer(t).Client()
	lease := hold(t, newLocks(t, rdb), "job", holdfast.WithTTL(longTTL))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			if err := lease.Release(ctx); err != nil || rdb.Exists(t.Context(), "job").Val() != 0 {
				t.Errorf("got %v, or the key is still there", err)
			}
		})
	}
	wg.Wait()
	wantError(t, context.Cause(lease.Context()), holdfast.ErrReleased)
}

func TestReleaseEndsTheContextBeforeItAsksTheServer(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.NewServer(t).Addr())
	lease := hold(t, newLocks(t, proxy.Client()), "job")
	held := proxy.HoldRequests(testenv.Script)
	released := make(chan error)
	go func() { released <- lease.Release(t.Context()) }()
	held.Wait()
	wantError(t, context.Cause(lease.Context()), holdfast.ErrReleased)
	held.Lift()
	must(t, <-released)
}

func TestExpiredFixedLeaseLeavesItsSuccessorAlone(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	rdb, proxy := server.Client(), testenv.NewProxy(t, server.Addr())
	proxy.HoldSubscribers().MayMiss() // a successor that has begun to listen would renew once
	locks := newLocks(t, proxy.Client())
	old := startAcquire(t, locks, "job", holdfast.WithTTL(shortTTL), holdfast.WithAutoRenew(false)).granted()
	successor := startAcquire(t, locks, "job", holdfast.WithTTL(longTTL)).granted()
	must(t, rdb.Persist(t.Context(), "job").Err()) // so that any touch of the TTL shows

	wantError(t, old.Renew(t.Context()), holdfast.ErrLost)
	wantText(t, old.Err(), "fixed lease of 1s expired")
	wantError(t, old.Release(t.Context()), holdfast.ErrLost)
	_, err := locks.Resume(t.Context(), "job", old.Token())
	wantError(t, err, holdfast.ErrLost)
	wantError(t, locks.Release(t.Context(), "job", old.Token()), holdfast.ErrLost)

	if value, ttl := rdb.Get(t.Context(), "job").Val(), rdb.PTTL(t.Context(), "job").Val(); value != successor.Token() || ttl != -1 {
		t.Fatalf("the key holds %q for %s", value, ttl)
	}
}

func TestReleaseOfALostLeaseFreesItsOwnKey(t *testing.T) {
	t.Parallel()
	locks := newLocks(t, testenv.NewServer(t).Client())
	lease := hold(t, locks, "job", holdfast.WithTTL(longTTL), holdfast.WithMaxHold(time.Millisecond))
	await(t, "the maximum hold", lease.Context().Done())
	wantError(t, lease.Release(t.Context()), holdfast.ErrLost)
	hold(t, locks, "job")
}

func TestResumedHandleIsTheSameHolder(t *testing.T) {
	t.Parallel()
	rdb := testenv.NewServer(t).Client()
	first := hold(t, newLocks(t, rdb), "job", holdfast.WithTTL(longTTL))
	other := newLocks(t, rdb)
	must(t, rdb.Expire(t.Context(), "job", time.Minute).Err())

	second, err := other.Resume(t.Context(), "job", " "+first.Token()+"\r\n")
	must(t, err)
	if second.Token() != first.Token() || time.Until(second.Expiry()) < longTTL/2 {
		t.Fatalf("resumed as %q until %s", second.Token(), second.Expiry())
	}
	_, err = other.Resume(t.Context(), "job", first.Token(), holdfast.WithTTL(time.Minute))
	must(t, err)
	if ttl := rdb.PTTL(t.Context(), "job").Val(); ttl < longTTL/2 {
		t.Fatalf("a renewal left the key with %s", ttl)
	}
	_, err = other.Resume(t.Context(), "another", first.Token())
	wantError(t, err, holdfast.ErrLost)

	must(t, second.Release(t.Context()))
	wantError(t, first.Renew(t.Context()), holdfast.ErrLost)
}

func TestCloseWithdrawsWaitersAndFreesNoLock(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	rdb := server.Client()
	locks, observer := newLocks(t, rdb), newLocks(t, server.Client())
	lease := hold(t, locks, "job", holdfast.WithTTL(longTTL))
	waiter := startAcquire(t, locks, "job")
	awaitWaiters(t, observer, "job", 1)

	must(t, locks.Close())
	_, err := waiter.result()
	wantError(t, err, holdfast.ErrClosed)
	wantError(t, context.Cause(lease.Context()), holdfast.ErrClosed)
	if status := statusOf(t, observer, "job"); len(status.Holders) != 1 || len(status.Waiters) != 0 {
		t.Fatalf("after Close: %+v", status)
	}
	_, err = locks.TryAcquire(t.Context(), "other")
	wantError(t, err, holdfast.ErrClosed)

	must(t, lease.Release(t.Context()))
	if keys := lockKeys(t, rdb); len(keys) > 0 {
		t.Errorf("left behind: %q", keys)
	}
}
