package interop_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// retryGap is how often the old library tries a held lock.
const retryGap = 5 * time.Millisecond

// A version is one release of a service. It waits for the lock, and does work under it.
type version func(ctx context.Context, work func() error) error

func redsyncVersion(rdb *redis.Client) version {
	pool := redsync.New(goredis.NewPool(rdb))
	return func(ctx context.Context, work func() error) error {
		mutex := pool.NewMutex(key, redsync.WithExpiry(time.Hour), redsync.WithTries(1<<30), redsync.WithRetryDelay(retryGap))
		if err := mutex.LockContext(ctx); err != nil {
			return err
		}
		err := work()
		_, unlockErr := mutex.Unlock()
		return errors.Join(err, unlockErr)
	}
}

func redislockVersion(rdb *redis.Client) version {
	return func(ctx context.Context, work func() error) error {
		lock, err := redislock.Obtain(ctx, rdb, key, time.Hour, &redislock.Options{RetryStrategy: redislock.LinearBackoff(retryGap)})
		if err != nil {
			return err
		}
		return errors.Join(work(), lock.Release(ctx))
	}
}

func holdfastVersion(locks *holdfast.Client) version {
	return func(ctx context.Context, work func() error) error {
		return locks.Do(ctx, name, func(context.Context, *holdfast.Lease) error { return work() })
	}
}

// The steps are those of docs/guide.md. Each server always wants the lock.
func TestARollingMigrationLosesNoUpdateAndStarvesNobody(t *testing.T) {
	t.Parallel()
	for library, oldVersion := range map[string]func(*redis.Client) version{"redsync": redsyncVersion, "redislock": redislockVersion} {
		t.Run(library, func(t *testing.T) {
			t.Parallel()
			server := testenv.NewServer(t)
			fleet := make([]version, 4)
			for i := range fleet {
				fleet[i] = oldVersion(server.Client())
			}
			var total side
			data := server.Client()
			work := func() error { return total.increment(data) }
			for i := range fleet {
				fleet[i] = holdfastVersion(newLocks(t, server, holdfast.WithPolling(retryGap)))
				serveUntilEachHasHadTurns(t, fleet, work)
			}
			for i := range fleet {
				fleet[i] = holdfastVersion(newLocks(t, server))
			}
			serveUntilEachHasHadTurns(t, fleet, work)
			if got := data.Get(t.Context(), "total"); got.Val() != strconv.FormatInt(total.updates.Load(), 10) {
				t.Errorf("%v, after %d updates", got, total.updates.Load())
			}
		})
	}
}

// serveUntilEachHasHadTurns counts grants and not seconds, so that a slow machine cannot fail it.
func serveUntilEachHasHadTurns(t *testing.T, fleet []version, work func() error) {
	t.Helper()
	const turns, patience = 10, 2000
	var all, satisfied atomic.Int64
	var wg sync.WaitGroup
	for i, serve := range fleet {
		wg.Go(func() {
			for own := 1; satisfied.Load() < int64(len(fleet)); own++ {
				if all.Add(1) > patience {
					if own <= turns {
						t.Errorf("server %d had %d of %d grants", i, own-1, patience)
					}
					return
				}
				if err := serve(t.Context(), work); err != nil {
					t.Error(err)
				}
				if own == turns {
					satisfied.Add(1)
				}
				time.Sleep(time.Millisecond / 2) // the rest of a request
			}
		})
	}
	wg.Wait()
}
