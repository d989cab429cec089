package servers

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// An inspector is a hook that is shown each command before it is sent.
type inspector func(context.Context, redis.Cmder)

func (inspector) DialHook(next redis.DialHook) redis.DialHook { return next }

func (inspect inspector) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		inspect(ctx, cmd)
		return next(ctx, cmd)
	}
}

func (inspect inspector) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			inspect(ctx, cmd)
		}
		return next(ctx, cmds)
	}
}

// keysOf returns those of a command's arguments that are keys.
func keysOf(cmd redis.Cmder) []any {
	switch args := cmd.Args(); cmd.Name() {
	case "eval", "evalsha":
		return args[3 : 3+args[2].(int)]
	case "del", "exists", "watch", "mget", "incr":
		return args[1:]
	}
	return nil
}

func prefixer(prefix string) inspector {
	return func(_ context.Context, cmd redis.Cmder) {
		keys := keysOf(cmd)
		for i, key := range keys {
			keys[i] = prefix + fmt.Sprint(key)
		}
	}
}

// checkHeldNamesAreRefused has many callers try names that were taken one at a time, until settled says that their
// calls have had every chance to be merged.
func checkHeldNamesAreRefused(t *testing.T, locks *holdfast.Client, settled func() bool) {
	t.Helper()
	const names = 50
	for i := range names {
		hold(t, locks, fmt.Sprint("job", i))
	}
	testenv.Eventually(t, "calls to be merged, or a proof to fail", func() bool {
		done := settled()
		inParallel(t, names, func(i int) error {
			if _, err := locks.TryAcquire(t.Context(), fmt.Sprint("job", i)); !errors.Is(err, holdfast.ErrLocked) {
				return fmt.Errorf("a held name gave %w", err)
			}
			return nil
		})
		return done || t.Failed()
	})
}

func TestMergedCallsLockTheKeysThatAHookNames(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	server.Age("shop:")
	rdb := server.Client()
	var merged atomic.Bool
	rdb.AddHook(prefixer("shop:"))
	rdb.AddHook(inspector(func(_ context.Context, cmd redis.Cmder) {
		if keys := keysOf(cmd); len(keys) > 20 {
			merged.Store(true)
		}
	}))
	checkHeldNamesAreRefused(t, newLocks(t, rdb, holdfast.WithTTL(longTTL)), merged.Load)
}

func TestHookThatRenamesKeysOnACluster(t *testing.T) {
	t.Parallel()
	cluster := testenv.NewCluster(t)
	for name, hook := range map[string]inspector{
		"all commands": prefixer("all:"),
		"scripts only": func(ctx context.Context, cmd redis.Cmder) {
			if strings.HasPrefix(cmd.Name(), "eval") {
				prefixer("scripts:")(ctx, cmd)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			rdb := cluster.Client()
			var proofs atomic.Int64
			rdb.OnNewNode(func(node *redis.Client) {
				node.AddHook(hook)
				node.AddHook(inspector(func(_ context.Context, cmd redis.Cmder) {
					if cmd.Name() == "info" {
						proofs.Add(1)
					}
				}))
			})
			// With a hash tag in the prefix, the renamed keys stay in their slot. A second proof follows one that has failed.
			locks := newLocks(t, rdb, holdfast.WithTTL(longTTL), noRecovery, holdfast.WithPrefix("{app}"))
			checkHeldNamesAreRefused(t, locks, func() bool { return proofs.Load() > 1 })
		})
	}

	for name, install := range map[string]func(*redis.ClusterClient){
		"a redirect, and the cluster's hook": func(rdb *redis.ClusterClient) { rdb.AddHook(prefixer("cluster:")) },
		"a redirect, and the nodes' hook": func(rdb *redis.ClusterClient) {
			rdb.OnNewNode(func(node *redis.Client) { node.AddHook(prefixer("node:")) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			rdb, tag := cluster.Client(), "{"+name+"}"
			install(rdb)
			locks := newLocks(t, rdb, holdfast.WithTTL(longTTL), noRecovery, holdfast.WithPrefix(tag))
			hold(t, locks, "job")
			cluster.BeginMigration(tag).Finish()
			wantError(t, errOf(locks.TryAcquire(t.Context(), "job")), holdfast.ErrLocked)
		})
	}
}

func TestTransactionThatIsTriedAgainIsRenamedOnce(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testenv.NewServer(t)
	server.Age("shop:")
	rdb, plain := server.Client(), server.Client()
	var disturbed atomic.Bool
	rdb.AddHook(prefixer("shop:"))
	rdb.AddHook(inspector(func(ctx context.Context, cmd redis.Cmder) {
		if cmd.Name() == "incr" && !disturbed.Swap(true) {
			plain.PExpire(ctx, "shop:job", longTTL)
		}
	}))
	lease := hold(t, newLocks(t, rdb, holdfast.WithTTL(longTTL)), "job")
	must(t, errOf(lease.TxPipelined(ctx, increment("count"))))
	wantValue(t, plain, "shop:count", "1")
}

type spelledOut string

func (s spelledOut) MarshalBinary() ([]byte, error) { return []byte(s), nil }

func TestTransactionMayNotChangeItsConnection(t *testing.T) {
	t.Parallel()
	ctx, rdb := t.Context(), testenv.NewServer(t).Client()
	locks := newLocks(t, rdb, holdfast.WithTTL(longTTL))
	lease := hold(t, locks, "job")
	for _, args := range [][]any{
		{"select", 1}, {"SeLeCt", "1"}, {[]byte("SELECT"), 1}, {new("select"), 1}, {spelledOut("select"), 1},
		{"auth", "other", "secret"}, {"hello", 2}, {"reset"}, {"quit"}, {"readonly"}, {"monitor"}, {"subscribe", "news"},
		{"client", "reply", "off"}, {"CLIENT", []byte("Tracking"), "on"}, {"client", spelledOut("reply"), "off"}, {"script", "debug", "yes"},
		{"multi"}, {"exec"}, {"discard"}, {"watch", "count"},
	} {
		_, err := lease.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
			pipe.Incr(ctx, "count")
			pipe.Pipeline().Do(ctx, args...)
			return nil
		})
		if !errors.Is(err, holdfast.ErrInvalid) {
			t.Errorf("%v gave %v", args, err)
		}
	}
	wantValue(t, rdb, "count", "")
	wantError(t, errOf(locks.TryAcquire(ctx, "job")), holdfast.ErrLocked)
	must(t, errOf(lease.TxPipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.ClientID(ctx).Err() })))
}
