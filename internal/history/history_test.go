package history

import (
	"context"
	"errors"
	"fmt"
	"math"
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
	r.must(errors.Join(recorder.Finish(r.t.Context(), code, false), recorder.lease.Release(r.t.Context())))
}

func (r rig) read() History {
	r.t.Helper()
	h, err := Reader{Redis: r.rdb, Locks: r.locks}.Read(r.t.Context(), "job")
	r.must(err)
	return h[0]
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

	if err := old.Finish(ctx, 0, false); !errors.Is(err, holdfast.ErrLost) {
		t.Fatalf("a success without the lock gave %v", err)
	}
	r.outcomesAre(Running, Died)
	r.must(old.FinishLost(ctx, 0, Expired))
	r.outcomesAre(Running, Lost)
	r.finish(successor, 0)
	r.outcomesAre(OK, Lost)
}

func TestLateRequestDoesNotChangeAnEnd(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	recorder := r.begin(time.Hour)
	r.must(recorder.Finish(ctx, 0, false))
	_, err := recorder.Begin(ctx)
	r.must(errors.Join(err, recorder.FinishLost(ctx, 1, Expired)))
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
	r.must(r.rdb.Del(t.Context(), "job", ":~hf:marker:0:0").Err())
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
	var h []History
	read := make(chan error)
	go func() {
		var err error
		h, err = Reader{Redis: r.rdb, Locks: slowLocks}.Read(t.Context(), "job")
		read <- err
	}()
	asked.Wait()
	r.finish(first, 0)
	asked.Lift()
	answered.Wait()
	r.begin(time.Hour)
	answered.Lift()
	r.must(<-read)
	if runs := h[0].Runs; len(runs) != 2 || runs[0].Outcome != Running || runs[1].Outcome != OK {
		t.Fatal(runs)
	}
}

func TestReasonIsInTheEntryAndTheFirstStands(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	recorder := r.begin(math.MaxInt64)
	r.must(recorder.FinishLost(ctx, 143, MaxHold))
	r.must(recorder.FinishLost(ctx, 1, Expired))
	if run := r.read().Runs[0]; run.Reason != MaxHold || run.ExitCode != 143 {
		t.Errorf("got %+v", run)
	}
	if keys := r.rdb.Keys(ctx, "job:~hf:reasons*").Val(); len(keys) > 0 {
		t.Errorf("%q are stored", keys)
	}
	for _, key := range r.rdb.Keys(ctx, "job*").Val() {
		if left, err := r.rdb.Do(ctx, "pttl", key).Int64(); left < 0 || err != nil {
			t.Errorf("%q never expires (%v)", key, err)
		}
	}
}

func TestStoredHistoryWithItsReasonsInAKeyOfTheirOwnIsReadWhole(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	r.must(r.rdb.ZAdd(ctx, "job:~hf:history:03J",
		redis.Z{Score: 1798167600000001, Member: "1798167600000001 1798167600000 1798167642100 9798167642100 ok 0 web-1:4711"},
		redis.Z{Score: 1798167700000002, Member: "1798167700000002 1798167700000 1798167701000 9798167701000 lost 143 an owner: with spaces"},
		redis.Z{Score: 1798167800000003, Member: "1798167800000003 1798167800000 1798167802000 9798167802000 lost 137 web-2:913"},
	).Err())
	r.must(r.rdb.ZAdd(ctx, "job:~hf:reasons:3nm", redis.Z{Score: 1798167700000002, Member: "1798167700000002 revoked"}).Err())
	r.must(r.begin(time.Hour).FinishLost(ctx, 143, Expired))

	want := []Run{
		{"job", "web-2:913", 1798167800000003, Lost, "", time.UnixMilli(1798167800000), 2 * time.Second, 137},
		{"job", "an owner: with spaces", 1798167700000002, Lost, Revoked, time.UnixMilli(1798167700000), time.Second, 143},
		{"job", "web-1:4711", 1798167600000001, OK, "", time.UnixMilli(1798167600000), 42100 * time.Millisecond, 0},
	}
	runs := r.read().Runs
	stored := slices.DeleteFunc(slices.Clone(runs), func(run Run) bool { return run.Reason == Expired })
	if len(runs) != 4 || !slices.Equal(stored, want) {
		t.Errorf("got %+v", runs)
	}

	_, err := Clear(ctx, r.rdb, "job")
	r.must(err)
	if n := r.rdb.Exists(ctx, "job:~hf:history:03J", "job:~hf:reasons:3nm").Val(); n > 0 {
		t.Errorf("%d keys are left", n)
	}
}

// beginThrough begins a run whose requests pass a proxy.
func (r rig) beginThrough() (*Recorder, *testenv.Proxy) {
	proxy := testenv.NewProxy(r.t, r.server.Addr())
	r.rdb = proxy.Client()
	r.locks = r.newLocks(r.rdb)
	return r.begin(time.Hour), proxy
}

func TestEndIsRecordedAfterABriefOutage(t *testing.T) {
	ends := map[Outcome]func(*Recorder) error{
		OK:   func(recorder *Recorder) error { return recorder.Finish(context.Background(), 0, false) },
		Lost: func(recorder *Recorder) error { return recorder.FinishLost(context.Background(), 1, Revoked) },
	}
	for want, end := range ends {
		// Each comes more often than go-redis and a transaction try by themselves.
		for reply, times := range map[string]int{"LOADING the dataset": 13, "WRONGPASS invalid username-password pair": 2} {
			t.Run(string(want)+" "+reply, func(t *testing.T) {
				r := newRig(t)
				recorder, proxy := r.beginThrough()
				proxy.Reject(testenv.First(times, testenv.Command("watch", "eval")), reply)
				r.must(end(recorder))
				r.outcomesAre(want)
			})
		}
	}
}

func TestLockThatRunsOutDuringAnOutageWasNotLostByTheRun(t *testing.T) {
	r := newRig(t)
	recorder, proxy := r.beginThrough()
	outage := proxy.Reject(testenv.Command("watch"), "WRONGPASS invalid username-password pair")
	finished := make(chan error)
	go func() { finished <- recorder.Finish(t.Context(), 0, false) }()
	outage.Wait()
	r.must(r.rdb.Set(t.Context(), "job", "foreign", 0).Err())
	outage.Lift()
	if err := <-finished; err == nil || errors.Is(err, holdfast.ErrLost) {
		t.Errorf("got %v", err)
	}
}

func TestWithinTakesEveryRunThatMayHaveBeenGoingOn(t *testing.T) {
	const hour = time.Hour
	now := time.Now()
	run := func(fence int64, outcome Outcome, ago, took time.Duration) Run {
		return Run{Fence: fence, Outcome: outcome, Started: now.Add(-ago), Duration: took}
	}
	h := History{now: now, Runs: []Run{run(4, Running, 10*hour, 10*hour), run(3, Died, 50*hour, 0), run(2, OK, 70*hour, 10*hour), run(1, Failed, 90*hour, hour)}}
	for hours, want := range map[int]int{0: 1, 9: 1, 11: 2, 59: 2, 61: 3, 100: 4} {
		if got := h.Within(time.Duration(hours) * hour); !slices.Equal(got, h.Runs[:want]) {
			t.Errorf("within %d hours: %v", hours, got)
		}
	}
}

func TestReadAllTakesItsOwnPrefixAndSuffixLiterallyAndSpansBatches(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	store := func(lockKey string) {
		entry := fmt.Sprintf("1 1 2 %d ok 0 me", time.Now().Add(time.Hour).UnixMilli())
		r.must(r.rdb.ZAdd(ctx, keyOf(lockKey), redis.Z{Score: 1, Member: entry}).Err())
	}
	want := []string{"job{tagged}", "job\xfe", "job\xff"}
	for i := range 2*readBatch + 1 {
		want = append(want, fmt.Sprint("job", i))
	}
	slices.Sort(want)
	for _, name := range want {
		store("a*" + name + "?")
	}
	for _, other := range []string{"abjob?", "a*job!", "a*other?"} {
		store(other)
	}
	r.must(r.rdb.ZAdd(ctx, "a*job?:~hf:history-of-another-kind", redis.Z{Member: "x"}).Err())

	var counted int
	var got []string
	for h, err := range (Reader{Redis: r.rdb, Locks: r.locks, Prefix: "a*", Suffix: "?"}).ReadAll(ctx, "job*", func(n int) { counted = n }) {
		r.must(err)
		got = append(got, h.Name)
	}
	slices.Sort(got)
	if !slices.Equal(got, want) || counted != len(want) {
		t.Fatalf("counted %d, and got %q", counted, got)
	}
}
