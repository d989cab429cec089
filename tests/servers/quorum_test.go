package servers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// quorumRig is independent servers, each behind a fault proxy.
type quorumRig struct {
	t       *testing.T
	servers []*testenv.Server
	proxies []*testenv.Proxy
	direct  []*redis.Client
}

func newQuorumRig(t *testing.T, size int) *quorumRig {
	rig := &quorumRig{t: t}
	for range size {
		server := testenv.NewServer(t)
		rig.servers, rig.direct = append(rig.servers, server), append(rig.direct, server.Client())
		rig.proxies = append(rig.proxies, testenv.NewProxy(t, server.Addr()))
	}
	return rig
}

// locks returns a client whose TTL outlasts the test.
func (r *quorumRig) locks(opts ...holdfast.ClientOption) *holdfast.Client {
	var clients []redis.UniversalClient
	for _, proxy := range r.proxies {
		clients = append(clients, proxy.Client())
	}
	locks, err := holdfast.NewQuorum(clients, append(opts, holdfast.WithTTL(longTTL))...)
	must(r.t, err)
	r.t.Cleanup(func() { must(r.t, locks.Close()) })
	return locks
}

func (r *quorumRig) awaitEverywhere(lease *holdfast.Lease) {
	r.t.Helper()
	for _, rdb := range r.direct {
		testenv.Eventually(r.t, "every server to have the token", func() bool {
			return rdb.Get(r.t.Context(), lease.Name()).Val() == lease.Token()
		})
	}
}

func (r *quorumRig) awaitClean() {
	r.t.Helper()
	for _, rdb := range r.direct {
		awaitNoLockKeys(r.t, rdb)
	}
}

// down makes a server refuse at once, and returns the way back. A majority may be done before that server is asked.
func (r *quorumRig) down(server int) (up func()) {
	rule := r.proxies[server].Reject(testenv.Script, "LOADING the test has taken this server down").MayMiss()
	return rule.Lift
}

func TestAQuorumNeedsThreeDifferentServers(t *testing.T) {
	t.Parallel()
	client := func(options redis.Options) redis.UniversalClient {
		rdb := redis.NewClient(&options)
		t.Cleanup(func() { rdb.Close() })
		return rdb
	}
	addr := testenv.UnusedAddr(t)
	a, b := client(redis.Options{Addr: addr}), client(redis.Options{Addr: testenv.UnusedAddr(t)})
	sentinel := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "group", SentinelAddrs: []string{testenv.UnusedAddr(t)}})
	defer sentinel.Close()
	for _, refused := range []struct {
		servers []redis.UniversalClient
		text    string
	}{
		{nil, "at least three"},
		{[]redis.UniversalClient{a, b}, "at least three"},
		{[]redis.UniversalClient{a, b, a}, "twice"},
		{[]redis.UniversalClient{a, b, client(redis.Options{Addr: addr, DB: 1})}, "twice"},
		{[]redis.UniversalClient{a, b, client(redis.Options{Addr: strings.Replace(addr, "127.0.0.1", "LocalHost", 1)})}, "twice"},
		{[]redis.UniversalClient{a, sentinel, sentinel}, "twice"},
	} {
		_, err := holdfast.NewQuorum(refused.servers)
		wantError(t, err, holdfast.ErrInvalid)
		wantText(t, err, refused.text)
	}
}

func TestAQuorumRefusesWhatItCannotOffer(t *testing.T) {
	t.Parallel()
	rig := newQuorumRig(t, 3)
	locks := rig.locks()
	for _, option := range []holdfast.Option{holdfast.Shared(), holdfast.Semaphore(2), holdfast.WithReplicas(1)} {
		_, err := locks.Acquire(t.Context(), "job", option)
		wantError(t, err, errors.ErrUnsupported)
	}
	_, err := locks.Once(t.Context(), "job", time.Minute, func(context.Context, *holdfast.Lease) error { return nil })
	wantError(t, err, errors.ErrUnsupported)
	_, err = holdfast.NewQuorum([]redis.UniversalClient{rig.direct[0], rig.direct[1], rig.direct[2]}, holdfast.WithReplicas(1))
	wantError(t, err, errors.ErrUnsupported)
}

// contend has n callers ask for one lock at once, each until it has had it. A quorum has no queue, so callers that
// came back for more could starve the rest.
func contend(t *testing.T, name string, n int, clients []*holdfast.Client) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	check, errs := newLedger(t), make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { errs[i] = check.use(ctx, clients[i%len(clients)], claim{name, holdfast.ModeExclusive}, nil) })
	}
	wg.Wait()
	must(t, errors.Join(errs...))
}

func TestQuorumContendersNeverOverlapWhicheverMajorityAnswers(t *testing.T) {
	t.Parallel()
	for size, outages := range map[int][][]int{3: {{}, {0}, {1}, {2}}, 4: {{}, {3}}, 5: {{0, 1}, {3, 4}}} {
		t.Run(fmt.Sprint(size, " servers"), func(t *testing.T) {
			rig := newQuorumRig(t, size)
			clients := []*holdfast.Client{rig.locks(), rig.locks(), rig.locks()}
			for _, outage := range outages {
				for _, server := range outage {
					rig.down(server)
				}
				// A name for each round, since a server that goes down keeps the key that it has.
				contend(t, fmt.Sprint("job", outage), 6, clients)
				for _, proxy := range rig.proxies {
					proxy.Heal()
				}
			}
		})
	}
}

func TestQuorumFencesGrowWhenOneServersClockIsAhead(t *testing.T) {
	t.Parallel()
	rig := newQuorumRig(t, 3)
	locks := rig.locks()
	last := time.Now().Add(24 * time.Hour).UnixMicro()
	must(t, rig.direct[0].Set(t.Context(), ":~hf:fence", last, time.Hour).Err())
	for round, absent := range []int{2, 0, 1, 0} {
		up := rig.down(absent)
		lease := hold(t, locks, fmt.Sprint("job", round)) // all names draw on one fence key
		if lease.Fence() <= last {
			t.Fatalf("without server %d: fence %d after %d", absent, lease.Fence(), last)
		}
		last = lease.Fence()
		must(t, lease.Release(t.Context()))
		up()
	}
}

func TestAQuorumWithTwoOfThreeDownIsUnavailable(t *testing.T) {
	t.Parallel()
	ctx, rig := t.Context(), newQuorumRig(t, 3)
	locks := rig.locks()
	lease := hold(t, locks, "held")
	rig.awaitEverywhere(lease)
	ups := []func(){rig.down(0), rig.down(1)}

	_, err := locks.TryAcquire(ctx, "job")
	wantPassingFault(t, err)
	wantText(t, err, "2 are needed")
	wantPassingFault(t, lease.Renew(ctx))
	_, err = locks.Status(ctx, "held")
	wantPassingFault(t, err)

	waiter := startAcquire(t, locks, "job")
	ups[0]()
	must(t, waiter.granted().Release(ctx))
	ups[1]()
	must(t, lease.Renew(ctx))
	must(t, lease.Release(ctx))
	rig.awaitClean()

	rig.proxies[0].BlackHole()
	rig.proxies[1].BlackHole()
	_, err = startAcquire(t, locks, "job", holdfast.WithWait(100*time.Millisecond)).result()
	wantPassingFault(t, err)
	brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	_, err = listedNames(brief, locks, "")
	wantError(t, err, context.DeadlineExceeded)
	testenv.Eventually(t, "the last server to be free", func() bool { return rig.direct[2].Exists(ctx, "job").Val() == 0 })
}

func TestAQuorumLockSurvivesRestartsOneAfterAnother(t *testing.T) {
	t.Parallel()
	ctx, rig := t.Context(), newQuorumRig(t, 3)
	locks, rival := rig.locks(noRecovery), rig.locks(noRecovery)
	lease := hold(t, locks, "job")
	for _, server := range rig.servers {
		rig.awaitEverywhere(lease)
		server.Restart()
		_, err := rival.TryAcquire(ctx, "job")
		wantError(t, err, holdfast.ErrLocked)
		// The rival's attempt may be in the way of one renewal.
		testenv.Eventually(t, "a renewal to restore the key", func() bool {
			must(t, lease.Renew(ctx))
			return !slices.ContainsFunc(rig.direct, func(rdb *redis.Client) bool { return rdb.Get(ctx, "job").Val() != lease.Token() })
		})
	}
}

func TestAQuorumLockIsLostIfAMajorityRestartsBetweenRenewals(t *testing.T) {
	t.Parallel()
	ctx, rig := t.Context(), newQuorumRig(t, 3)
	locks, rival := rig.locks(noRecovery), rig.locks(noRecovery)
	for _, proxy := range rig.proxies {
		proxy.HoldSubscribers().MayMiss() // a lease that has begun to listen renews once, which could put the key back
	}
	lease := hold(t, locks, "job")
	rig.awaitEverywhere(lease)

	rig.servers[0].Restart()
	rig.servers[1].Restart()
	testenv.Eventually(t, "the holder to hear", func() bool { return errors.Is(lease.Renew(ctx), holdfast.ErrLost) })
	if next := startAcquire(t, rival, "job").granted(); next.Fence() <= lease.Fence() {
		t.Errorf("fence %d after %d", next.Fence(), lease.Fence())
	}
}

func TestAQuorumRenewalWaitsForTheSlowServerThatItDependsOn(t *testing.T) {
	t.Parallel()
	rig := newQuorumRig(t, 3)
	lease := hold(t, rig.locks(), "job")
	rig.awaitEverywhere(lease)
	must(t, rig.direct[0].Del(t.Context(), "job").Err())
	rig.proxies[1].Delay(400 * time.Millisecond)
	must(t, lease.Renew(t.Context()))
}

func TestLostRepliesChangeNothingOnAQuorum(t *testing.T) {
	t.Parallel()
	ctx, rig := t.Context(), newQuorumRig(t, 3)
	locks := rig.locks()
	// losing loses the reply to each server's nth script call from now.
	losing := func(nth int, do func()) {
		var rules []*testenv.Rule
		for _, proxy := range rig.proxies {
			earlier := testenv.First(nth-1, testenv.Script)
			rules = append(rules, proxy.DropReply(func(args []string) bool { return testenv.Script(args) && !earlier(args) }))
		}
		do()
		for _, rule := range rules {
			rule.Wait()
		}
	}
	// The first round loses the grants, and the second the fence's write-back.
	for nth := 1; nth <= 2; nth++ {
		var lease *holdfast.Lease
		losing(nth, func() { lease = hold(t, locks, "job") })
		rig.awaitEverywhere(lease)
		losing(1, func() { must(t, lease.Renew(ctx)) })
		losing(1, func() { must(t, lease.Release(ctx)) })
		rig.awaitClean()
	}
}

func TestNothingIsLeftOnASlowQuorumServer(t *testing.T) {
	t.Parallel()
	ctx, rig := t.Context(), newQuorumRig(t, 3)
	locks, slow := rig.locks(), rig.proxies[2]
	for _, rdb := range rig.direct[:2] {
		must(t, rdb.Set(ctx, "refused", "foreign", 0).Err())
	}
	for name, use := range map[string]func() error{
		"released": func() error {
			return locks.Do(ctx, "released", func(ctx context.Context, lease *holdfast.Lease) error { return lease.Renew(ctx) })
		},
		"refused": func() error {
			if _, err := locks.TryAcquire(ctx, "refused"); !errors.Is(err, holdfast.ErrLocked) {
				return fmt.Errorf("got %w", err)
			}
			return nil
		},
	} {
		isAcquire := func(args []string) bool { return slices.Contains(args, name) && slices.Contains(args, ":~hf:fence") }
		acquire := slow.HoldRequests(testenv.First(1, isAcquire))
		// With no majority until then, the slow server's request cannot be called off before it is sent.
		majority := rig.proxies[0].HoldRequests(testenv.First(1, isAcquire))
		using := startWorker(t, func(context.Context, leaseFunc) error { return use() })
		acquire.Wait()
		majority.Wait()
		majority.Lift()
		must(t, using.result())

		before := scriptCalls(t, rig.servers[2])
		acquire.Lift()
		testenv.Eventually(t, "the late request to arrive", func() bool { return scriptCalls(t, rig.servers[2]) > before })
		awaitNoLockKeys(t, rig.direct[2])
	}
}

func TestQuorumStatusShowsTheHolderWithTheMajority(t *testing.T) {
	t.Parallel()
	ctx, rig := t.Context(), newQuorumRig(t, 3)
	locks := rig.locks()
	hold(t, newLocks(t, rig.direct[0]), "job", holdfast.WithOwner("leftover"), holdfast.WithTTL(longTTL))
	wantNamesListed(t, locks, "")

	lease := startAcquire(t, locks, "job", holdfast.WithOwner("holder")).granted()
	rig.proxies[1].Delay(5 * time.Millisecond)
	rig.proxies[2].Delay(20 * time.Millisecond)
	if holders := statusOf(t, locks, "job").Holders; len(holders) != 1 || holders[0].Owner != "holder" {
		t.Errorf("got holders %+v", holders)
	}
	must(t, lease.Release(ctx))
}

// Not parallel, so that every new goroutine is this test's.
func TestAQuorumLeavesNoGoroutines(t *testing.T) {
	rig := newQuorumRig(t, 3)
	clients := []redis.UniversalClient{rig.direct[0], rig.direct[1], rig.direct[2]}
	before := goleak.IgnoreCurrent()
	locks, err := holdfast.NewQuorum(clients, holdfast.WithTTL(longTTL))
	must(t, err)
	rig.servers[0].Freeze()
	checkExclusiveExtras(t, locks, locks, "extras")
	checkBurst(t, locks, "burst")
	waiter := startAcquire(t, locks, hold(t, locks, "job").Name())
	must(t, locks.Close())
	_, err = waiter.result()
	wantError(t, err, holdfast.ErrClosed)
	rig.servers[0].Thaw()
	testenv.Eventually(t, "the goroutines to end", func() bool { return goleak.Find(before) == nil })
}
