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

func (r results) markdown() string {
	text := r.targetTable().String()
	for _, c := range r.comparisons {
		text += c.table().String()
	}
	return text + r.leaseTable().String() + r.waiterTable().String() + r.crowdTable().String() + r.busTable().String() + r.setupTable().String()
}

func (r results) targetTable() *table {
	t := &table{heading: "Targets", columns: []string{"Workload", "holdfast's figure", "Target", "Measured", "Verdict"}}
	add := func(workload string, targets []target) {
		for _, each := range targets {
			t.add(workload, each.what, each.wanted, each.measured, string(each.verdict))
		}
	}
	for _, c := range r.comparisons {
		add(c.title, c.targets(c))
	}
	if r.leases != nil {
		add("Up to "+count(r.leases[1].size)+" leases", leaseTargets(r.leases))
	}
	if r.waiters != nil {
		add("Up to "+count(r.waiters[1].size)+" waiters", waiterTargets(r.waiters[0], r.waiters[1]))
	}
	if r.crowds != nil {
		add("Crowds of up to "+count(growth*r.cfg.waiters), crowdTargets(r.crowds))
	}
	if r.moves != nil {
		add("Moving work", r.moves.targets())
	}
	return t
}

func (c comparison) table() *table {
	spread := []metric{rate}
	plain := []metric{medianWait, p99Wait, roundTrips, serverCPU, allocations}
	if c.contended {
		spread = []metric{rate, p99Wait}
		plain = []metric{medianWait, fairness, roundTrips, serverCPU, allocations, realWork, realPause}
	}
	t := &table{
		heading: c.title,
		note:    "Measured round trip of a PING: " + seconds(median(c.pings).Seconds()) + ".",
		columns: []string{"Contender"},
	}
	for _, m := range slices.Concat(spread, plain) {
		t.columns = append(t.columns, m.title)
	}
	for _, e := range c.entries {
		row := []string{e.name}
		for _, m := range spread {
			lowest, highest := m.spread(e)
			row = append(row, fmt.Sprintf("%s (%s to %s)", m.format(m.median(e)), m.format(lowest), m.format(highest)))
		}
		for _, m := range plain {
			row = append(row, m.format(m.median(e)))
		}
		t.add(row...)
		if stranded := e.stranded(); stranded > 0 {
			t.note += fmt.Sprintf(" Waiters that %s never woke, in all rounds: %d.", e.name, stranded)
		}
	}
	return t
}

var backgroundColumns = []string{"Connections", "Server calls a second", "Server CPU"}

func (b background) cells() []string {
	return []string{whole(b.connections), whole(b.callsPerSecond), percent(b.serverBusy)}
}

func (r results) leaseTable() *table {
	t := &table{
		heading: "Held leases",
		note:    fmt.Sprintf("Held for %.3g s.", r.cfg.hold.Seconds()),
		columns: append([]string{"Contender", "Leases", "Lost", "Goroutines, median", "Goroutines, peak", "Bytes a lease"}, backgroundColumns...),
	}
	for _, l := range r.leases {
		t.add(append([]string{
			l.contender, count(l.size), count(l.lost), count(l.usualGoroutines), count(l.peakGoroutines), whole(l.bytesEach),
		}, l.cells()...)...)
	}
	return t
}

func (r results) waiterTable() *table {
	t := &table{
		heading: "Waiters on one name",
		note:    fmt.Sprintf("The last three columns are from %.3g s of idling.", r.cfg.idle.Seconds()),
		columns: append([]string{"Waiters", "Median hand-off", "Mean hand-off"}, backgroundColumns...),
	}
	for _, w := range r.waiters {
		t.add(append([]string{count(w.size), seconds(w.medianHandOff.Seconds()), seconds(w.meanHandOff.Seconds())}, w.cells()...)...)
	}
	return t
}

func (r results) setupTable() *table {
	t := &table{heading: "Machine and versions", columns: []string{"Part", "This run"}}
	t.add("Command", "`"+r.cfg.command+"`")
	t.add("Rounds", fmt.Sprintf("%d of %v", r.cfg.rounds, r.cfg.duration))
	t.add("Machine", fmt.Sprintf("%s, %d CPUs, %s/%s", cpuid.CPU.BrandName, runtime.NumCPU(), runtime.GOOS, runtime.GOARCH))
	t.add("Go", runtime.Version())
	t.add("Server", r.server)
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if slices.Contains(comparedModules, module.Path) {
				t.add(module.Path, module.Version)
			}
		}
	}
	return t
}
