package servers

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// tightWindow is also the TTL, with no grace: the case in which the window has nothing to spare.
const tightWindow = 6 * time.Second

func newTightLocks(t *testing.T, rdb redis.UniversalClient) *holdfast.Client {
	return newLocks(t, rdb, holdfast.WithRecovery(tightWindow), holdfast.WithTTL(tightWindow), holdfast.WithGrace(0))
}

func dialDirectly(network *testenv.Network) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, _, addr string) (net.Conn, error) {
		_, port, _ := net.SplitHostPort(addr) // go-redis drops a loopback host from a map of slots that it is given
		return new(net.Dialer).DialContext(ctx, "tcp", network.Direct(net.JoinHostPort("127.0.0.1", port)))
	}
}

// strandedClient is a failover client that is on the old primary's side: after cutOff it hears no more from the
// Sentinels.
func strandedClient(t *testing.T, network *testenv.Network, sentinel *testenv.Sentinel) (_ *redis.Client, cutOff func()) {
	link := testenv.NewProxy(t, sentinel.Addrs()[0])
	old := sentinel.Servers[0]
	rdb := redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: testenv.SentinelMaster, SentinelAddrs: []string{link.Addr()},
		Dialer: func(ctx context.Context, _, addr string) (net.Conn, error) {
			if addr != link.Addr() && addr != old.AnnouncedAddr() {
				return nil, errors.New("no route to host")
			}
			return dialDirectly(network)(ctx, "tcp", addr)
		},
	})
	t.Cleanup(func() { rdb.Close() })
	return rdb, func() { link.BlackHole().MayMiss() }
}

func acquire(t *testing.T, locks *holdfast.Client, name string, opts ...holdfast.Option) *holdfast.Lease {
	t.Helper()
	return startAcquire(t, locks, name, opts...).granted()
}

// wantToldFirst takes each lease's lock on the new primary, by when that lease must have ended.
// The window begins with the first call here, and has to cover the time for which the old primary may go on.
func wantToldFirst(t *testing.T, successor *holdfast.Client, overrun time.Duration, leases ...*holdfast.Lease) {
	t.Helper()
	if window := statusOf(t, successor, leases[0].Name()).Recovering; window < tightWindow+overrun {
		t.Errorf("the new primary's window is %v, want %v more than %v", window, overrun, tightWindow)
	}
	for _, lease := range leases {
		acquire(t, successor, lease.Name())
		if lease.Err() == nil {
			t.Errorf("%q has two holders", lease.Name())
		}
	}
}

func wantNoGrant(t *testing.T, locks *holdfast.Client, name string) {
	t.Helper()
	if _, err := locks.TryAcquire(t.Context(), name); !errors.Is(err, holdfast.ErrUnavailable) {
		t.Errorf("a replaced primary answered a try for %q with %v", name, err)
	}
}

func TestHoldersThatAreCutOffWithTheirSentinelPrimaryAreToldFirst(t *testing.T) {
	t.Parallel()
	network := testenv.NewNetwork(t)
	sentinel := network.NewSentinel(2)
	old, follower := sentinel.Servers[0], sentinel.Servers[2]
	awaitSentinels(t, old)
	rdb, cutOffClient := strandedClient(t, network, sentinel)
	byName := acquire(t, newTightLocks(t, rdb), "by name")
	fixed := newTightLocks(t, old.Client())
	byAddress := acquire(t, fixed, "by address")

	// One replica stays with the old primary, and would answer a WAIT for one.
	cutOffClient()
	network.CutOff(old, follower)
	host, port, _ := net.SplitHostPort(old.Addr())
	must(t, follower.Client().Do(t.Context(), "replicaof", host, port).Err())
	wantToldFirst(t, newTightLocks(t, sentinel.AwaitElection(old).Client()), 7*time.Second, byName, byAddress)

	conn := old.Client().Conn()
	defer conn.Close()
	must(t, conn.Set(t.Context(), "probe", "", time.Minute).Err())
	if acknowledged := conn.Wait(t.Context(), 1, 2*time.Second).Val(); acknowledged != 1 {
		t.Errorf("%d replicas are with the old primary, want 1", acknowledged)
	}
	wantNoGrant(t, newTightLocks(t, old.Client()), "new client")
}

func awaitSentinels(t *testing.T, primary *testenv.Server) {
	t.Helper()
	const hellos = "__sentinel__:hello"
	rdb := primary.Client()
	testenv.Eventually(t, "the Sentinels to connect", func() bool { return rdb.PubSubNumSub(t.Context(), hellos).Val()[hellos] == 3 })
}

// checkWaking wakes a primary that has been replaced while it was frozen, and whose buffers are full of old news.
func checkWaking(t *testing.T, old *testenv.Server, connect func() redis.UniversalClient, replace func()) {
	patient := newLocks(t, connect())
	holder := acquire(t, patient, "{woken}held", holdfast.WithTTL(longTTL))
	heir := newLocks(t, connect())
	waiter := startAcquire(t, heir, holder.Name())
	awaitWaiters(t, patient, holder.Name(), 1)
	renewed := acquire(t, patient, "{woken}renewed", holdfast.WithTTL(longTTL))
	old.Freeze()
	replace()
	awaitOverrun()
	old.Thaw()

	var calls sync.WaitGroup
	for _, client := range []*holdfast.Client{patient, newLocks(t, connect())} {
		calls.Go(func() { wantNoGrant(t, client, "woken") })
	}
	calls.Go(func() { _ = holder.Release(t.Context()) })
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	if err := renewed.Renew(ctx); err == nil {
		t.Error("a replaced primary has renewed a lease")
	}
	calls.Wait()
	if grant := old.Client().Get(t.Context(), holder.Name()).Val(); grant != "" && grant != holder.Token() {
		t.Error("a replaced primary has handed a lock on")
	}
	waiter.cancel()
}

func TestAWakingSentinelPrimaryGrantsAndRenewsNothing(t *testing.T) {
	t.Parallel()
	sentinel := testenv.NewSentinel(t, 1)
	old := sentinel.Servers[0]
	awaitSentinels(t, old)
	checkWaking(t, old, func() redis.UniversalClient { return old.Client() }, func() { sentinel.AwaitElection(old) })
}

// awaitOverrun lets the time pass for which a primary is trusted, and which its successor's window allows for.
func awaitOverrun() { time.Sleep(3 * time.Second) }

// pinnedClusterClient has the cluster's map of now for ever, as a client has that is cut off from the majority.
func pinnedClusterClient(t *testing.T, network *testenv.Network, slots []redis.ClusterSlot) *redis.ClusterClient {
	rdb := redis.NewClusterClient(&redis.ClusterOptions{
		Dialer:       dialDirectly(network),
		ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) { return slots, nil },
	})
	t.Cleanup(func() { rdb.Close() })
	return rdb
}

func TestAClusterPrimaryThatHasBeenReplacedGrantsAndRenewsNothing(t *testing.T) {
	t.Parallel()
	network := testenv.NewNetwork(t)
	// The old primary would notice by itself after this long.
	cluster := network.NewReplicatedCluster("--cluster-node-timeout", "60000")
	slots, err := cluster.Nodes[0].Client().ClusterSlots(t.Context()).Result() //nolint:staticcheck // go-redis takes a fixed map only in this form
	must(t, err)
	connect := func() redis.UniversalClient { return pinnedClusterClient(t, network, slots) }
	old := cluster.NodeFor("woken")
	successor := cluster.Partner(old)
	stranded := acquire(t, newTightLocks(t, connect()), "{woken}stranded")

	checkWaking(t, old, connect, func() {
		network.CutOff(old)
		cluster.Failover(old)
	})
	wantToldFirst(t, newTightLocks(t, successor.Client()), 3*time.Second, stranded)
}

// checkDeaths keeps a lease, and grants to a new client, for several times as long as a primary is trusted.
func checkDeaths(t *testing.T, connect func() redis.UniversalClient, kill func()) {
	var renewals atomic.Int32
	locks := newLocks(t, connect(), holdfast.WithObserver(func(event holdfast.Event) {
		if event.Kind == holdfast.EventRenewed {
			renewals.Add(1)
		}
	}))
	lease := acquire(t, locks, "kept", holdfast.WithTTL(9*time.Second))
	kill()
	testenv.Eventually(t, "three renewals", func() bool { return renewals.Load() >= 3 || lease.Err() != nil })
	must(t, lease.Release(t.Context()))
	must(t, locks.Close())

	awaitOverrun()
	acquire(t, newLocks(t, connect()), "kept")
}

func TestTheDeathOfAReplicaCostsNoLock(t *testing.T) {
	t.Parallel()
	t.Run("nor with that of a Sentinel", func(t *testing.T) {
		t.Parallel()
		sentinel := testenv.NewSentinel(t, 1)
		awaitSentinels(t, sentinel.Servers[0])
		checkDeaths(t, func() redis.UniversalClient { return sentinel.Client() }, func() {
			sentinel.Servers[1].Freeze()
			sentinel.Watchers()[2].Kill()
		})
	})
	t.Run("for a user who may not subscribe or wait", func(t *testing.T) {
		t.Parallel()
		sentinel := testenv.NewSentinel(t, 1)
		primary := sentinel.Servers[0]
		awaitSentinels(t, primary)
		must(t, primary.Client().Do(t.Context(), "acl", "setuser", "app", "on", ">secret", "~*", "+@all", "-psubscribe", "-wait").Err())
		checkDeaths(t, func() redis.UniversalClient {
			rdb := redis.NewClient(&redis.Options{Addr: primary.Addr(), Username: "app", Password: "secret"})
			t.Cleanup(func() { rdb.Close() })
			return rdb
		}, sentinel.Servers[1].Kill)
	})
	t.Run("on a cluster", func(t *testing.T) {
		t.Parallel()
		cluster := testenv.NewReplicatedCluster(t)
		replica := cluster.Partner(cluster.NodeFor("kept"))
		checkDeaths(t, func() redis.UniversalClient { return cluster.Client() }, replica.Kill)
	})
	t.Run("where nothing can promote it", func(t *testing.T) {
		t.Parallel()
		primary := testenv.NewServer(t)
		replica := primary.NewReplica()
		checkDeaths(t, func() redis.UniversalClient { return primary.Client() }, replica.Kill)
	})
}

func TestAPrimaryWithoutWitnessesSaysWhatIsMissing(t *testing.T) {
	t.Parallel()
	sentinel := testenv.NewSentinel(t, 1)
	primary := sentinel.Servers[0]
	awaitSentinels(t, primary)
	locks := newLocks(t, primary.Client())
	lease := acquire(t, locks, "before", holdfast.WithTTL(longTTL))
	for _, server := range append(sentinel.Watchers()[1:], sentinel.Servers[1]) {
		server.Kill()
	}
	var err error
	testenv.Eventually(t, "the primary to lose its trust", func() bool {
		err = lease.Renew(t.Context())
		return err != nil
	})
	wantError(t, err, holdfast.ErrUnavailable)
	wantText(t, err, "no majority of the Sentinels")
	statusOf(t, locks, "before")
}

func TestAWitnessedPrimaryCostsNoFurtherRoundTrip(t *testing.T) {
	t.Parallel()
	sentinel := testenv.NewSentinel(t, 1)
	primary := sentinel.Servers[0]
	awaitSentinels(t, primary)
	rdb := primary.Client()
	var calls callCounter
	rdb.AddHook(&calls)
	locks := newLocks(t, rdb)
	must(t, acquire(t, locks, "first").Release(t.Context()))

	// A keeper that a loaded machine holds up for seconds costs round trips, so one quiet spell will do.
	testenv.Eventually(t, "a lock after a quiet spell to take one call", func() bool {
		awaitOverrun()
		before := calls.Load()
		lease := hold(t, locks, "counted")
		made := calls.Load() - before
		must(t, lease.Release(t.Context()))
		return made == 1
	})
}

// A callCounter counts the commands that go alone and name the lock "counted".
type callCounter struct{ atomic.Int32 }

func (*callCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*callCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (c *callCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if strings.Contains(cmd.String(), " counted ") {
			c.Add(1)
		}
		return next(ctx, cmd)
	}
}
