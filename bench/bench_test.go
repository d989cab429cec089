package main

import (
	"context"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func mustParse(t *testing.T, args string) config {
	t.Helper()
	cfg, err := parseFlags(strings.Fields(args), io.Discard)
	check(t, err)
	return cfg
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func docsWith(t *testing.T, page string) string {
	t.Helper()
	docs := t.TempDir()
	check(t, os.WriteFile(filepath.Join(docs, pageFile), []byte(page), 0o600))
	return docs
}

func readDoc(t *testing.T, docs, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(docs, name))
	check(t, err)
	return string(text)
}

func TestEveryWorkloadRunsAndReachesThePage(t *testing.T) {
	t.Parallel()
	cfg := mustParse(t, "-rounds 1 -duration 10ms -pool 8 -leases 20 -hold 20ms -waiters 5 -idle 20ms -write")
	cfg.recovery = 2 * time.Second // the servers are new
	cfg.docs = docsWith(t, "above\n"+beginMarker+"\nstale\n"+endMarker+"\nbelow\n")
	var out strings.Builder
	check(t, run(t, cfg, &out, io.Discard))

	report, page, chart := out.String(), readDoc(t, cfg.docs, pageFile), readDoc(t, cfg.docs, chartFile)
	if !strings.HasPrefix(page, "above\n"+beginMarker) || !strings.HasSuffix(page, report+endMarker+"\nbelow\n") ||
		strings.Contains(page, "stale") {
		t.Errorf("the report did not replace just the marked region:\n%s", page)
	}
	wanted := []string{}
	for _, w := range workloads {
		wanted = append(wanted, w.title)
	}
	for _, c := range contenders {
		wanted = append(wanted, c.name)
	}
	for _, text := range wanted {
		if !strings.Contains(report, text) || !strings.Contains(chart, text) {
			t.Errorf("%q is missing from the report or the chart", text)
		}
	}
	if !strings.Contains(report, "200 leases") || !strings.Contains(report, "50 waiters") ||
		strings.Contains(report, "NaN") || strings.Contains(report, "Inf") {
		t.Errorf("a figure is missing:\n%s", report)
	}
}

type grantsEverybody struct{}

func (grantsEverybody) acquire(ctx context.Context) error { return ctx.Err() }
func (grantsEverybody) release(context.Context) error     { return nil }

func TestABrokenLockFailsItsTrial(t *testing.T) {
	t.Parallel()
	broken := contender{connect: func(endpoint) (client, error) {
		return client{func(string) mutex { return grantsEverybody{} }, func() {}}, nil
	}}
	// The work is long enough to be preempted, so callers meet even on one CPU. The first overlap ends the trial.
	w := workload{callers: 4, contended: true, work: 30 * time.Millisecond}
	if _, err := runTrial(w, broken, deploy(t, oneServer), config{duration: time.Minute}); !errors.Is(err, errOverlap) {
		t.Fatalf("got %v, want %v", err, errOverlap)
	}
}

type neverWakes struct{ grantsEverybody }

func (neverWakes) acquire(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestAStrandedWaiterIsCountedAndDoesNotFailTheTrial(t *testing.T) {
	t.Parallel()
	remaining := []mutex{grantsEverybody{}, neverWakes{}}
	sleepy := contender{strandsWaiters: true, connect: func(endpoint) (client, error) {
		next := remaining[0]
		remaining = remaining[1:]
		return client{func(string) mutex { return next }, func() {}}, nil
	}}
	measured, err := runTrial(workload{callers: 2, contended: true}, sleepy, deploy(t, oneServer), config{duration: time.Millisecond})
	check(t, err)
	if measured.stranded != 1 {
		t.Errorf("got %d stranded waiters, want 1", measured.stranded)
	}
}

func TestTheBaselineIsCountedAsTwoRoundTrips(t *testing.T) {
	t.Parallel()
	d := deploy(t, oneServer)
	measured, err := runTrial(workload{callers: 1}, contender{connect: pooled(setnxMutexes)}, d, config{duration: 10 * time.Millisecond})
	check(t, err)
	if measured.roundTrips != 2 {
		t.Errorf("SET NX and DEL took %v round trips", measured.roundTrips)
	}
}

func TestALeaseThatTheServerDroppedCountsAsLost(t *testing.T) {
	t.Parallel()
	d := deploy(t, oneServer)
	locks, closeAll, err := openHoldfast(d.addrs)
	check(t, err)
	defer closeAll()
	leases := []mutex{&holdfastMutex{locks: locks, name: "kept"}, &holdfastMutex{locks: locks, name: "dropped"}}
	for _, lease := range leases {
		check(t, lease.acquire(t.Context()))
	}
	check(t, d.probes[0].Del(t.Context(), "dropped").Err())
	if lost := releaseAll(t.Context(), leases); lost != 1 {
		t.Errorf("got %d lost, want 1", lost)
	}
}

func TestTargetsAreJudgedByMediansAgainstTheBestPeerInEachFigure(t *testing.T) {
	t.Parallel()
	c := comparison{entries: []*entry{
		{contender{name: holdfastName}, []trial{
			{rate: 1, p99Wait: 1, fairness: 0.98}, {rate: 200, p99Wait: 1, fairness: 0.98}, {rate: 900, p99Wait: 1, fairness: 1},
		}},
		{contender{name: "quick", peer: true}, slices.Repeat([]trial{{rate: 100, p99Wait: 50}}, 3)},
		{contender{name: "steady", peer: true}, slices.Repeat([]trial{{rate: 10, p99Wait: 6.999}}, 3)},
		{contender{name: "baseline"}, slices.Repeat([]trial{{rate: 1000, p99Wait: 0.1}}, 3)},
	}}
	got := contendedTargets(c)
	for i, want := range []target{
		{"Pairs a second, against quick", "", "2.00x", noTarget},
		{"p99 wait, against steady", "at least 7x shorter", "6.99x shorter", missed},
		{"Jain fairness", "at least 0.99", "0.980", missed},
	} {
		if got[i] != want {
			t.Errorf("got %v, want %v", got[i], want)
		}
	}
}

func TestJainRunsFromOneOverNToOne(t *testing.T) {
	t.Parallel()
	if even, greedy := jain([]float64{3, 3, 3, 3}), jain([]float64{0, 9, 0, 0}); even != 1 || math.Abs(greedy-0.25) > 1e-9 {
		t.Errorf("got %v and %v, want 1 and 0.25", even, greedy)
	}
}

func TestBadFlagsAreRefusedByName(t *testing.T) {
	t.Parallel()
	for args, cause := range map[string]string{
		"-workloads single,nope": `"nope" is not one of distinct,`,
		"-contenders nobody":     `"nobody" is not one of holdfast,`,
		"-rounds 0":              "-rounds",
		"-duration 0s":           "-duration",
		"-pool -1":               "-pool",
		"single":                 "-workloads",
	} {
		if _, err := parseFlags(strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want an error with %s", args, err, cause)
		}
	}
}

func TestThePageHasItsMarkersAndOneWithoutIsRefused(t *testing.T) {
	t.Parallel()
	cfg := mustParse(t, "-write")
	_, _, err := readPage(cfg.docs)
	check(t, err)
	cfg.docs = docsWith(t, endMarker+beginMarker)
	if err := run(t, cfg, io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), endMarker) {
		t.Errorf("got %v, want an error that names the markers", err)
	}
}
