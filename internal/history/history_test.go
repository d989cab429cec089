package history

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// rig is a server with one lock, called job.
type rig struct {
	t      *testing.T
	server *testenv.Server
	rdb    *redis.Client
	locks  *holdfast.Client
}

func newRig(t *testing.T) rig {
	t.Parallel()
	server := testenv.NewServer(t)
	r := rig{t: t, server: server, rdb: server.Client()}
	r.locks = r.newLocks(r.rdb)
	return r
}

func (r rig) newLocks(rdb *redis.Client, opts ...holdfast.ClientOption) *holdfast.Client {
	locks, err := holdfast.New(rdb, append(opts, holdfast.WithTTL(time.Hour))...)
	r.must(err)
	r.t.Cleanup(func() { locks.Close() })
	return locks
}

func (r rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r rig) begin(keep time.Duration, opts ...holdfast.Option) *Recorder {
	r.t.Helper()
	lease, err := r.locks.TryAcquire(r.t.Context(), "job", opts...)
	r.must(err)
	recorder := NewRecorder(r.rdb, lease, keep)
	_, err = recorder.Begin(r.t.Context())
	r.must(err)
	return recorder
}

func (r rig) finish(recorder *Recorder, code int) {
	r.t.Helper()
	r.must(errors.Join(recorder.Finish(r.t.Context(), code), recorder.lease.Release(r.t.Context())))
}

func (r rig) read() History {
	r.t.Helper()
	h, err := Read(r.t.Context(), r.rdb, r.locks, "job", "job")
	r.must(err)
	return h
}

func (r rig) outcomesAre(want ...Outcome) {
	r.t.Helper()
	var got []Outcome
	for _, run := range r.read().Runs {
		got = append(got, run.Outcome)
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("the outcomes are %v, want %v", got, want)
	}
}

func TestOnlyTheLastHundredRunsAreStored(t *testing.T) {
	r := newRig(t)
	for code := range 105 {
		r.finish(r.begin(time.Hour), code)
	}
	runs := r.read().Runs
	if stored := r.rdb.ZCard(t.Context(), keyOf("job")).Val(); stored != 100 || runs[0].ExitCode != 104 || runs[99].ExitCode != 5 {
		t.Fatalf("%d entries: %v", stored, runs)
	}
}

func TestEachRunIsKeptForItsOwnTime(t *testing.T) {
	r := newRig(t)
	r.finish(r.begin(time.Hour), 0)
	r.finish(r.begin(50*time.Millisecond), 1)
	testenv.Eventually(t, "the brief entry to expire", func() bool { return len(r.read().Runs) == 1 })
	r.outcomesAre(OK)

	r.begin(time.Minute)
	stored, left := r.rdb.ZCard(t.Context(), keyOf("job")).Val(), r.rdb.PTTL(t.Context(), keyOf("job")).Val()
	if stored != 2 || left < 50*time.Minute || left > time.Hour {
		t.Fatalf("%d entries, in a key that lasts %v", stored, left)
	}
}

func TestHolderThatLostItsLockCanOnlySaySoInItsOwnEntry(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	old := r.begin(time.Hour)
	r.must(r.rdb.Del(ctx, "job").Err())
	successor := r.begin(time.Hour)
	r.outcomesAre(Running, Died)

	if err := old.Finish(ctx, 0); !errors.Is(err, holdfast.ErrLost) {
		t.Fatalf("a success without the lock gave %v", err)
	}
	r.outcomesAre(Running, Died)
	r.must(old.FinishLost(ctx, 0))
	r.outcomesAre(Running, Lost)
	r.finish(successor, 0)
	r.outcomesAre(OK, Lost)
}

func TestLateRequestDoesNotChangeAnEnd(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	recorder := r.begin(time.Hour)
	r.must(recorder.Finish(ctx, 0))
	_, err := recorder.Begin(ctx)
	r.must(errors.Join(err, recorder.FinishLost(ctx, 1)))
	r.outcomesAre(OK)
}

func TestRunWhoseFirstEntryIsGoneIsRecordedWhole(t *testing.T) {
	r := newRig(t)
	recorder := r.begin(time.Hour)
	recorder.began = recorder.began.Add(-2 * time.Hour)
	r.must(r.rdb.Del(t.Context(), keyOf("job")).Err())
	r.finish(recorder, 0)
	h := r.read()
	if age, found := h.SinceSuccess(); !found || age > time.Hour || h.Runs[0].Duration < 2*time.Hour {
		t.Fatalf("a success %v ago, in %v", age, h.Runs)
	}
}

func TestRunThatLeftOnlyAMinimumHoldHasDied(t *testing.T) {
	r := newRig(t)
	r.must(r.begin(time.Hour, holdfast.WithMinHold(time.Hour)).lease.Release(t.Context()))
	r.outcomesAre(Died)
}

func TestRunThatARecoveringServerLacksHasNotDiedYet(t *testing.T) {
	r := newRig(t)
	r.begin(time.Hour)
	r.must(r.rdb.Del(t.Context(), "job").Err())
	r.locks = r.newLocks(r.rdb, holdfast.WithRecovery(time.Hour))
	r.outcomesAre(Running)
}

func TestRunThatEndsOrBeginsDuringTheReadingHasNotDied(t *testing.T) {
	r := newRig(t)
	first := r.begin(time.Hour)
	proxy := testenv.NewProxy(t, r.server.Addr())
	slowLocks := r.newLocks(proxy.Client())
	_, err := slowLocks.Status(t.Context(), "job") // loads the script
	r.must(err)

	asked, answered := proxy.HoldRequests(testenv.Script), proxy.HoldReplies(testenv.Script)
	var h History
	read := make(chan error)
	go func() {
		var err error
		h, err = Read(t.Context(), r.rdb, slowLocks, "job", "job")
		read <- err
	}()
	asked.Wait()
	r.finish(first, 0)
	asked.Lift()
	answered.Wait()
	r.begin(time.Hour)
	answered.Lift()
	if err := <-read; err != nil || len(h.Runs) != 2 || h.Runs[0].Outcome != Running || h.Runs[1].Outcome != OK {
		t.Fatalf("%v, %v", h.Runs, err)
	}
}
