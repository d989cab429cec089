//go:build unix

package chaos

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

var (
	duration = flag.Duration("chaos.for", 0, "inject faults into each topology for this long, and not until each has struck once")
	recovery = flag.Bool("chaos.recovery", true, "false turns recovery off, to show what it prevents")
	batch    = flag.Int("chaos.batch", 6, "how many mostly free names a worker takes at once; more give more grants")
	seed     = flag.Uint64("chaos.seed", rand.Uint64(), "seed of the schedule")
)

const workers = 3

// ttl is also the recovery window, and the unit of the faults' lengths. At 20 s the clients are given neither.
var ttl time.Duration

// pace is the unit of the jobs' lengths, and of the pauses between faults.
func pace() time.Duration { return min(ttl, 5*time.Second) }

func TestMain(m *testing.M) {
	flag.DurationVar(&ttl, "chaos.ttl", time.Second, "TTL of the locks and the recovery window; 20s leaves both to their defaults")
	logging.Disable()
	config, isWorker := os.LookupEnv(workerVariable)
	if !isWorker {
		m.Run()
	} else if err := runWorker(config); err != nil {
		panic(err)
	}
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPromisesHoldUnderFaults(t *testing.T) {
	t.Parallel()
	for i, topology := range topologies {
		t.Run(topology.name, func(t *testing.T) {
			t.Parallel()
			t.Logf("repeat with -chaos.seed %d -chaos.for %v", *seed, *duration)
			d := topology.deploy(t)
			if *recovery && !strings.HasSuffix(topology.name, "without recovery") {
				d = d.withRecovery()
			}
			r := newRun(t, d, newDice(*seed, uint64(i)))
			defer r.judge() // also when a wait fails, since the history may tell why
			r.awaitProgress("before the faults", jobs[:1])
			r.injectFaults()
			r.awaitProgress("after the faults", jobsFor(r.Kind))
			for _, m := range r.members {
				m.retire()
			}
			r.awaitExpiry()
		})
	}
}

// A run is one topology under load and faults.
type run struct {
	deployment
	t          *testing.T
	dice       dice
	history    *history
	store      store
	members    []*member
	inspectors []*redis.Client
	violations []violation
}

func newRun(t *testing.T, d deployment, dice dice) *run {
	storeAddr := testenv.NewServer(t).Addr()
	r := &run{deployment: d, t: t, dice: dice, history: newHistory(), store: openStore(storeAddr)}
	t.Cleanup(func() { r.store.rdb.Close() })
	for _, server := range d.servers {
		r.inspectors = append(r.inspectors, server.Client())
	}
	for i := range workers {
		config := workerConfig{clientConfig: d.clientConfig, Worker: i, Seed: dice.Uint64(), Store: storeAddr, TTL: ttl, Batch: *batch}
		r.members = append(r.members, newMember(t, config, d, r.history))
	}
	return r
}

// injectFaults plays one schedule on the servers and, at the same time, one on each worker.
func (r *run) injectFaults() {
	end := time.Now().Add(*duration)
	var serversDone atomic.Bool
	var wg sync.WaitGroup
	defer wg.Wait()
	defer serversDone.Store(true)
	wg.Go(func() { r.watchGrants(serversDone.Load) })
	for i, m := range r.members {
		d, faults := newDice(r.dice.Uint64(), 0), m.faults()
		// Between them the workers soon meet every fault. Longer runs give every fault to each.
		if *duration == 0 {
			faults = faults[i*len(faults)/workers : (i+1)*len(faults)/workers]
		}
		wg.Go(func() {
			rest := func() { time.Sleep(d.upTo(pace())) }
			play(faults, d, r.history, rest, serversDone.Load)
			if *duration == 0 {
				m.repeatUntilStruck(faults, d)
			}
		})
	}
	play(r.faults, r.dice, r.history, r.inspectKeys, func() bool { return time.Now().After(end) })
}

func (r *run) inspectKeys() {
	for _, server := range r.inspectors {
		r.violations = append(r.violations, checkTTLs(r.t.Context(), server)...)
	}
}

// awaitProgress waits until each worker has held a lock anew in each of the jobs. A quorum promises
// no fairness, so there it is enough that each worker has and each job has.
func (r *run) awaitProgress(when string, jobs []job) {
	since := now()
	for worker := range workers {
		for _, j := range jobs {
			testenv.Eventually(r.t, fmt.Sprintf("a grant to worker %d (%s) %s", worker, j.name, when), func() bool {
				served := r.history.servedSince(since)
				return j.givesUp || slices.Contains(served, workerJob{worker, j.name}) || r.Kind == quorumClient &&
					slices.ContainsFunc(served, func(s workerJob) bool { return s.worker == worker }) &&
					slices.ContainsFunc(served, func(s workerJob) bool { return s.job == j.name })
			})
		}
	}
}

// longLived matches the keys that are meant to outlast a lease: the last fence, the marker, Once's
// record and the data of the transfers.
var longLived = regexp.MustCompile(`:~hf:(fence|marker)|^once:~hf:|:accounts$`)

var barKeys = regexp.MustCompile(`:~hf:(places|requests|ended)`)

// awaitExpiry waits until the servers have nothing left but long-lived keys.
func (r *run) awaitExpiry() {
	r.inspectKeys()
	for _, server := range r.inspectors {
		testenv.Eventually(r.t, fmt.Sprint("the keys to expire on ", server), func() bool {
			keys, err := server.Keys(r.t.Context(), "*").Result()
			// A bar on a late request or restore outlasts the TTL, but by no more than its own 20 s.
			isBar := func(key string) bool {
				return barKeys.MatchString(key) && server.PTTL(r.t.Context(), key).Val() <= ttl+20*time.Second
			}
			return err == nil && len(slices.DeleteFunc(slices.DeleteFunc(keys, longLived.MatchString), isBar)) == 0
		})
	}
}

func (r *run) judge() {
	for _, m := range r.members {
		m.kill()
	}
	writes, lost, err := r.store.check(r.t.Context())
	ok(r.t, err)
	r.logFigures(writes)
	if outages := r.history.outages; r.t.Failed() {
		r.t.Logf("the workers' last errors:\n%s", strings.Join(outages[max(len(outages)-10, 0):], "\n"))
	}

	shown := map[breach]int{}
	for _, v := range slices.Concat(r.violations, r.history.check(), lost) {
		if shown[v.breach]++; shown[v.breach] <= 3 {
			r.t.Errorf("%s:\n%s%s", v.breach, v.detail, r.faultsBefore(v.at))
		}
	}
}

func (r *run) faultsBefore(at moment) string {
	var text strings.Builder
	for _, e := range r.history.faults {
		if e.touches(at-3*ttl, at) {
			fmt.Fprintf(&text, "\n  %.6f to %.6f: %s %s", e.begin.Seconds(), e.over.Seconds(), e.fault, e.victim)
		}
	}
	return text.String()
}

func (r *run) logFigures(writes int) {
	holds := r.history.holds()
	var lost, refused, overlaps int
	for _, h := range holds {
		if h.Lost {
			lost++
		}
		if h.Refused {
			refused++
		}
	}
	for _, named := range byName(holds) {
		overlaps += len(checkOverlap(underPromise(named, nil)))
	}
	r.t.Logf("%d grants, %d faults, %d leases lost, %d overlaps (excused or not), %d writes accepted, %d stale holders refused",
		len(holds), len(r.history.faults), lost, overlaps, writes, refused)

	counts := map[string]int{}
	for _, e := range r.history.faults {
		counts[e.fault]++
	}
	var tally []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		tally = append(tally, fmt.Sprint(name, " ", counts[name]))
	}
	r.t.Log(strings.Join(tally, ", "))
	kept, tested := r.history.survivors(holds)
	r.t.Logf("%d of %d live holders kept their lease through a restart, a failover or a loss of keys", kept, tested)
}
