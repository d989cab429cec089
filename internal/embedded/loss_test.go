package embedded_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/embedded"
)

func wantInfo(t *testing.T, server *embedded.Server, section, want string) {
	t.Helper()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	if info, err := rdb.Info(t.Context(), section).Result(); !strings.Contains(info, want) {
		t.Errorf("INFO %s gave %q and %v, want %q in it", section, info, err, want)
	}
}

func TestPolicyDecidesWhichKeysAreEvicted(t *testing.T) {
	for policy, want := range map[embedded.Policy][]string{
		embedded.NoEviction:  nil,
		embedded.VolatileLRU: {"brief"},
		embedded.AllKeysLRU:  {"brief", "lasting"},
	} {
		server := start(t)
		server.SetPolicy(policy)
		server.SeemStarted(time.Hour)
		if err := errors.Join(server.Set("brief", "x"), server.Set("lasting", "x")); err != nil {
			t.Fatal(err)
		}
		server.SetTTL("brief", time.Hour)

		if got := server.Evictable(); !slices.Equal(got, want) {
			t.Errorf("%s may evict %q, want %q", policy, got, want)
		}
		for _, key := range []string{"brief", "lasting"} {
			if evicted := server.Evict(key); evicted != slices.Contains(want, key) || evicted == server.Exists(key) {
				t.Errorf("%s has evicted %q: %t, and left %q", policy, key, evicted, server.Keys())
			}
		}
		wantInfo(t, server, "memory", fmt.Sprint("maxmemory_policy:", policy))
		wantInfo(t, server, "stats", fmt.Sprint("evicted_keys:", len(want)))
	}
}

func TestFlushesAndSwapsAreCountedUntilARestart(t *testing.T) {
	server := start(t)
	server.SeemStarted(time.Hour)
	server.Flush()
	server.Swap(0, 1)
	server.Swap(0, 1)
	wantInfo(t, server, "commandstats", "cmdstat_flushall:calls=1,")
	wantInfo(t, server, "commandstats", "cmdstat_swapdb:calls=2,")
	server.Wipe()
	wantInfo(t, server, "commandstats", "cmdstat_flushall:calls=0,")
}

func TestFlushAbortsATransactionThatWatchesALock(t *testing.T) {
	server := start(t)
	server.SeemStarted(time.Hour)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	if err := rdb.Set(t.Context(), "lock", "x", time.Hour).Err(); err != nil {
		t.Fatal(err)
	}
	err := rdb.Watch(t.Context(), func(tx *redis.Tx) error {
		server.Flush()
		_, err := tx.TxPipelined(t.Context(), func(pipe redis.Pipeliner) error { return pipe.Incr(t.Context(), "data").Err() })
		return err
	}, "lock")
	if !errors.Is(err, redis.TxFailedErr) {
		t.Errorf("the transaction gave %v", err)
	}
}
