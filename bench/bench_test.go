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
	cfg := mustParse(t, "-rounds 1 -duration 10ms -pool 8 -size 0.002 -time 0.01 -write")
	cfg.docs = docsWith(t, "above\n"+beginMarker+"\nstale\n"+endMarker+"\nbelow\n")
	var out strings.Builder
	check(t, run(t, cfg, &out, io.Discard))

	report, page, chart := out.String(), readDoc(t, cfg.docs, pageFile), readDoc(t, cfg.docs, chartFile)
	if !strings.HasPrefix(page, "above\n"+beginMarker) || !strings.HasSuffix(page, endMarker+"\nbelow\n") || strings.Contains(page, "stale") {
		t.Errorf("the report did not replace just the marked region:\n%s", page)
	}
	if !strings.Contains(report, "### Targets") || strings.Contains(page, "### Targets") {
		t.Errorf("the targets belong in the output, and not on the page:\n%s", page)
	}
	wanted := []string{}
	for _, w := range plainWorkloads {
		wanted = append(wanted, w.title)
	}
	for _, c := range everybody {
		wanted = append(wanted, c.name)
	}
	for _, text := range wanted {
		if !strings.Contains(report, text) || !strings.Contains(chart, text) {
			t.Errorf("%q is missing from the report or the chart", text)
		}
	}
	wanted = []string{
		"Link:", "CPU:", "shards", "busy callers", "wait for a pool", "20 readers", "200 leases on", "restart", "`Shutdown`", "`DoAny` of",
		"round trips", "waiters have returned", "on a quorum, idle", "flock's", "`Resume`", "`List`", "200 read leases",
	}
	for _, w := range featureWorkloads() {
		wanted = append(wanted, w.title)
	}
	for _, text := range wanted {
		if !strings.Contains(page, text) {
			t.Errorf("%q is missing from the page:\n%s", text, page)
		}
	}
	if strings.Contains(page, "NaN") || strings.Contains(page, "Inf") {
		t.Errorf("a figure is no number:\n%s", page)
	}
}

type grantsEverybody struct{}

func (grantsEverybody) acquire(ctx context.Context) error { return ctx.Err() }
func (grantsEverybody) release(context.Context) error     { return nil }

func TestABrokenLockFailsItsTrial(t *testing.T) {
	t.Parallel()
	broken := contender{connect: func(endpoint) (client, error) {
		return client{mutex: func(string) mutex { return grantsEverybody{} }, close: func() {}}, nil
	}}
	// The work is long enough to be preempted, so callers meet even on one CPU. The first overlap ends the trial.
	w := workload{callers: 4, clientEach: true, contended: true, work: 30 * time.Millisecond}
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
		return client{mutex: func(string) mutex { return next }, close: func() {}}, nil
	}}
	measured, err := runTrial(workload{callers: 2, clientEach: true, contended: true}, sleepy, deploy(t, oneServer), config{duration: time.Millisecond})
	check(t, err)
	if measured.stranded != 1 {
		t.Errorf("got %d stranded waiters, want 1", measured.stranded)
	}
}

func TestALeaseThatTheServerDroppedCountsAsLost(t *testing.T) {
	t.Parallel()
	s := &stage{T: t, ctx: t.Context()}
	d := deploy(t, oneServer)
	names := []string{"kept", "dropped"}
	leases := s.takeAll(s.connect(plainHoldfast, endpoint{addrs: d.addrs}), names)
	check(t, d.probes[0].Del(t.Context(), "dropped").Err())
	if lost := s.countLost(d, names, leases); lost != 1 {
		t.Errorf("got %d lost, want 1", lost)
	}
}

func TestAGrantAfterItsDeadlineDoesNotCount(t *testing.T) {
	t.Parallel()
	calls := arrivals{ctx: t.Context(), clients: []client{{mutex: func(string) mutex { return ignoresDeadlines{} }}}}
	var counted tally
	calls.call(1, time.Now().Add(-time.Second), &counted)
	calls.call(2, time.Now().Add(time.Hour), &counted)
	if granted := counted.granted.Load(); granted != 1 {
		t.Errorf("got %d grants, want 1", granted)
	}
}

type ignoresDeadlines struct{ grantsEverybody }

func (ignoresDeadlines) acquire(context.Context) error { return nil }

func TestTargetsAreJudgedByMediansAgainstTheBestPeerInEachFigure(t *testing.T) {
	t.Parallel()
	c := comparison{workload: workload{contended: true, overPeers: 2.2}, entries: []*entry{
		{contender{name: holdfastName}, []trial{
			{rate: 1, p99Wait: 1, fairness: 0.98}, {rate: 200, p99Wait: 1, fairness: 0.98}, {rate: 900, p99Wait: 1, fairness: 1},
		}},
		{contender{name: "quick", peer: true}, slices.Repeat([]trial{{rate: 100, p99Wait: 50}}, 3)},
		{contender{name: "steady", peer: true}, slices.Repeat([]trial{{rate: 10, p99Wait: 6.999}}, 3)},
		{contender{name: "baseline"}, slices.Repeat([]trial{{rate: 1000, p99Wait: 0.1}}, 3)},
	}}
	got := c.targets()
	for i, want := range []target{
		{"Pairs a second, against quick", "at least 2.2x", "2.00x", missed},
		{"p99 wait, against steady", "", "6.99x shorter", noTarget},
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
		"-workloads single,nope": `"nope" is not one of fresh,`,
		"-contenders nobody":     `"nobody" is not one of holdfast,`,
		"-rounds 0":              "-rounds",
		"-duration 0s":           "-duration",
		"-size 0":                "-size",
		"-time NaN":              "-time",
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
