package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

// A busRow is what a hand-off puts on the cluster bus with some number of shards.
type busRow struct {
	shards int
	*entry
}

// bytesWritten is all that a process has written. What a cluster node has not written to clients went to other
// nodes. Only Linux tells, and elsewhere it is zero.
func bytesWritten(pid int) (bytes float64) {
	stats, _ := os.ReadFile(fmt.Sprintf("/proc/%d/io", pid))
	_, count, _ := strings.Cut(string(stats), "wchar:")
	_, _ = fmt.Sscan(count, &bytes)
	return bytes
}

func measureBus(t testenv.T, cfg config, progress io.Writer) (rows []busRow, _ error) {
	for _, shards := range []int{3, 9} {
		fmt.Fprintln(progress, "the bus of", shards, "shards")
		d := deployOn(t, cluster, testenv.NewClusterOf(t, shards).Nodes...)
		for _, entrant := range contenders {
			if entrant.name != holdfastName && entrant.name != releaseName {
				continue
			}
			row := busRow{shards, &entry{contender: entrant}}
			for range min(cfg.rounds, 5) {
				measured, err := runTrial(hotCluster, entrant, d, cfg)
				if err != nil {
					return nil, fmt.Errorf("%s on %d shards: %w", entrant.name, shards, err)
				}
				row.trials = append(row.trials, measured)
			}
			rows = append(rows, row)
		}
		for _, server := range d.servers {
			server.Kill() // or its gossip would disturb what follows
		}
	}
	return rows, nil
}

func (r results) busTable() *table {
	t := &table{
		heading: "Hand-offs on the cluster bus",
		note:    "64 clients on one name. The bytes include the nodes' own gossip.",
		columns: []string{"Contender", "Shards", busBytes.title},
	}
	for _, row := range r.bus {
		t.add(row.name, count(row.shards), busBytes.format(busBytes.median(row.entry)))
	}
	return t
}
