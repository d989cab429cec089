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

func TestAFrozenReplicaStopsGrantsAndRenewalsButNotReleases(t *testing.T) {
	t.Parallel()
	ctx, primary := t.Context(), testenv.NewServer(t)
	replica := primary.NewReplica()
	locks := newLocks(t, primary.Client(), holdfast.WithReplicas(1), holdfast.WithTTL(longTTL))
	lease := hold(t, locks, "held")
	// This waiter would take a hand-off at its word, but for the replica.
	waiter := startSleeper(t, newLocks(t, primary.Client(), holdfast.WithReplicas(1)), primary, "held")

	replica.Freeze()
	var renewErr error
	var wg sync.WaitGroup
	wg.Go(func() { renewErr = lease.Renew(ctx) })
	_, err := locks.TryAcquire(ctx, "new")
	wg.Wait()
	wantPassingFault(t, err) // whose text depends on whether the replicas' time or the try's is over first
	wantPassingFault(t, renewErr)
	wantText(t, renewErr, "0 of the 1 required replicas")
	must(t, lease.Release(ctx))
	rdb := primary.Client()
	testenv.Eventually(t, "the unconfirmed grant to be undone", func() bool { return rdb.Exists(ctx, "new").Val() == 0 })
	awaitReplicaWait(t, primary, waiter)
	if waiter.returned() {
		t.Fatalf("the waiter returned %v with no replica", waiter.err)
	}

	replica.Thaw()
	must(t, waiter.granted().Release(ctx))
	must(t, hold(t, locks, "new").Release(ctx))
	awaitNoLockKeys(t, rdb)
}

func TestTheWaitForReplicasStaysBelowTheReadTimeout(t *testing.T) {
	t.Parallel()
	options := testenv.NewServer(t).Options()
	options.ReadTimeout = 900 * time.Millisecond
	rdb := redis.NewClient(options)
	defer rdb.Close()
	locks := newLocks(t, rdb, holdfast.WithReplicas(1))
	testenv.Eventually(t, "an error that names the replicas", func() bool {
		_, err := locks.TryAcquire(t.Context(), "job")
		wantPassingFault(t, err)
		return strings.Contains(err.Error(), "required replicas")
	})
}

// A demoted primary refuses no acquire and no renewal from stale data.
func TestAnOldPrimaryIsNotTakenAtItsWord(t *testing.T) {
	t.Parallel()
	for name, demoted := range map[string]bool{"demoted": true, "unaware that it was replaced": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, primary, stale := t.Context(), testenv.NewServer(t), testenv.NewServer(t)
			var opts []holdfast.Option
			hold(t, newLocks(t, stale.Client()), "freed since", holdfast.WithTTL(longTTL))
			if demoted {
				host, port, _ := net.SplitHostPort(testenv.UnusedAddr(t))
				must(t, stale.Client().Do(ctx, "replicaof", host, port).Err())
			} else {
				primary.NewReplica()
				opts = append(opts, holdfast.WithReplicas(1))
			}
			rdb, redirect := redirectableClient(t, primary)
			locks := newLocks(t, rdb, holdfast.WithTTL(longTTL))
			leases := []*holdfast.Lease{hold(t, locks, "exclusive", opts...), hold(t, locks, "shared", append(opts, holdfast.Shared())...)}

			redirect(stale)
			errs := make([]error, len(leases))
			var wg sync.WaitGroup
			for i, lease := range leases {
				wg.Go(func() { errs[i] = lease.Renew(ctx) })
			}
			_, err := locks.TryAcquire(ctx, "freed since", opts...)
			wg.Wait()
			for _, err := range append(errs, err) {
				wantPassingFault(t, err)
			}

			redirect(primary)
			for _, lease := range leases {
				must(t, lease.Renew(ctx))
			}
			must(t, hold(t, locks, "freed since", opts...).Release(ctx))
		})
	}
}

// redirectableClient returns a client that can be led to another server, as by a failover.
func redirectableClient(t *testing.T, first *testenv.Server) (rdb *redis.Client, redirect func(*testenv.Server)) {
	var target atomic.Pointer[testenv.Server]
	target.Store(first)
	rdb = redis.NewClient(&redis.Options{Addr: first.Addr(), Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, target.Load().Addr())
	}})
	t.Cleanup(func() { rdb.Close() })
	return rdb, func(to *testenv.Server) {
		must(t, target.Swap(to).Client().ClientKillByFilter(t.Context(), "type", "normal").Err())
	}
}

// checkDeathOfPrimary kills the primary of the names "{job}..." just after two grants, of which one waited for
// the replica. failOver must promote that, and give it a replica of its own.
func checkDeathOfPrimary(t *testing.T, rdb redis.UniversalClient, primary, replica *testenv.Server, failOver func()) {
	t.Helper()
	ctx, long := t.Context(), holdfast.WithTTL(longTTL)
	locks, rival := newLocks(t, rdb, noRecovery), newLocks(t, rdb, noRecovery)

	mend := replica.CutReplication()
	acquiring := startAcquire(t, locks, "{job}safe", long, holdfast.WithReplicas(1))
	if awaitReplicaWait(t, primary, acquiring); !acquiring.returned() {
		mend()
	}
	safe := acquiring.granted()
	mend = replica.CutReplication()
	unsafe := hold(t, locks, "{job}unsafe", long)
	primary.Kill()
	mend()
	failOver()

	usurper := startAcquire(t, rival, "{job}unsafe").granted()
	if usurper.Fence() <= unsafe.Fence() {
		t.Errorf("fence %d after %d", usurper.Fence(), unsafe.Fence())
	}
	_, err := rival.TryAcquire(ctx, "{job}safe")
	wantError(t, err, holdfast.ErrLocked)
	must(t, safe.Renew(ctx))
	wantError(t, unsafe.Renew(ctx), holdfast.ErrLost)
	must(t, errors.Join(safe.Release(ctx), usurper.Release(ctx)))
}

// awaitReplicaWait returns once a client of the primary is in WAIT, or the Acquire has returned.
func awaitReplicaWait(t *testing.T, primary *testenv.Server, acquiring *pending) {
	t.Helper()
	rdb := primary.Client()
	testenv.Eventually(t, "the request to wait for replicas", func() bool {
		return acquiring.returned() || strings.Contains(rdb.Info(t.Context(), "clients").Val(), "\nblocked_clients:1")
	})
}

// wantPassingFault wants an error that is no verdict on the lock, and that invites another try.
func wantPassingFault(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, holdfast.ErrUnavailable) || errors.Is(err, holdfast.ErrRejected) {
		t.Fatalf("got error %v, want a passing fault", err)
	}
}

type (
	opaqueWrapper  struct{ redis.UniversalClient }
	singleWrapper  struct{ *redis.Client }
	clusterWrapper struct{ *redis.ClusterClient }
	ringWrapper    struct{ *redis.Ring }
)

func TestClientsThatCannotVouchForALockAreRefused(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"only": server.Addr()}})
	defer ring.Close()
	cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{testenv.UnusedAddr(t)}})
	defer cluster.Close()
	pipeliner, err := server.Client().AsyncAutoPipeline()
	must(t, err)

	for _, refused := range []struct {
		rdb  redis.UniversalClient
		text string
	}{
		{nil, "nil"},
		{(*redis.Client)(nil), "nil"},
		{ring, "moves keys between shards"},
		{pipeliner, "batches by itself"},
		{ringWrapper{ring}, "moves keys between shards"},
	} {
		_, err := holdfast.New(refused.rdb)
		wantError(t, err, holdfast.ErrInvalid)
		wantText(t, err, refused.text)
		_, err = holdfast.NewQuorum([]redis.UniversalClient{refused.rdb, server.Client(), cluster})
		wantError(t, err, holdfast.ErrInvalid)
		wantText(t, err, refused.text)
	}
	must(t, hold(t, newLocks(t, singleWrapper{server.Client()}), "job").Release(t.Context()))

	opaque := newLocks(t, opaqueWrapper{server.Client()})
	must(t, hold(t, opaque, "job").Release(t.Context()))
	_, err = opaque.TryAcquire(t.Context(), "job", holdfast.WithReplicas(1))
	wantError(t, err, holdfast.ErrInvalid)
}

func TestAClosedRedisClientFailsAtOnce(t *testing.T) {
	t.Parallel()
	checkClosedRedisClient(t, testenv.NewServer(t).Client())
}

func checkClosedRedisClient(t *testing.T, rdb redis.UniversalClient) {
	t.Helper()
	locks := newLocks(t, rdb)
	lease := hold(t, locks, "closed")
	must(t, rdb.Close())
	_, err := startAcquire(t, locks, "closed").result()
	wantError(t, err, holdfast.ErrRejected, redis.ErrClosed)
	wantError(t, lease.Release(t.Context()), holdfast.ErrRejected, redis.ErrClosed)
	for _, err := range locks.Watch(t.Context(), "closed") {
		wantError(t, err, redis.ErrClosed)
	}
}

// WAIT vouches only for what its connection has written.
func TestRenewalThatWaitsForReplicasWritesEvenIfTheLockHasLonger(t *testing.T) {
	t.Parallel()
	ctx, primary := t.Context(), testenv.NewServer(t)
	primary.NewReplica()
	rdb := primary.Client()
	lease := startAcquire(t, newLocks(t, rdb, noRecovery), "job", holdfast.WithTTL(longTTL), holdfast.WithReplicas(1)).granted()
	must(t, rdb.Expire(ctx, "job", 2*longTTL).Err())
	changes := func() string {
		return rdb.InfoMap(ctx, "persistence").Item("Persistence", "rdb_changes_since_last_save")
	}
	before := changes()
	if must(t, lease.Renew(ctx)); changes() == before {
		t.Error("the renewal wrote nothing")
	}
}
