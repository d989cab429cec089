package servers

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// newPoolLocks returns a client of one server or of a quorum.
func newPoolLocks(t *testing.T, rdbs ...redis.UniversalClient) *holdfast.Client {
	if len(rdbs) == 1 {
		return newLocks(t, rdbs[0], holdfast.WithTTL(longTTL))
	}
	locks, err := holdfast.NewQuorum(rdbs, holdfast.WithTTL(longTTL))
	must(t, err)
	t.Cleanup(func() { _ = locks.Close() })
	return locks
}

// A connector returns new clients of the same servers, which run a hook.
type connector func(redis.Hook) []redis.UniversalClient

func hooked(rdb *redis.Client, hooks ...redis.Hook) redis.UniversalClient {
	for _, hook := range hooks {
		rdb.AddHook(hook)
	}
	return rdb
}

var poolTopologies = map[string]func(*testing.T) connector{
	"a hook that prefixes keys": func(t *testing.T) connector {
		server := testenv.NewServer(t)
		return func(hook redis.Hook) []redis.UniversalClient {
			return []redis.UniversalClient{hooked(server.Client(), prefixer("shop:"), hook)}
		}
	},
	"a cluster": func(t *testing.T) connector {
		cluster := testenv.NewCluster(t)
		return func(hook redis.Hook) []redis.UniversalClient {
			rdb := cluster.Client()
			rdb.OnNewNode(func(node *redis.Client) { node.AddHook(hook) })
			return []redis.UniversalClient{rdb}
		}
	},
	"a sharding proxy": func(t *testing.T) connector {
		proxy := testenv.NewTwemproxy(t, testenv.NewServer(t), testenv.NewServer(t), testenv.NewServer(t))
		return func(hook redis.Hook) []redis.UniversalClient {
			rdb := redis.NewClient(&redis.Options{Addr: proxy})
			t.Cleanup(func() { _ = rdb.Close() })
			return []redis.UniversalClient{hooked(rdb, hook)}
		}
	},
	"a quorum": func(t *testing.T) connector {
		servers := []*testenv.Server{testenv.NewServer(t), testenv.NewServer(t), testenv.NewServer(t)}
		return func(hook redis.Hook) (rdbs []redis.UniversalClient) {
			for _, server := range servers {
				rdbs = append(rdbs, hooked(server.Client(), hook))
			}
			return rdbs
		}
	},
}

func TestPoolFindsItsFreeNameWithAFewCalls(t *testing.T) {
	t.Parallel()
	for name, start := range poolTopologies {
		t.Run(name, func(t *testing.T) {
			var calls atomic.Int64
			connect, names := start(t), numberedNames(1000)
			rival := newPoolLocks(t, connect(inspector(func(context.Context, redis.Cmder) {}))...)
			rdbs := connect(inspector(func(_ context.Context, cmd redis.Cmder) {
				if strings.HasPrefix(cmd.Name(), "eval") {
					calls.Add(1)
				}
			}))
			_, err := rival.AcquireAll(t.Context(), names[:500])
			must(t, err)

			must(t, newPoolLocks(t, rdbs...).DoAny(t.Context(), names, func(_ context.Context, lease *holdfast.Lease) error {
				if slices.Contains(names[:500], lease.Name()) {
					t.Errorf("it took %s, which is held", lease.Name())
				}
				return nil
			}))
			if got := int(calls.Load()); got > 10*len(rdbs) {
				t.Errorf("it took %d script calls on %d servers", got, len(rdbs))
			}
		})
	}
}

func TestPoolIsNotMisledByAHookThatPrefixesOnlyTheKeysOfScripts(t *testing.T) {
	t.Parallel()
	server, names := testenv.NewServer(t), numberedNames(20)
	hold(t, newPoolLocks(t, server.Client()), names[19]) // which is another lock
	locks := newPoolLocks(t, hooked(server.Client(), inspector(func(ctx context.Context, cmd redis.Cmder) {
		if strings.HasPrefix(cmd.Name(), "eval") {
			prefixer("shop:")(ctx, cmd)
		}
	})))
	_, err := locks.AcquireAll(t.Context(), names[:19])
	must(t, err)
	lease, err := locks.AcquireAny(t.Context(), names, holdfast.WithWait(0))
	if must(t, err); lease.Name() != names[19] {
		t.Errorf("it took %s", lease.Name())
	}
}

func TestPoolTakesANameOfALiveNodeWhileAnotherIsDown(t *testing.T) {
	t.Parallel()
	cluster, names := testenv.NewClusterOf(t, 2), numberedNames(20)
	locks, down := newPoolLocks(t, cluster.Client()), cluster.NodeFor(names[0])
	live := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return cluster.NodeFor(name) == down })
	must(t, locks.DoAny(t.Context(), names, nothing))
	down.Kill()
	lease, err := locks.AcquireAny(t.Context(), names, holdfast.WithWait(0))
	if must(t, err); !slices.Contains(live, lease.Name()) {
		t.Errorf("it took %s", lease.Name())
	}
}
