package servers

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// crowd is several times what one script may serve. The benchmark has ten times as many.
const crowd = 1200

func wantShortScripts(t *testing.T, server *testenv.Server, what string, do func()) {
	t.Helper()
	// The crowd would cost an unbounded script more than this, whatever it did.
	if commands := server.BusiestScript(do); commands > 2*crowd {
		t.Errorf("%s: one script ran %d commands", what, commands)
	}
}

// queueCrowd returns once all the callers wait for "job". Their leases come when they have all returned.
func queueCrowd(t *testing.T, server *testenv.Server, locks *holdfast.Client, option func(i int) holdfast.Option) (granted func() []*holdfast.Lease) {
	leases := make([]*holdfast.Lease, crowd)
	var wg sync.WaitGroup
	for i := range leases {
		wg.Go(func() { leases[i], _ = locks.Acquire(t.Context(), "job", option(i)) })
	}
	t.Cleanup(wg.Wait)
	awaitNotifiable(t, server.Client(), "job", crowd)
	return func() []*holdfast.Lease { wg.Wait(); return leases }
}

// A script makes about 100 grants at most.
// These tests run alone, since their crowds would starve the goroutines of any other.
func TestNoScriptIsLongHoweverManyShareALock(t *testing.T) {
	for name, option := range map[string]func(int) holdfast.Option{
		"readers":                 func(int) holdfast.Option { return holdfast.Shared() },
		"a limit for each holder": func(i int) holdfast.Option { return holdfast.Semaphore(crowd + i) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, server := t.Context(), testenv.NewServer(t)
			locks := newLocks(t, server.Client(), holdfast.WithTTL(longTTL))
			writer := hold(t, locks, "job")
			granted := queueCrowd(t, server, locks, option)
			wantHoldersAndWaiters(t, locks, "job", 1, crowd)

			var leases []*holdfast.Lease
			wantShortScripts(t, server, "admitting them", func() {
				must(t, writer.Release(ctx))
				leases = granted()
			})
			wantShortScripts(t, server, "Status, Revoke and ForceRelease", func() {
				wantHoldersAndWaiters(t, locks, "job", crowd, 0)
				must(t, locks.Revoke(ctx, "job"))
				inParallel(t, crowd, func(i int) error {
					if err := leases[i].Renew(ctx); !errors.Is(err, holdfast.ErrRevoked) {
						return errors.Join(errors.New("it was not revoked"), err)
					}
					return nil
				})
				must(t, locks.ForceRelease(ctx, "job"))
			})
			wantNothingStored(t, server.Client())
		})
	}
}

func TestNoScriptIsLongHoweverManyHaveDied(t *testing.T) {
	ctx, server := t.Context(), testenv.NewServer(t)
	locks, direct := newLocks(t, server.Client(), holdfast.WithTTL(longTTL)), server.Client()
	queueDead := func(option holdfast.Option) {
		rdb := server.Client()
		granted := queueCrowd(t, server, newLocks(t, rdb), func(int) holdfast.Option { return option })
		must(t, rdb.Close())
		granted()
		awaitNotifiable(t, direct, "job", 0)
	}

	hold(t, locks, "job")
	queueDead(holdfast.Shared())
	must(t, direct.Del(ctx, "job").Err())
	var lease *holdfast.Lease
	wantShortScripts(t, server, "a try behind dead waiters", func() { lease = hold(t, locks, "job") })

	queueDead(holdfast.Shared())
	live := startSleeper(t, locks, server, "job")
	wantShortScripts(t, server, "a release to a waiter behind dead ones", func() {
		must(t, lease.Release(ctx))
		must(t, live.granted().Release(ctx))
	})

	// One share keeps the semaphore's keys alive, and the others run out.
	hold(t, locks, "pool", holdfast.Semaphore(crowd+1))
	inParallel(t, crowd, func(int) error { return errOf(locks.Acquire(ctx, "pool", holdfast.Semaphore(crowd+1))) })
	holders := direct.Keys(ctx, "pool:~hf:holders*").Val()[0]
	must(t, direct.Eval(context.Background(), `for _, id in ipairs(redis.call('ZRANGE', KEYS[1], 1, -1)) do redis.call('ZADD', KEYS[1], 1, id) end return 1`, []string{holders}).Err())
	wantShortScripts(t, server, "a try behind expired shares", func() {
		hold(t, locks, "pool", holdfast.Semaphore(crowd+1), holdfast.WithPermits(crowd))
	})
}

func errOf[T any](_ T, err error) error { return err }

func TestAPrefixMayBeLong(t *testing.T) {
	prefix := strings.Repeat("p", 1<<16)
	server, long := testenv.NewServer(t), holdfast.WithPrefix(prefix)
	server.Age(prefix)
	locks := newLocks(t, server.Client(), long)
	lease := hold(t, locks, "job")
	waiter := startWorker(t, func(ctx context.Context, _ leaseFunc) error {
		return locks.Do(ctx, "job", func(context.Context, *holdfast.Lease) error { return nil })
	})
	awaitNotifiable(t, server.Client(), lease.Key(), 1)
	must(t, lease.Release(t.Context()))
	must(t, waiter.result())
}
