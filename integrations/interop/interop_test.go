package interop_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func newLocks(t *testing.T, server *testenv.Server, opts ...holdfast.ClientOption) *holdfast.Client {
	t.Helper()
	locks, err := holdfast.New(server.Client(), append(opts, holdfast.WithPrefix(prefix), holdfast.WithTTL(time.Hour))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = locks.Close() })
	return locks
}

// A side is one library's part in a contest. It is blocked when it finds the lock held by the other library.
type side struct{ updates, blocked atomic.Int64 }

func (s *side) hasContended() bool { return s.updates.Load() >= 50 && s.blocked.Load() >= 20 }

// increment reads, pauses and writes, so it loses updates unless the lock works.
func (s *side) increment(rdb *redis.Client) error {
	ctx := context.Background()
	total, err := rdb.Get(ctx, "total").Int64()
	if err != nil && !errors.Is(err, redis.Nil) {
		return err
	}
	time.Sleep(time.Millisecond)
	s.updates.Add(1)
	return rdb.Set(ctx, "total", total+1, 0).Err()
}

func TestNoUpdateIsLostWhileBothSidesContend(t *testing.T) {
	t.Parallel()
	forEachPeer(t, func(t *testing.T, server *testenv.Server, other peer) {
		rdb := server.Client()
		var ours, theirs side
		locks := newLocks(t, server, holdfast.WithObserver(func(event holdfast.Event) {
			var locked *holdfast.LockedError
			if errors.As(event.Err, &locked) && locked.Owner == "" {
				ours.blocked.Add(1)
			}
		}))
		contest, end := context.WithTimeout(t.Context(), time.Minute)
		var rounds sync.WaitGroup
		defer rounds.Wait()
		defer end()

		// In rounds, since holdfast hands the lock from waiter to waiter: the peer gets in only when none is left.
		rounds.Go(func() {
			for contest.Err() == nil {
				var round sync.WaitGroup
				for range 3 {
					round.Go(func() {
						if err := locks.Do(t.Context(), name, func(context.Context, *holdfast.Lease) error { return ours.increment(rdb) }); err != nil {
							t.Error(err)
						}
					})
				}
				round.Wait()
				time.Sleep(2 * time.Millisecond)
			}
		})
		for contest.Err() == nil && (!ours.hasContended() || !theirs.hasContended()) {
			if !other.lock() {
				theirs.blocked.Add(1)
			} else if err := theirs.increment(rdb); !other.unlock() || err != nil {
				t.Fatalf("the peer lost its lock, or its update failed: %v", err)
			}
			time.Sleep(time.Millisecond)
		}
		end()
		rounds.Wait()

		t.Logf("holdfast: %d updates, blocked %d times; the peer: %d updates, blocked %d times",
			ours.updates.Load(), ours.blocked.Load(), theirs.updates.Load(), theirs.blocked.Load())
		if !ours.hasContended() || !theirs.hasContended() {
			t.Error("the sides did not contend")
		}
		if got, want := rdb.Get(t.Context(), "total"), ours.updates.Load()+theirs.updates.Load(); got.Val() != strconv.FormatInt(want, 10) {
			t.Errorf("%v, after %d updates", got, want)
		}
	})
}

func TestEveryModeAndThePeerExcludeEachOther(t *testing.T) {
	t.Parallel()
	forEachPeer(t, func(t *testing.T, server *testenv.Server, other peer) {
		locks := newLocks(t, server)
		for mode, opts := range map[string][]holdfast.Option{"exclusive": nil, "shared": {holdfast.Shared()}, "semaphore": {holdfast.Semaphore(2)}} {
			if !other.lock() {
				t.Fatalf("%s: the peer cannot take a free lock", mode)
			}
			if _, err := locks.TryAcquire(t.Context(), name, opts...); !errors.Is(err, holdfast.ErrLocked) {
				t.Fatalf("%s: under the peer's lock, got %v", mode, err)
			}
			if !other.unlock() {
				t.Fatalf("%s: the peer lost its lock", mode)
			}
			err := locks.Do(t.Context(), name, func(context.Context, *holdfast.Lease) error {
				if other.lock() {
					return errors.New("the peer took a held lock")
				}
				return nil
			}, opts...)
			if err != nil {
				t.Fatalf("%s: %v", mode, err)
			}
		}
	})
}

func TestAStaleHolderCannotFreeTheOtherSidesLock(t *testing.T) {
	t.Parallel()
	forEachPeer(t, func(t *testing.T, server *testenv.Server, other peer) {
		ctx, rdb := t.Context(), server.Client()
		if !other.lock() {
			t.Fatal("the peer cannot take a free lock")
		}
		rdb.Del(ctx, key)
		lease, err := newLocks(t, server).TryAcquire(ctx, name)
		if err != nil {
			t.Fatal(err)
		}
		if other.unlock() || lease.Renew(ctx) != nil {
			t.Fatal("the stale peer freed holdfast's lock")
		}

		rdb.Del(ctx, key)
		if !other.lock() {
			t.Fatal("the peer cannot take a free lock")
		}
		if err := lease.Release(ctx); !errors.Is(err, holdfast.ErrLost) || !other.unlock() {
			t.Errorf("the stale lease freed the peer's lock: %v", err)
		}
	})
}
