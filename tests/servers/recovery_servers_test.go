package servers

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// connectAs returns a client of a new user, who has those rules on top of all keys and channels.
func connectAs(t *testing.T, server *testenv.Server, rules string) *redis.Client {
	options := server.Options()
	options.Username, options.Password = strings.ReplaceAll(rules, " ", ""), "secret"
	runWords(t, server, "acl setuser "+options.Username+" on >secret ~* &* "+rules)
	rdb := redis.NewClient(options)
	t.Cleanup(func() { rdb.Close() })
	return rdb
}

const withoutInfo = "+@all -@dangerous"

// newServerWithoutInfo returns one whose marker is by a user who may not run INFO, and that user's client.
func newServerWithoutInfo(t *testing.T, args ...string) (*testenv.Server, *holdfast.Client) {
	server := testenv.NewServer(t, args...)
	deleteKeys(t, server.Client(), "*")
	locks := newRecovering(t, connectAs(t, server, withoutInfo))
	wantRecovering(t, locks, "job")
	backdateWindow(t, server.Client())
	return server, locks
}

func TestUserWithoutInfo(t *testing.T) {
	t.Parallel()
	t.Run("has every kind of lock", func(t *testing.T) {
		server, locks := newServerWithoutInfo(t)
		checkEveryKind(t, locks, newLocks(t, connectAs(t, server, withoutInfo)), "")
	})
	t.Run("notices a flush", func(t *testing.T) {
		server, locks := newServerWithoutInfo(t)
		checkLoss(t, locks, newRecovering(t, connectAs(t, server, withoutInfo)), func() { runWords(t, server, "flushall") }, server)
	})
	t.Run("notices an eviction", func(t *testing.T) {
		server, locks := newServerWithoutInfo(t, "--maxmemory-policy", "volatile-lru")
		leases := holdEveryMode(t, locks, "")
		evictAll(t, server)
		must(t, keptOut(t.Context(), locks, "exclusive"))
		wantAllKept(t, locks, leases)
	})
	t.Run("shares an old server with one who has it", func(t *testing.T) {
		server, locks := newServerWithoutInfo(t)
		other := newRecovering(t, hooked(server.Client(), asIfOld))
		for range 2 {
			for _, client := range []*holdfast.Client{other, locks} {
				outlastRecheck()
				wantFree(t, client, "job")
			}
		}
	})
	t.Run("learns of an old snapshot from one who has it", func(t *testing.T) {
		server := testenv.NewServer(t)
		locks, other := newRecovering(t, connectAs(t, server, withoutInfo)), newRecovering(t, server.Client())
		runWords(t, server, "save")
		checkLoss(t, locks, locks, func() {
			server.RestartWith(func() {})
			connectAs(t, server, withoutInfo)
			recoveringFor(t, server.Client())
		}, server)
		wantFree(t, other, "job")
	})
}

func TestUserWhoMayNotWriteCanLook(t *testing.T) {
	t.Parallel()
	server := newCache(t, "volatile-lru")
	monitor := newLocks(t, connectAs(t, server, "+@all -@write"))
	for _, lease := range holdEveryMode(t, newRecovering(t, server.Client()), "") {
		lease.Detach()
	}
	outlastRecheck()
	wantNamesListed(t, monitor, "*", "exclusive", "shared", "semaphore")
	for _, lose := range []func(){func() { evictAll(t, server) }, func() { runWords(t, server, "flushall") }} {
		lose()
		for mode := range optionsOfMode {
			if status := statusOf(t, monitor, string(mode)); status.Recovering == 0 {
				t.Errorf("got %+v", status)
			}
		}
	}
}

func TestWritableReplicaIsRefused(t *testing.T) {
	t.Parallel()
	primary := testenv.NewServer(t)
	replica := primary.NewReplica("--replica-read-only", "no")
	wantFree(t, newRecovering(t, primary.Client()), "job") // so the replica has a fresh marker with its own id
	_, err := newRecovering(t, replica.Client()).TryAcquire(t.Context(), "other")
	wantError(t, err, holdfast.ErrRejected)
	wantText(t, err, "a replica that takes writes")
}

func TestGarnetIsRefused(t *testing.T) {
	t.Parallel()
	garnet := mockServer(`if command == 'INFO' then
		return '# Server\r\ngarnet_version:1.0.88\r\nrole:master\r\nmaster_replid:' .. string.rep('0', 40) .. '\r\n'
	end`)
	_, err := newRecovering(t, hooked(testenv.NewServer(t).Client(), garnet)).TryAcquire(t.Context(), "job")
	wantError(t, err, holdfast.ErrRejected)
	wantText(t, err, "Garnet")
}

func TestClockThatHasSteppedBackPastTheStart(t *testing.T) {
	t.Parallel()
	steppedBack := mockServer(`if command == 'TIME' then
		local time = call(command)
		return {tostring(time[1] - 600), time[2]}
	elseif command == 'INFO' then
		return (string.gsub(call(command, ...), 'uptime_in_seconds:%d+', 'uptime_in_seconds:-600'))
	end`)
	server := testenv.NewServer(t)
	locks := newRecovering(t, hooked(server.Client(), steppedBack))
	wantFree(t, locks, "job")

	// Nor does the step prolong a window.
	runWords(t, server, "flushall")
	wantRecovering(t, newRecovering(t, server.Client()), "job")
	if left := statusOf(t, locks, "job").Recovering; left <= 0 || left > time.Minute {
		t.Errorf("the window lasts %s more", left)
	}

	runWords(t, server, "flushall")
	wantRecovering(t, newRecovering(t, hooked(server.Client(), steppedBack)), "job")
	backdateWindow(t, server.Client())
	wantFree(t, locks, "job")
}

func TestRecoveryBehindAShardingProxy(t *testing.T) {
	t.Parallel()
	shards := []*testenv.Server{testenv.NewServer(t), testenv.NewServer(t), testenv.NewServer(t)}
	for _, shard := range shards {
		deleteKeys(t, shard.Client(), "*")
	}
	addr := testenv.NewTwemproxy(t, shards...)
	connect := func() *holdfast.Client {
		rdb := redis.NewClient(&redis.Options{Addr: addr})
		t.Cleanup(func() { rdb.Close() })
		return newRecovering(t, hooked(rdb, asIfOld))
	}
	locks := connect()
	var leases []*holdfast.Lease
	for i := range 10 { // no shard's first use makes anybody wait
		leases = append(leases, holdEveryMode(t, locks, strconv.Itoa(i))...)
	}

	for i, lose := range []func(*testenv.Server){
		func(shard *testenv.Server) { runWords(t, shard, "flushall") },
		func(shard *testenv.Server) { runWords(t, shard, "swapdb 0 1") },
	} {
		shard := shards[i]
		lost := shard.Client().Keys(t.Context(), "*").Val()
		lose(shard)
		for _, lease := range leases {
			for _, rival := range []*holdfast.Client{locks, connect()} {
				if slices.Contains(lost, lease.Name()) {
					must(t, keptOut(t.Context(), rival, lease.Name()))
				} else {
					wantRefused(t, rival, lease.Name())
				}
			}
		}
		wantAllKept(t, locks, leases)
		backdateWindow(t, shard.Client())
	}

	shards[2].Restart()
	for _, lease := range leases {
		testenv.Eventually(t, "a renewal", func() bool { return lease.Renew(t.Context()) == nil || lease.Err() != nil })
	}
	wantAllKept(t, locks, leases)
}
