package servers

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// checkLoss holds a lock in every mode through a loss of keys. The rival asks before any holder has noticed.
func checkLoss(t *testing.T, locks, rival *holdfast.Client, lose func(), servers ...*testenv.Server) {
	t.Helper()
	leases := holdEveryMode(t, locks, "")
	lose()
	for _, lease := range leases {
		must(t, keptOut(t.Context(), rival, lease.Name()))
	}
	wantRecovering(t, rival, "free")
	wantAllKept(t, rival, leases)

	for _, server := range servers {
		backdateWindow(t, server.Client())
	}
	for _, lease := range leases {
		wantRefused(t, rival, lease.Name())
		must(t, lease.Release(t.Context()))
	}
	for _, lease := range leases {
		wantFree(t, rival, lease.Name())
	}
}

// newVeteran returns a client that has seen the server's marker.
func newVeteran(t *testing.T, rdb redis.UniversalClient, opts ...holdfast.ClientOption) *holdfast.Client {
	locks := newRecovering(t, rdb, opts...)
	wantFree(t, locks, "free")
	return locks
}

// asIfOld is a hook under which every server has been up for a day longer.
var asIfOld = editInfo("uptime_in_seconds:(%d+)", "uptime_in_seconds:8640%1")

// mockServer returns a hook that shows scripts another server. Its Lua runs before each of a script's commands, with
// `command`, `args`, `call` and `fail`, and may return the reply.
func mockServer(lua string) inspector {
	prelude := `local real = redis
		local function mock(call, fail)
			return function(command, ...)
				local args = {...}
				` + lua + `
				return call(command, ...)
			end
		end
		local redis = setmetatable({call = mock(real.call, error), pcall = mock(real.pcall, real.error_reply)}, {__index = real})
		`
	return func(_ context.Context, cmd redis.Cmder) {
		switch args := cmd.Args(); cmd.Name() {
		case "eval":
			args[1] = fmt.Sprint(prelude, args[1])
		case "evalsha":
			args[1] = strings.Repeat("0", 40)
		}
	}
}

func editInfo(pattern, replacement string) inspector {
	return mockServer(fmt.Sprintf("if command == 'INFO' then return (string.gsub(call(command, ...), %q, %q)) end", pattern, replacement))
}

func inDatabase(t *testing.T, server *testenv.Server, number int) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr(), DB: number})
	t.Cleanup(func() { rdb.Close() })
	return rdb
}

func deleteKeys(t *testing.T, rdb *redis.Client, glob string) {
	t.Helper()
	must(t, rdb.Del(t.Context(), rdb.Keys(t.Context(), glob).Val()...).Err())
}

func TestFlushAndSwapAreNoticedByANewClient(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"flushdb", "flushall", "flushall async", "swapdb 0 1"} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			server := testenv.NewServer(t)
			rival := newRecovering(t, hooked(server.Client(), asIfOld))
			checkLoss(t, newRecovering(t, server.Client()), rival, func() { runWords(t, server, command) }, server)
		})
	}
}

func TestFlushOfAnotherDatabase(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	rdb := inDatabase(t, server, 3)
	rdb.AddHook(asIfOld)
	locks := newRecovering(t, rdb)
	leases := holdEveryMode(t, locks, "")

	runWords(t, server, "flushdb")
	outlastRecheck()
	wantFree(t, locks, "free")
	must(t, rdb.FlushDB(t.Context()).Err())
	wantRecovering(t, newRecovering(t, rdb), "free")
	wantAllKept(t, locks, leases)
}

// The marker comes back with its database, but the locks there have not been renewed meanwhile.
func TestSwapAndBack(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	checkLoss(t, newRecovering(t, server.Client()), newRecovering(t, server.Client()), func() {
		runWords(t, server, "swapdb 0 1")
		away := inDatabase(t, server, 1)
		for mode := range optionsOfMode {
			deleteKeys(t, away, string(mode)+"*") // as if they had run out
		}
		outlastRecheck()
		runWords(t, server, "swapdb 0 1")
	}, server)
}

func TestSwapsOfOtherDatabasesBeginNoWindow(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	locks := newRecovering(t, server.Client())
	for range 3 {
		runWords(t, server, "swapdb 1 2")
		outlastRecheck()
		wantFree(t, locks, "job")
	}
	runWords(t, server, "config resetstat")
	outlastRecheck()
	wantFree(t, locks, "job")
}

func TestDeletionOfThePrefixIsNoticedByAClientThatHasSeenTheMarker(t *testing.T) {
	t.Parallel()
	server, prefix := testenv.NewServer(t), holdfast.WithPrefix("lock:")
	rival := newVeteran(t, hooked(server.Client(), asIfOld), prefix)
	checkLoss(t, newRecovering(t, server.Client(), prefix), rival, func() { deleteKeys(t, server.Client(), "lock:*") }, server)
}

func TestAddressMovesToAnOldEmptyServer(t *testing.T) {
	t.Parallel()
	for _, first := range []string{"a rival", "a holder"} {
		t.Run(first+" calls first", func(t *testing.T) {
			t.Parallel()
			from, to := testenv.NewServer(t), testenv.NewServer(t)
			to.Restart()
			rdb, redirect := redirectableClient(t, from)
			rdb.AddHook(asIfOld)
			locks, rival := newRecovering(t, rdb), newRecovering(t, hooked(to.Client(), asIfOld))
			if first == "a rival" {
				rival = newVeteran(t, rdb)
			}
			other := hold(t, locks, "other")
			checkLoss(t, locks, rival, func() {
				redirect(to)
				if first == "a holder" {
					testenv.Eventually(t, "a renewal", func() bool { return other.Renew(t.Context()) == nil || other.Err() != nil })
				}
			}, to)
		})
	}
}

func TestOnlyANewServerMakesItsFirstUserWait(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	server.Restart()
	wantRecovering(t, newRecovering(t, server.Client(), holdfast.WithPrefix("new:")), "job")
	wantFree(t, newRecovering(t, server.Client(), noRecovery), "job")
	wantFree(t, newRecovering(t, hooked(server.Client(), asIfOld)), "job")
}

func TestFlushUnderAHookThatRenamesKeys(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	server.Age("shop:")
	connect := func() redis.UniversalClient { return hooked(server.Client(), prefixer("shop:"), asIfOld) }
	checkLoss(t, newRecovering(t, connect()), newVeteran(t, connect()), func() { deleteKeys(t, server.Client(), "shop:*") }, server)
}

// The last format had no marker. Its keys show that a flush or a promotion is long past.
func TestUpgradeWaitsOnlyWhereNothingShowsThatItIsNeedless(t *testing.T) {
	t.Parallel()
	for stored, waits := range map[string]bool{"nothing": true, "fence": false, "started": false, "started by another run": true} {
		t.Run(stored, func(t *testing.T) {
			t.Parallel()
			server := testenv.NewServer(t)
			runWords(t, server, "flushall")
			rdb := server.Client()
			switch stored {
			case "fence":
				writeStored(t, rdb, "SET | :~hf:fence | 1767225600000000")
			case "started":
				writeStored(t, rdb, "SET | :~hf:started | "+startedLongAgo(t, rdb))
			case "started by another run":
				writeStored(t, rdb, "SET | :~hf:started | 1"+startedLongAgo(t, rdb))
			}
			rdb.AddHook(asIfOld)
			if locks := newRecovering(t, rdb); waits {
				wantRecovering(t, locks, "job")
			} else {
				wantFree(t, locks, "job")
			}
		})
	}
}
