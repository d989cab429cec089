//go:build unix

package chaos

import (
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

// These faults take keys from a server that goes on running.

var evictionPolicies = []string{
	"volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl", "allkeys-lru", "allkeys-lfu", "allkeys-random",
}

// evicting configures a server that evicts all that it has to before it runs the next command.
var evicting = []string{"--maxmemory-policy", "volatile-lru", "--maxmemory-eviction-tenacity", "100"}

// send writes the commands together, so that the server runs no other client's between them.
func send(t *testing.T, server *testenv.Server, commands ...[]any) {
	t.Helper()
	rdb := server.Client()
	defer rdb.Close()
	_, err := rdb.Pipelined(t.Context(), func(pipe redis.Pipeliner) error {
		for _, command := range commands {
			pipe.Do(t.Context(), command...)
		}
		return nil
	})
	ok(t, err)
}

func flushData(t *testing.T, choose func(dice) *testenv.Server) fault {
	return fault{name: "flush data", damage: losesLocks, inject: func(d dice) {
		send(t, choose(d), []any{pick(d, "flushdb", "flushall"), pick(d, "sync", "async")})
	}}
}

var swap = []any{"swapdb", 0, 1}

// swapDatabases brings in an empty database or, after an earlier swap, an old one.
func swapDatabases(t *testing.T, server *testenv.Server) fault {
	return fault{name: "swap databases", damage: losesLocks, inject: func(dice) { send(t, server, swap) }}
}

func swapAndBack(t *testing.T, server *testenv.Server) fault {
	return fault{name: "swap databases and back", damage: losesLocks, inject: func(d dice) {
		send(t, server, swap)
		time.Sleep(d.upTo(ttl))
		send(t, server, swap)
	}}
}

// evict has a server evict some of its keys, and soon after all that the policy allows.
func evict(t *testing.T, policy string, choose func(dice) *testenv.Server) fault {
	return fault{name: "evict by " + policy, damage: losesLocks, inject: func(d dice) {
		server := choose(d)
		rdb := server.Client()
		defer rdb.Close()
		figure := func(section, name string) int {
			number, err := strconv.Atoi(rdb.InfoMap(t.Context(), section).Item(section, name))
			ok(t, err)
			return number
		}
		squeeze := func(bytes int) {
			send(t, server, []any{"config", "set", "maxmemory-policy", policy},
				[]any{"config", "set", "maxmemory", bytes}, []any{"ping"}, []any{"config", "set", "maxmemory", 0})
		}
		before := figure("Stats", "evicted_keys")
		squeeze(figure("Memory", "used_memory") - d.IntN(10_000))
		time.Sleep(d.upTo(pace() / 2))
		testenv.Eventually(t, "an eviction", func() bool {
			squeeze(1)
			return figure("Stats", "evicted_keys") > before
		})
	}}
}
