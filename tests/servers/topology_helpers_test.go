package servers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// checkEveryKind takes each kind of lock against a rival, under names that start with stem.
func checkEveryKind(t *testing.T, locks, rival *holdfast.Client, stem string) {
	t.Helper()
	ctx, long := t.Context(), holdfast.WithTTL(longTTL)
	for _, mode := range []struct {
		name    string
		holders int
		option  holdfast.Option
	}{{"exclusive", 1, long}, {"shared", 3, holdfast.Shared()}, {"semaphore", 2, holdfast.Semaphore(2)}} {
		name := stem + "/" + mode.name
		var leases []*holdfast.Lease
		for range mode.holders {
			leases = append(leases, hold(t, locks, name, long, mode.option))
		}
		_, err := rival.TryAcquire(ctx, name)
		wantError(t, err, holdfast.ErrLocked)
		for _, lease := range leases {
			lease.Wanted()
		}
		waiter := startAcquire(t, rival, name)
		awaitWaiters(t, locks, name, 1)
		wantNamesListed(t, rival, name, name)
		for _, lease := range leases {
			must(t, lease.Renew(ctx))
			await(t, "the holder to be wanted", lease.Wanted())
			if waiter.returned() {
				t.Fatalf("%s: the waiter returned too soon", name)
			}
			must(t, lease.Release(ctx))
		}
		next := waiter.granted()
		if last := leases[len(leases)-1]; next.Fence() <= last.Fence() {
			t.Fatalf("%s: fence %d after %d", name, next.Fence(), last.Fence())
		}
		must(t, next.Release(ctx))

		lease := hold(t, locks, name, long, mode.option)
		must(t, rival.Revoke(ctx, name))
		wantError(t, lease.Renew(ctx), holdfast.ErrRevoked)
		must(t, rival.ForceRelease(ctx, name))
		must(t, hold(t, rival, name).Release(ctx))
	}
	checkExclusiveExtras(t, locks, rival, stem)
	checkServiceCalls(t, locks, rival, stem)

	for i, caller := range []*holdfast.Client{locks, rival} {
		ran, err := caller.Once(ctx, stem+"/once", time.Hour, func(context.Context, *holdfast.Lease) error { return nil })
		if must(t, err); ran != (i == 0) {
			t.Fatalf("caller %d of Once: ran is %t", i, ran)
		}
	}
}

// checkExclusiveExtras covers what a quorum offers too.
func checkExclusiveExtras(t *testing.T, locks, rival *holdfast.Client, stem string) {
	t.Helper()
	ctx, long := t.Context(), holdfast.WithTTL(longTTL)
	wantTaken := func(name string) {
		t.Helper()
		_, err := rival.TryAcquire(ctx, name)
		wantError(t, err, holdfast.ErrLocked)
	}

	name := stem + "/resumed"
	lease := hold(t, locks, name, long)
	resumed, err := rival.Resume(ctx, name, lease.Token())
	if must(t, err); resumed.Fence() != lease.Fence() {
		t.Fatalf("resumed with fence %d, want %d", resumed.Fence(), lease.Fence())
	}
	must(t, resumed.Release(ctx))
	wantError(t, lease.Renew(ctx), holdfast.ErrLost)

	name = stem + "/cooling"
	must(t, hold(t, locks, name, holdfast.WithMinHold(time.Hour)).Release(ctx))
	wantTaken(name)
	must(t, locks.ForceRelease(ctx, name))

	names := []string{stem + "/c", stem + "/a", stem + "/b"}
	group, err := locks.AcquireAll(ctx, names, long)
	must(t, err)
	for _, name := range names {
		wantTaken(name)
	}
	must(t, group.Release(ctx))

	abdicated := errors.New("abdicated")
	wantError(t, locks.Lead(ctx, stem+"/leader", func(context.Context, *holdfast.Lease) error {
		wantTaken(stem + "/leader")
		return abdicated
	}), abdicated)
}

func listedNames(ctx context.Context, locks *holdfast.Client, pattern string) (names []string, err error) {
	for status, err := range locks.List(ctx, pattern) {
		if err != nil {
			return nil, err
		}
		names = append(names, status.Name)
	}
	return slices.Sorted(slices.Values(names)), nil
}

func wantNamesListed(t *testing.T, locks *holdfast.Client, pattern string, want ...string) {
	t.Helper()
	got, err := listedNames(t.Context(), locks, pattern)
	must(t, err)
	if want = slices.Sorted(slices.Values(want)); !slices.Equal(got, want) {
		t.Fatalf("List(%q) gave %q, want %q", pattern, got, want)
	}
}

// checkBurst takes, lists and releases many locks at once, so that the requests travel in batches.
func checkBurst(t *testing.T, locks *holdfast.Client, stem string) {
	t.Helper()
	const size = 100
	names, leases, errs := make([]string, size), make([]*holdfast.Lease, size), make([]error, size)
	var wg sync.WaitGroup
	for i := range names {
		names[i] = fmt.Sprint(stem, "/", i)
		wg.Go(func() { leases[i], errs[i] = locks.TryAcquire(t.Context(), names[i], holdfast.WithTTL(longTTL)) })
	}
	wg.Wait()
	must(t, errors.Join(errs...))
	wantNamesListed(t, locks, stem+"/*", names...)
	for i, lease := range leases {
		wg.Go(func() { errs[i] = lease.Release(t.Context()) })
	}
	wg.Wait()
	must(t, errors.Join(errs...))
	wantNamesListed(t, locks, stem+"/*")
}

// checkPush shows that a waiter that has stopped polling is handed the lock.
func checkPush(t *testing.T, holder, waiter *holdfast.Client, primary *testenv.Server, name string) {
	t.Helper()
	lease := hold(t, holder, name, holdfast.WithTTL(longTTL))
	next := startSleeper(t, waiter, primary, name)
	must(t, lease.Release(t.Context()))
	must(t, grantedByPush(t, next, primary).Release(t.Context()))
	checkPushedRevocation(t, waiter, holder, primary, name)
}

// grantedByPush wants the grant while the primary runs no script, so that only a message can have brought it.
// It is for a waiter that takes a hand-off at its word, and follows the release.
func grantedByPush(t *testing.T, waiter *pending, primary *testenv.Server) *holdfast.Lease {
	t.Helper()
	rdb := primary.Client()
	must(t, rdb.Do(t.Context(), "client", "pause", patience.Milliseconds(), "write").Err())
	defer rdb.ClientUnpause(t.Context())
	return waiter.granted()
}

// startSleeper returns a waiter that the primary will notify, and that asks only at its heartbeats.
func startSleeper(t *testing.T, locks *holdfast.Client, primary *testenv.Server, name string) *pending {
	t.Helper()
	rdb := primary.Client()
	waiter := startAcquire(t, locks, name)
	testenv.Eventually(t, "the waiter to name its inbox", func() bool {
		keys := rdb.Keys(t.Context(), "*"+name+":~hf:requests*").Val()
		return len(keys) == 1 && strings.Contains(fmt.Sprint(rdb.HVals(t.Context(), keys[0]).Val()), ":~hf:inbox:")
	})
	return waiter
}

// A claim is what one goroutine of a traffic asks for, over and over.
type claim struct {
	name string
	mode holdfast.Mode
}

const trafficPermits = 2

var everyMode = slices.Concat(
	slices.Repeat([]claim{{"mutex", holdfast.ModeExclusive}, {"pool", holdfast.ModeSemaphore}, {"table", holdfast.ModeShared}}, 2),
	[]claim{{"table", holdfast.ModeExclusive}, {"other", holdfast.ModeExclusive}},
)

// traffic contends for locks in the background.
type traffic struct {
	t       *testing.T
	cancel  context.CancelFunc
	workers sync.WaitGroup
	rounds  []atomic.Int64 // by worker
	errs    [][]error      // by worker
}

// startTraffic makes every client pursue every claim.
func startTraffic(t *testing.T, clients []*holdfast.Client, claims []claim, opts ...holdfast.Option) *traffic {
	ctx, cancel := context.WithCancel(t.Context())
	n, check := len(clients)*len(claims), newLedger(t)
	tr := &traffic{t: t, cancel: cancel, rounds: make([]atomic.Int64, n), errs: make([][]error, n)}
	t.Cleanup(tr.workers.Wait)
	for i := range tr.rounds {
		tr.workers.Go(func() {
			for ctx.Err() == nil {
				if err := check.use(ctx, clients[i/len(claims)], claims[i%len(claims)], opts); err == nil {
					tr.rounds[i].Add(1)
				} else if ctx.Err() == nil {
					tr.errs[i] = append(tr.errs[i], err)
				}
				time.Sleep(20 * time.Millisecond) // spares the processor
			}
		})
	}
	return tr
}

// awaitProgress returns once every worker has had its lock again.
func (tr *traffic) awaitProgress() {
	tr.t.Helper()
	before := make([]int64, len(tr.rounds))
	for i := range before {
		before[i] = tr.rounds[i].Load()
	}
	for i := range before {
		// The first may have been granted already.
		testenv.Eventually(tr.t, "every worker to get its lock", func() bool { return tr.rounds[i].Load() >= before[i]+2 })
	}
}

// stop fails the test if a worker has had any error but those.
func (tr *traffic) stop(allowed ...error) {
	tr.t.Helper()
	tr.cancel()
	tr.workers.Wait()
	for _, err := range slices.Concat(tr.errs...) {
		if !slices.ContainsFunc(allowed, func(target error) bool { return errors.Is(err, target) }) {
			tr.t.Fatal(err)
		}
	}
}

// A ledger fails the test on an overlap, or on a fence that does not grow.
type ledger struct {
	t          *testing.T
	mu         sync.Mutex
	holders    map[string]map[*holdfast.Lease]holdfast.Mode
	lastFences map[string]int64 // of exclusive grants
}

func newLedger(t *testing.T) *ledger {
	return &ledger{t: t, holders: make(map[string]map[*holdfast.Lease]holdfast.Mode), lastFences: make(map[string]int64)}
}

func (l *ledger) use(ctx context.Context, locks *holdfast.Client, c claim, opts []holdfast.Option) error {
	if option := map[holdfast.Mode]holdfast.Option{
		holdfast.ModeShared: holdfast.Shared(), holdfast.ModeSemaphore: holdfast.Semaphore(trafficPermits),
	}[c.mode]; option != nil {
		opts = append(slices.Clip(opts), option)
	}
	return locks.Do(ctx, c.name, func(_ context.Context, lease *holdfast.Lease) error {
		l.enter(lease, c.mode)
		time.Sleep(time.Millisecond) // the work
		return nil
	}, opts...)
}

func (l *ledger) enter(lease *holdfast.Lease, mode holdfast.Mode) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if lease.Err() != nil {
		return
	}
	name := lease.Name()
	live := map[*holdfast.Lease]holdfast.Mode{lease: mode}
	for other, otherMode := range l.holders[name] {
		if other.Err() == nil && lease.Err() == nil {
			live[other] = otherMode
			if mode != otherMode || mode == holdfast.ModeExclusive || mode == holdfast.ModeSemaphore && len(live) > trafficPermits {
				l.t.Errorf("%s: a holder in mode %s overlaps one in mode %s", name, mode, otherMode)
			}
		}
	}
	l.holders[name] = live
	if last := l.lastFences[name]; lease.Fence() <= last {
		l.t.Errorf("%s: fence %d after %d", name, lease.Fence(), last)
	}
	if mode == holdfast.ModeExclusive {
		l.lastFences[name] = lease.Fence()
	}
}
