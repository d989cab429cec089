//go:build unix

package chaos

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// A scene plays a fixed interleaving through the workers' own witness, store and checker.
type scene struct {
	t       *testing.T
	history *history
	store   store
}

func newScene(t *testing.T) scene {
	t.Parallel()
	s := scene{t, newHistory(), openStore(testenv.NewServer(t).Addr())}
	t.Cleanup(func() { s.store.rdb.Close() })
	return s
}

// hold has a worker take a lock and, if it got it, call meanwhile between its read and its write.
func (s scene) hold(worker int, acquire func() (lease, error), meanwhile func()) error {
	w := witness{worker, s.store, s.history.addReport, new(sync.Map)}
	h := w.asking("scene")
	l, err := acquire()
	if err == nil {
		w.use(h, l, func() bool {
			meanwhile()
			return false
		})
	}
	return err
}

func (s scene) wantBreaches(server *redis.Client, want ...breach) {
	s.t.Helper()
	_, lost, err := s.store.check(s.t.Context())
	ok(s.t, err)
	wantBreaches(s.t, slices.Concat(s.history.check(), lost, checkTTLs(s.t.Context(), server)), want...)
}

func wantBreaches(t *testing.T, found []violation, want ...breach) {
	t.Helper()
	var got []breach
	for _, v := range found {
		got = append(got, v.breach)
	}
	if !slices.Equal(got, want) {
		t.Errorf("found %q, want %q", got, want)
	}
}

func (s scene) holdfast(rdb *redis.Client, opts ...holdfast.Option) func() (lease, error) {
	locks, err := holdfast.New(rdb, holdfast.WithWait(0), holdfast.WithRecovery(0)) // so that a failover can give two holders
	ok(s.t, err)
	s.t.Cleanup(func() { locks.Close() })
	return func() (lease, error) { return locks.Acquire(s.t.Context(), "lock", opts...) }
}

// setnxLease is all that the bare recipe gives its holder: no fence, and no word of a loss.
type setnxLease struct{}

func (setnxLease) Name() string  { return "lock" }
func (setnxLease) Fence() int64  { return 0 }
func (setnxLease) Token() string { return "" }
func (setnxLease) Err() error    { return nil }

// stallPastExpiry has worker 0 stall in mid-update until its key has expired and worker 1 has done an update.
func (s scene) stallPastExpiry(rdb *redis.Client, acquire func() (lease, error)) {
	ok(s.t, s.hold(0, acquire, func() {
		testenv.Eventually(s.t, "the key to expire", func() bool { return rdb.Exists(s.t.Context(), "lock").Val() == 0 })
		ok(s.t, s.hold(1, acquire, func() {}))
	}))
}

func TestCheckerCatchesTheBareSETNXRecipe(t *testing.T) {
	s := newScene(t)
	rdb := testenv.NewServer(t).Client()
	s.stallPastExpiry(rdb, func() (lease, error) {
		if !rdb.SetNX(t.Context(), "lock", "random", 0).Val() {
			return nil, holdfast.ErrLocked
		}
		return setnxLease{}, rdb.PExpire(t.Context(), "lock", 100*time.Millisecond).Err()
	})
	ok(t, rdb.SetNX(t.Context(), "its holder died before EXPIRE", "random", 0).Err())
	s.wantBreaches(rdb, overlap, notLinearizable, fenceDidNotGrow, writeLost, keyWithoutTTL)
}

func TestCheckerPassesHoldfastInTheSameStall(t *testing.T) {
	s := newScene(t)
	rdb := testenv.NewServer(t).Client()
	s.stallPastExpiry(rdb, s.holdfast(rdb, holdfast.WithTTL(3*time.Second), holdfast.WithAutoRenew(false), holdfast.WithWait(time.Minute)))
	s.wantBreaches(rdb)
	if stalled := s.history.holds()[0]; !stalled.Lost || !stalled.Refused {
		t.Errorf("the stalled holder lost its lease: %v, and had its write refused: %v; want both", stalled.Lost, stalled.Refused)
	}
}

// failOverToLaggingReplica cuts replication, lets worker 0 try the primary, and has worker 1 take the
// lock on the promoted replica. It returns that server and worker 0's error.
func (s scene) failOverToLaggingReplica(replicas int) (*redis.Client, error) {
	primary := testenv.NewServer(s.t)
	replica := primary.NewReplica()
	replica.Freeze()
	ok(s.t, primary.Client().ClientKillByFilter(s.t.Context(), "type", "replica").Err())

	failOver := func() {
		primary.Kill()
		replica.Thaw()
		replica.Promote()
		ok(s.t, s.hold(1, s.holdfast(replica.Client()), func() {}))
	}
	err := s.hold(0, s.holdfast(primary.Client(), holdfast.WithTTL(time.Hour), holdfast.WithReplicas(replicas)), failOver)
	if err != nil {
		failOver()
	}
	return replica.Client(), err
}

func TestCheckerCatchesAFailoverWithoutWithReplicas(t *testing.T) {
	s := newScene(t)
	promoted, err := s.failOverToLaggingReplica(0)
	ok(t, err)
	s.wantBreaches(promoted, overlap, notLinearizable) // the fence still saves the store
}

func TestCheckerPassesTheSameFailoverWithReplicas(t *testing.T) {
	s := newScene(t)
	promoted, err := s.failOverToLaggingReplica(1)
	if !errors.Is(err, holdfast.ErrUnavailable) {
		t.Errorf("with its replica cut off, the primary gave %v, want ErrUnavailable", err)
	}
	s.wantBreaches(promoted)
}

func TestCheckerJudgesWrittenHistories(t *testing.T) {
	t.Parallel()
	const ms = time.Millisecond
	grant := func(mode holdfast.Mode, permits int, fence int64, asked, from, until moment) hold {
		return hold{Mode: mode, Permits: permits, Fence: fence, Asked: asked * ms, From: from * ms, Until: until * ms}
	}
	exclusive, shared, semaphore := holdfast.ModeExclusive, holdfast.ModeShared, holdfast.ModeSemaphore
	succeeded := grant(exclusive, 1, 1, 1, 2, 3)
	succeeded.Succeeded = true
	wipe := []episode{{damage: losesLocks, begin: 10 * ms, over: 11 * ms}}
	for name, c := range map[string]struct {
		holds  []hold
		faults []episode
		want   []breach
	}{
		"readers share": {holds: []hold{grant(shared, 1, 2, 1, 2, 9), grant(shared, 1, 1, 1, 3, 9)}},
		"a writer joins a reader": {
			holds: []hold{grant(shared, 1, 1, 1, 2, 9), grant(exclusive, 1, 2, 3, 4, 5)},
			want:  []breach{overlap, notLinearizable},
		},
		"permits reach the limit": {holds: []hold{grant(semaphore, 2, 1, 1, 2, 9), grant(semaphore, 1, 2, 3, 4, 5)}},
		"permits pass the limit": {
			holds: []hold{grant(semaphore, 2, 1, 1, 2, 9), grant(semaphore, 2, 2, 3, 4, 5)},
			want:  []breach{overlap, notLinearizable},
		},
		"a waiter gets a lower fence": {
			holds: []hold{grant(exclusive, 1, 2, 1, 2, 3), grant(exclusive, 1, 1, 1, 4, 5)},
			want:  []breach{notLinearizable},
		},
		"a grant that came too late was never held": {holds: []hold{grant(exclusive, 1, 2, 2, 3, 9), grant(exclusive, 1, 1, 1, 4, 0)}},
		"data loss excuses an overlap, not a fence": {
			holds:  []hold{grant(exclusive, 1, 2, 1, 2, 20), grant(exclusive, 1, 1, 12, 13, 14)},
			faults: wipe,
			want:   []breach{notLinearizable, fenceDidNotGrow},
		},
		"data loss does not excuse later grants": {
			holds:  []hold{grant(exclusive, 1, 1, 12, 13, 20), grant(exclusive, 1, 2, 14, 15, 16)},
			faults: wipe,
			want:   []breach{overlap, notLinearizable},
		},
		"Once runs again": {holds: []hold{succeeded, grant(exclusive, 1, 2, 4, 5, 6)}, want: []breach{ranTwice}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHistory()
			h.faults = c.faults
			for _, hold := range c.holds {
				h.addReport(report{Hold: &hold})
			}
			wantBreaches(t, h.check(), c.want...)
		})
	}
}
