package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/klauspost/cpuid/v2"
)

var comparedModules = []string{
	"github.com/bsm/redislock", "github.com/go-redsync/redsync/v4", "github.com/redis/go-redis/v9", "github.com/redis/rueidis",
}

type table struct {
	heading, note string
	columns       []string
	rows          [][]string
}

func (t *table) add(cells ...string) { t.rows = append(t.rows, cells) }

// String pads the cells, so that the Markdown is readable in a terminal too.
func (t *table) String() string {
	if len(t.rows) == 0 {
		return ""
	}
	var text strings.Builder
	fmt.Fprintf(&text, "### %s\n\n", t.heading)
	if t.note != "" {
		fmt.Fprintf(&text, "%s\n\n", t.note)
	}
	aligned := tabwriter.NewWriter(&text, 0, 0, 1, ' ', 0)
	rule := slices.Repeat([]string{"---"}, len(t.columns))
	for _, row := range append([][]string{t.columns, rule}, t.rows...) {
		fmt.Fprintf(aligned, "| %s\t|\n", strings.Join(row, "\t| "))
	}
	aligned.Flush()
	return text.String() + "\n"
}

type results struct {
	setup                      string
	comparisons                []comparison
	overloads, sizes, verdicts table
}

func newResults(cfg config, server string) *results {
	return &results{
		setup:       describeSetup(cfg, server),
		comparisons: plan(cfg),
		overloads: table{heading: "Overload", columns: []string{
			"Limit and burst", "Clients", "Contender", "Capacity, pairs/s", "Grants/s in the burst", "Granted after it", "Leases lost",
		}},
		sizes:    table{heading: "At the supported sizes", columns: []string{"What happens", "holdfast"}},
		verdicts: table{heading: "Targets", columns: []string{"Workload", "holdfast's figure", "Target", "Measured", "Verdict"}},
	}
}

func (r *results) note(workload string, targets ...target) {
	for _, t := range targets {
		r.verdicts.add(workload, t.what, t.wanted, t.measured, string(t.verdict))
	}
}

// judge notes the targets if the contender is holdfast. The others have none.
func (r *results) judge(c contender, workload string, targets ...target) {
	if c.name == holdfastName {
		r.note(workload, targets...)
	}
}

// forUsers is what goes on the page: today's figures beside the peers.
func (r *results) forUsers() string {
	return r.setup + r.rateTable().String() + r.costTable().String() + r.featureTable().String() + r.overloads.String() + r.sizes.String()
}

// forDevelopers is the rest: every figure of every workload, and the targets.
func (r *results) forDevelopers() string {
	var text string
	for _, c := range r.comparisons {
		text += c.table().String()
	}
	return text + r.verdicts.String()
}

func (r *results) rateTable() *table {
	t := &table{
		heading: "Pairs a second",
		columns: []string{"Workload", "holdfast", "Through `Do`", "`WithRecovery(0)`", "Best peer", "Its rate", "Ratio", "p99 wait", "The peers' shortest"},
	}
	for _, c := range r.comparisons {
		ours, peer := c.find(holdfastName), c.bestPeer(rate)
		if ours == nil || c.isFeature {
			continue
		}
		peerName, ratio := "-", "-"
		if peer != nil {
			peerName, ratio = peer.name, times(rate.advantage(ours, peer))
		}
		t.add(c.title, rate.cell(ours), rate.cell(c.find(doName)), rate.cell(c.find(noRecoveryName)), peerName, rate.cell(peer), ratio,
			p99Wait.cell(ours), p99Wait.cell(c.bestPeer(p99Wait)))
	}
	return t
}

func (r *results) featureTable() *table {
	t := &table{heading: "Other calls a second", columns: []string{"Workload", "holdfast", "Beside", "Its rate", "Ratio"}}
	for _, c := range r.comparisons {
		if ours, rival := c.find(holdfastName), c.bestPeer(rate); c.isFeature && ours != nil && rival != nil {
			t.add(c.title, rate.cell(ours), rival.name, rate.cell(rival), times(rate.advantage(ours, rival)))
		}
	}
	return t
}

func (r *results) costTable() *table {
	t := &table{heading: "What a pair costs", note: "For one caller. In brackets: for 256 goroutines.", columns: []string{"Contender"}}
	costs := []metric{roundTrips, commands, wireBytes, allocations, serverCPU}
	for _, m := range costs {
		t.columns = append(t.columns, m.title)
	}
	alone, together := r.comparison("single"), r.comparison("fresh")
	for _, e := range alone.entries {
		row := []string{e.name}
		for _, m := range costs {
			row = append(row, fmt.Sprintf("%s (%s)", m.cell(e), m.cell(together.find(e.name))))
		}
		t.add(row...)
	}
	return t
}

// comparison has no entries if that workload did not run.
func (r *results) comparison(name string) comparison {
	for _, c := range r.comparisons {
		if c.name == name {
			return c
		}
	}
	return comparison{}
}

func (c comparison) table() *table {
	figures := []metric{medianWait, p99Wait, roundTrips, commands, wireBytes, allocations, serverCPU}
	if c.contended {
		figures = append(figures, fairness, realWork, realPause)
	}
	t := &table{
		heading: c.title,
		note:    "Measured round trip of a PING: " + seconds(median(c.pings).Seconds()) + ". Costs are for a pair.",
		columns: []string{"Contender", rate.title},
	}
	for _, m := range figures {
		t.columns = append(t.columns, m.title)
	}
	for _, e := range c.entries {
		lowest, highest := rate.spread(e)
		row := []string{e.name, fmt.Sprintf("%s (%s to %s)", rate.cell(e), rate.format(lowest), rate.format(highest))}
		for _, m := range figures {
			row = append(row, m.cell(e))
		}
		t.add(row...)
		if stranded := e.stranded(); stranded > 0 {
			t.note += fmt.Sprintf(" Waiters that %s never woke, in all rounds: %d.", e.name, stranded)
		}
	}
	return t
}

func describeSetup(cfg config, server string) string {
	versions := []string{runtime.Version(), server}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if slices.Contains(comparedModules, module.Path) {
				versions = append(versions, strings.TrimPrefix(module.Path, "github.com/")+" "+module.Version)
			}
		}
	}
	return fmt.Sprintf("From `%s`: %d rounds of %v on %s, %d CPUs, %s/%s.\nVersions: %s.\n\n", cfg.command, cfg.rounds, cfg.duration,
		cpuid.CPU.BrandName, runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, strings.Join(versions, ", "))
}
