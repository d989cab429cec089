package servers

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// A proxyHook makes one server look like a proxy that offers the Cluster API.
type proxyHook struct {
	// elsewhere, if set, gets the scripts that declare no key.
	elsewhere *redis.Client
	// info, if set, is the reply to INFO.
	info           string
	proofs, merges atomic.Int64
}

func (*proxyHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h *proxyHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if h.intercept(ctx, cmd) {
			return cmd.Err()
		}
		return next(ctx, cmd)
	}
}

func (h *proxyHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		var rest []redis.Cmder
		for _, cmd := range cmds {
			if !h.intercept(ctx, cmd) {
				rest = append(rest, cmd)
			}
		}
		if len(rest) == 0 {
			return nil
		}
		return next(ctx, rest)
	}
}

func (h *proxyHook) intercept(ctx context.Context, cmd redis.Cmder) (handled bool) {
	if info, ok := cmd.(*redis.StringCmd); ok && cmd.Name() == "info" {
		h.proofs.Add(1)
		info.SetVal(h.info)
		return h.info != ""
	}
	if !strings.HasPrefix(cmd.Name(), "eval") || cmd.Args()[2] != 0 {
		return false
	}
	if !strings.Contains(cmd.String(), ":~hf:probe:") {
		h.merges.Add(1)
	}
	if h.elsewhere != nil {
		_ = h.elsewhere.Process(ctx, cmd) // the command keeps its error
	}
	return h.elsewhere != nil
}

// Calls are merged only in one keyspace, whose proof has the form of a merged call. They are not merged on a node
// that does not say what it is, nor on one of Valkey 9.0.0 or 9.0.1.
func TestCallsAreMergedOnlyWhereThatIsSafe(t *testing.T) {
	t.Parallel()
	server, otherShard := testenv.NewServer(t), testenv.NewServer(t)
	for name, test := range map[string]struct {
		hook   *proxyHook
		merges bool
	}{
		"a plain node":                  {&proxyHook{}, true},
		"scripts without a key stray":   {&proxyHook{elsewhere: otherShard.Client()}, false},
		"Valkey 9.0.1":                  {&proxyHook{info: "redis_version:7.2.4\r\nvalkey_version:9.0.1\r\n"}, false},
		"a server that does not say so": {&proxyHook{info: "# Server\r\n"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			rdb := redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
				return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: server.Addr()}}}}, nil
			}})
			defer rdb.Close()
			rdb.OnNewNode(func(node *redis.Client) { node.AddHook(test.hook) })
			locks := newLocks(t, rdb, holdfast.WithTTL(longTTL))
			// A second proof begins only once the first has failed.
			testenv.Eventually(t, "a proof to end", func() bool {
				inParallel(t, 64, func(i int) error {
					return locks.Do(t.Context(), fmt.Sprint(name, i), func(context.Context, *holdfast.Lease) error { return nil })
				})
				return test.hook.merges.Load() > 0 || test.hook.proofs.Load() > 1
			})
			if merges := test.hook.merges.Load(); (merges > 0) != test.merges {
				t.Errorf("there were %d merged calls", merges)
			}
		})
	}
}

// What an acquire and its release cost does not depend on how fast the machine is. The test is not parallel, since it
// counts the allocations of the whole process.
func TestCostOfAPairDoesNotGrow(t *testing.T) {
	for name, test := range map[string]struct {
		callers                      int
		allocations, bytes, commands float64
	}{
		"one caller":  {1, 50, 600, 11.1}, // seven allocations are the race detector's
		"256 callers": {256, 18, 260, 1.6},
	} {
		t.Run(name, func(t *testing.T) {
			const pairs = 2048
			server := testenv.NewServer(t)
			rdb := server.Client()
			locks := newLocks(t, rdb, holdfast.WithTTL(longTTL), holdfast.WithOwner("web-1:4242"), holdfast.WithPrefix("lock:"))
			names := make([]string, pairs)
			for i := range names {
				names[i] = "user:" + strconv.Itoa(10000+i)
			}
			round := func() {
				errs := make([]error, test.callers)
				var wg sync.WaitGroup
				for caller := range test.callers {
					wg.Go(func() {
						for i := caller; i < pairs && errs[caller] == nil; i += test.callers {
							errs[caller] = locks.Do(context.Background(), names[i], func(context.Context, *holdfast.Lease) error { return nil })
						}
					})
				}
				wg.Wait()
				must(t, errors.Join(errs...))
			}
			read := func(field string) float64 {
				value := regexp.MustCompile(field + `:(\d+)`).FindStringSubmatch(rdb.Info(t.Context(), "stats").Val())
				number, _ := strconv.ParseFloat(value[1], 64)
				return number
			}
			// The first rounds load the scripts, and prove the keyspace.
			var allocations, bytes, commands float64
			for range 5 {
				must(t, rdb.ConfigResetStat(t.Context()).Err())
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				round()
				runtime.ReadMemStats(&after)
				allocations = float64(after.Mallocs-before.Mallocs) / pairs
				bytes = read("total_net_input_bytes") / pairs
				commands = read("total_commands_processed") / pairs
			}
			if allocations > test.allocations || bytes > test.bytes || commands > test.commands {
				t.Errorf("a pair costs %.1f allocations, %.0f bytes and %.2f commands; the limits are %+v", allocations, bytes, commands, test)
			}
		})
	}
}
