package servers

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/embedded"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func increment(keys ...string) func(redis.Pipeliner) error {
	return func(pipe redis.Pipeliner) error {
		for _, key := range keys {
			pipe.Incr(context.Background(), key)
		}
		return nil
	}
}

func wantValue(t *testing.T, rdb redis.UniversalClient, key, want string) {
	t.Helper()
	if got := rdb.Get(t.Context(), key).Val(); got != want {
		t.Fatalf("%s is %q, want %q", key, got, want)
	}
}

func TestTransactionRunsOnlyWhileTheLockIsHeld(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testenv.NewServer(t)
	rdb, proxy := server.Client(), testenv.NewProxy(t, server.Addr())
	locks, operator := newLocks(t, proxy.Client(), holdfast.WithTTL(longTTL)), newLocks(t, rdb)
	lease := hold(t, locks, "job")
	cmds, err := lease.TxPipelined(ctx, increment("count", "count"))
	must(t, err)
	if len(cmds) != 2 || cmds[1].(*redis.IntCmd).Val() != 2 {
		t.Fatalf("got %v", cmds)
	}
	must(t, lease.Release(ctx))
	wantError(t, errOf(lease.TxPipelined(ctx, increment("count"))), holdfast.ErrLost, holdfast.ErrReleased)

	// The lock is lost before the check, and then between the check and the transaction.
	for _, at := range []string{"watch", "multi"} {
		for _, lose := range []func(context.Context, string) error{
			operator.Revoke,
			func(ctx context.Context, name string) error { return rdb.Set(ctx, name, "foreign", 0).Err() },
			func(ctx context.Context, name string) error { return rdb.PExpireAt(ctx, name, time.Unix(1, 0)).Err() },
		} {
			group, err := locks.AcquireAll(ctx, []string{"a", "b"})
			must(t, err)
			paused := proxy.HoldRequests(testenv.First(1, testenv.Command(at)))
			go func() {
				defer paused.Lift()
				paused.Wait()
				_ = lose(ctx, "b")
			}()
			cmds, err := group.TxPipelined(ctx, increment("count"))
			wantError(t, err, holdfast.ErrLost)
			wantError(t, cmds[0].Err(), holdfast.ErrLost)
			wantError(t, group.Err(), holdfast.ErrLost)
			wantValue(t, rdb, "count", "2")
			must(t, rdb.Del(ctx, "a", "b").Err())
		}
	}
}

func TestRenewalsDoNotFailATransaction(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	proxy := testenv.NewProxy(t, server.Addr())
	proxy.Delay(2 * time.Millisecond)
	lease := hold(t, newLocks(t, proxy.Client()), "job")
	ctx, stop := context.WithCancel(t.Context())
	var renewers sync.WaitGroup
	for range 3 {
		renewers.Go(func() {
			for lease.Renew(ctx) == nil {
				continue
			}
		})
	}
	tries := proxy.Record(testenv.Commit())
	for range 20 {
		must(t, errOf(lease.TxPipelined(ctx, increment("count"))))
	}
	stop()
	renewers.Wait()
	wantValue(t, server.Client(), "count", "20")
	if tries.Count() == 20 {
		t.Error("no renewal got in the way")
	}
}

func TestTransactionWhoseReplyIsLostIsNotSentAgain(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	proxy := testenv.NewProxy(t, server.Addr())
	lease := hold(t, newLocks(t, proxy.Client()), "job")
	proxy.DropReply(testenv.Command("mget")) // which is only the check
	proxy.DropReply(testenv.Commit())
	_, err := lease.TxPipelined(t.Context(), increment("count"))
	wantPassingFault(t, err)
	wantError(t, err, holdfast.ErrInDoubt)
	wantValue(t, server.Client(), "count", "1")
}

// statistic returns the first number of a line of INFO, such as how often a command has been called.
func statistic(t *testing.T, rdb *redis.Client, name string) int {
	t.Helper()
	info, err := rdb.Info(t.Context(), "everything").Result()
	must(t, err)
	match := regexp.MustCompile(name + `:\w+=(\d+)`).FindStringSubmatch(info)
	if match == nil {
		return 0
	}
	number, err := strconv.Atoi(match[1])
	must(t, err)
	return number
}

// impatientClient also returns a function that makes its wait for the reply to an INCR time out.
func impatientClient(t *testing.T, options *redis.Options) (rdb *redis.Client, timeOut func()) {
	patience, timeOut := context.WithCancel(t.Context())
	dial := options.Dialer
	options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &impatientConn{Conn: conn, timedOut: patience.Done()}, nil
	}
	rdb = redis.NewClient(options)
	t.Cleanup(func() { rdb.Close() })
	return rdb, timeOut
}

// An impatientConn makes up the timeout. A real deadline could be set just before go-redis sets its own.
type impatientConn struct {
	net.Conn
	timedOut <-chan struct{}
	sentIncr atomic.Bool
}

func (c *impatientConn) Write(data []byte) (int, error) {
	if bytes.Contains(data, []byte("\r\nincr\r\n")) {
		c.sentIncr.Store(true)
	}
	return c.Conn.Write(data)
}

func (c *impatientConn) Read(data []byte) (int, error) {
	if !c.sentIncr.Load() {
		return c.Conn.Read(data)
	}
	<-c.timedOut
	return 0, &net.OpError{Op: "read", Net: "tcp", Err: os.ErrDeadlineExceeded}
}

// A transaction that is in doubt is called off.
func TestLateExecCannotRunAfterTheCallHasReturned(t *testing.T) {
	t.Parallel()
	type scene struct {
		admin  *redis.Client
		locks  *holdfast.Client
		lease  *holdfast.Lease
		cancel context.CancelFunc
	}
	ctx := t.Context()
	for name, meanwhile := range map[string]func(*testing.T, scene){
		"the lease lives on":      func(*testing.T, scene) {},
		"the caller is cancelled": func(_ *testing.T, s scene) { s.cancel() },
		"the lock is revoked":     func(t *testing.T, s scene) { must(t, s.locks.Revoke(ctx, "job")) },
		"the lock is cooling":     func(t *testing.T, s scene) { must(t, s.lease.Release(ctx)) },
		"the lock has expired":    func(t *testing.T, s scene) { must(t, s.admin.PExpireAt(ctx, "job", time.Unix(1, 0)).Err()) },
		"the lock has no TTL":     func(t *testing.T, s scene) { must(t, s.admin.Persist(ctx, "job").Err()) },
		"the server is full":      func(t *testing.T, s scene) { must(t, s.admin.ConfigSet(ctx, "maxmemory", "1").Err()) },
	} {
		t.Run(name, func(t *testing.T) {
			server := testenv.NewServer(t)
			admin, proxy := server.Client(), testenv.NewProxy(t, server.Addr())
			proxy.HoldSubscribers().MayMiss() // a lease that has begun to listen renews once, which would touch the key too
			rdb, timeOut := impatientClient(t, proxy.Options())
			locks := newLocks(t, rdb, holdfast.WithTTL(longTTL))
			lease := hold(t, locks, "job", holdfast.WithMinHold(longTTL))
			must(t, admin.Expire(ctx, "job", longTTL/2).Err())

			late := proxy.HoldRequests(testenv.Commit())
			callCtx, cancel := context.WithCancel(ctx)
			defer cancel()
			call := startWorker(t, func(context.Context, leaseFunc) error {
				return errOf(lease.TxPipelined(callCtx, increment("count")))
			})
			late.Wait()
			meanwhile(t, scene{admin, locks, lease, cancel})
			left := admin.PTTL(ctx, "job").Val()
			timeOut()
			err := call.result()
			wantError(t, err, holdfast.ErrInDoubt, holdfast.ErrUnavailable)
			if errors.Is(err, holdfast.ErrLost) || strings.Contains(err.Error(), "may yet run") {
				t.Errorf("got %v, want only that it may have run", err)
			}

			must(t, admin.ConfigSet(ctx, "maxmemory", "0").Err())
			execs := statistic(t, admin, "cmdstat_exec")
			late.Lift()
			testenv.Eventually(t, "the late EXEC", func() bool { return statistic(t, admin, "cmdstat_exec") > execs })
			wantValue(t, admin, "count", "")
			if now := admin.PTTL(ctx, "job").Val(); now > left+time.Minute || left == -1 && now != left {
				t.Errorf("the lock had %s left, and now has %s", left, now)
			}
		})
	}
}

// Were such an error taken for a refusal, the transaction would be sent again.
func TestErrorOfAProxyOrForMultiLeavesATransactionInDoubt(t *testing.T) {
	t.Parallel()
	for text, match := range map[string]testenv.Match{
		"ERR Bad file descriptor": testenv.Commit(),
		"LOADING the dataset":     secondMulti(),
	} {
		server := testenv.NewServer(t)
		proxy := testenv.NewProxy(t, server.Addr())
		lease := hold(t, newLocks(t, proxy.Client()), "job")
		proxy.Reject(match, text)
		sent := proxy.Record(testenv.Command("incr"))
		wantError(t, errOf(lease.TxPipelined(t.Context(), increment("count"))), holdfast.ErrInDoubt)
		if sent.Count() > 1 {
			t.Errorf("after %q the transaction was sent %d times", text, sent.Count())
		}
	}
}

// secondMulti matches the MULTI of the first transaction that is not empty.
func secondMulti() testenv.Match {
	multis := 0
	return func(args []string) bool {
		if !testenv.Command("multi")(args) {
			return false
		}
		multis++
		return multis == 2
	}
}

func TestTransactionThatRedisWillNotQueueIsRejected(t *testing.T) {
	t.Parallel()
	ctx, rdb := t.Context(), testenv.NewServer(t).Client()
	lease := hold(t, newLocks(t, rdb, holdfast.WithTTL(longTTL)), "job")
	_, err := lease.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.Incr(ctx, "count")
		return pipe.Do(ctx, "nosuchcommand").Err()
	})
	wantError(t, err, holdfast.ErrRejected)
	wantText(t, err, "unknown command")

	must(t, rdb.ConfigSet(ctx, "maxmemory", "1").Err())
	_, err = lease.TxPipelined(ctx, increment("count"))
	wantError(t, err, holdfast.ErrRejected)
	if !redis.IsOOMError(err) {
		t.Errorf("got %v, which hides Redis's own error", err)
	}

	// A command that fails inside a transaction that has run must not look the same.
	must(t, rdb.ConfigSet(ctx, "maxmemory", "0").Err())
	_, err = lease.TxPipelined(ctx, increment("job", "count"))
	wantText(t, err, "not an integer")
	if errors.Is(err, holdfast.ErrUnavailable) {
		t.Errorf("got %v for a transaction that ran", err)
	}
	wantValue(t, rdb, "count", "1")
}

func TestTransactionReportsWhatItCannotDo(t *testing.T) {
	t.Parallel()
	ctx, rdb := t.Context(), testenv.NewServer(t).Client()
	locks := newLocks(t, rdb)
	lease := hold(t, locks, "job")
	wantError(t, errOf(hold(t, locks, "read", holdfast.Shared()).TxPipelined(ctx, increment("count"))), errors.ErrUnsupported)
	wantError(t, errOf(hold(t, newQuorumRig(t, 3).locks(), "job").TxPipelined(ctx, increment("count"))), errors.ErrUnsupported)
	wantError(t, errOf(lease.TxPipelined(ctx, nil)), holdfast.ErrInvalid)
	wantError(t, errOf(lease.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.Incr(ctx, "count")
		return errOf(pipe.Exec(ctx))
	})), holdfast.ErrInvalid)
	wantText(t, errOf(lease.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.Incr(ctx, "count")
		pipe.Do(ctx, "incr")
		return nil
	})), "wrong number of arguments")
	wantValue(t, rdb, "count", "")

	// As in go-redis, one command's own error stops no other.
	_, err := lease.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.Get(ctx, "missing")
		return increment("count")(pipe)
	})
	wantError(t, err, redis.Nil)
	wantValue(t, rdb, "count", "1")
}

func TestTransactionRestoresItsLockOnARecoveringServer(t *testing.T) {
	t.Parallel()
	server, err := embedded.Start("127.0.0.1:0")
	must(t, err)
	t.Cleanup(server.Close)
	server.SeemStarted(2 * longTTL)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	t.Cleanup(func() { rdb.Close() })
	lease := hold(t, newLocks(t, rdb, holdfast.WithRecovery(longTTL)), "job")
	server.Wipe()
	must(t, errOf(lease.TxPipelined(t.Context(), increment("count"))))
	wantValue(t, rdb, "job", lease.Token())
}

func transactionsKeepToOneSlot(t *testing.T, cluster *testenv.Cluster) {
	ctx, rdb := t.Context(), cluster.Client()
	locks := newLocks(t, rdb, holdfast.WithTTL(longTTL))
	lease, node := hold(t, locks, "{cart}lock"), cluster.NodeFor("{cart}")
	scattered, err := locks.AcquireAll(ctx, []string{"one", "two"})
	must(t, err)
	for _, err := range []error{
		errOf(lease.TxPipelined(ctx, increment("{cart}items", nameOn(cluster, node, true)))),
		errOf(lease.TxPipelined(ctx, increment("{cart}items", nameOn(cluster, node, false)))),
		errOf(scattered.TxPipelined(ctx, increment("one"))),
	} {
		wantError(t, err, holdfast.ErrInvalid)
		wantText(t, err, "hash tag")
	}
	must(t, errOf(lease.TxPipelined(ctx, increment("{cart}items"))))

	migration := cluster.BeginMigration("{cart}")
	migration.Move("{cart}lock")
	waiting := startWorker(t, func(ctx context.Context, _ leaseFunc) error {
		return errOf(lease.TxPipelined(ctx, increment("{cart}items")))
	})
	migration.Finish()
	must(t, waiting.result())
	wantValue(t, rdb, "{cart}items", "2")
	must(t, errors.Join(lease.Release(ctx), scattered.Release(ctx)))
}

func TestTransactionRunsNothingWhereMultiIsDenied(t *testing.T) {
	server := testenv.NewServer(t)
	runWords(t, server, "ACL SETUSER holdfast reset on >change-me ~* &* +@all -multi")
	lease := hold(t, confinedLocks(t, server), "job")
	_, err := lease.TxPipelined(t.Context(), increment("count"))
	wantError(t, err, holdfast.ErrRejected)
	wantValue(t, server.Client(), "count", "")
}

// While the lock's key has moved and its slot has not, the two nodes send a client back and forth.
func TestTransactionWaitsOutRedirectsThatLeadNowhere(t *testing.T) {
	t.Parallel()
	cluster := testenv.NewCluster(t, calmCluster...)
	rdb := cluster.Client()
	lease := hold(t, newLocks(t, rdb, holdfast.WithTTL(longTTL)), "{cart}lock")
	migration := cluster.BeginMigration("{cart}")
	migration.MoveAll()

	var returned atomic.Bool
	call := startWorker(t, func(ctx context.Context, _ leaseFunc) error {
		defer returned.Store(true)
		return errOf(lease.TxPipelined(ctx, increment("{cart}items")))
	})
	source := migration.From.Client()
	testenv.Eventually(t, "many redirects", func() bool { return statistic(t, source, "errorstat_ASK") > 10 || returned.Load() })
	migration.Finish()
	must(t, call.result())
	wantValue(t, rdb, "{cart}items", "1")
}

// slowMap is a hook that keeps a cluster client from reloading its map of slots while it is locked.
type slowMap struct{ sync.RWMutex }

func (*slowMap) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*slowMap) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (m *slowMap) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "cluster" {
			m.RLock()
			defer m.RUnlock()
		}
		return next(ctx, cmd)
	}
}

// The former primary lets a ReadOnly client watch and read, so go-redis sees no redirect that it could follow.
func TestTransactionFollowsAPlannedFailoverHoweverSlowTheNewMapIs(t *testing.T) {
	t.Parallel()
	cluster := testenv.NewReplicatedCluster(t, calmCluster...)
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), ReadOnly: true})
	t.Cleanup(func() { rdb.Close() })
	slots := new(slowMap)
	rdb.OnNewNode(func(node *redis.Client) { node.AddHook(slots) })
	lease := hold(t, newLocks(t, rdb, holdfast.WithTTL(longTTL)), "{ro}lock")

	slots.Lock()
	unlock := sync.OnceFunc(slots.Unlock)
	defer unlock()
	former := cluster.NodeFor("{ro}")
	promoted := cluster.Failover(former)
	var returned atomic.Bool
	call := startWorker(t, func(ctx context.Context, _ leaseFunc) error {
		defer returned.Store(true)
		return errOf(lease.TxPipelined(ctx, increment("{ro}items")))
	})
	stale := former.Client()
	testenv.Eventually(t, "many redirects", func() bool { return statistic(t, stale, "errorstat_MOVED") > 5 || returned.Load() })
	unlock()
	must(t, call.result())
	wantValue(t, promoted.Client(), "{ro}items", "1")
}

func TestTransactionThatDidNotRunLeavesItsConnectionWatchingNothing(t *testing.T) {
	t.Parallel()
	for name, denied := range map[string]string{"the lock is lost": "", "UNWATCH is denied": " -unwatch"} {
		t.Run(name, func(t *testing.T) {
			ctx, server := t.Context(), testenv.NewServer(t)
			admin, options := server.Client(), server.Options()
			runWords(t, server, "ACL SETUSER app on >secret ~* &* +@all"+denied)
			options.Username, options.Password, options.PoolSize, options.PipelinePoolSize = "app", "secret", 1, -1
			rdb := redis.NewClient(options)
			t.Cleanup(func() { rdb.Close() })
			lease := hold(t, newLocks(t, rdb, holdfast.WithTTL(longTTL)), "job")
			must(t, admin.Set(ctx, "job", "foreign", 0).Err())
			if errOf(lease.TxPipelined(ctx, increment("count"))) == nil {
				t.Fatal("the transaction ran")
			}
			must(t, admin.Del(ctx, "job").Err())
			must(t, errOf(rdb.TxPipelined(ctx, increment("count"))))
		})
	}
}
