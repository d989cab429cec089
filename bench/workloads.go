package main

import (
	"slices"
	"time"
)

// A workload is a number of callers that each acquire, work, release and pause, over and over. Unless it says
// otherwise they share one client, and use a new name for each pair.
type workload struct {
	name, title string
	topology    topology
	lineup      []contender
	callers     int
	clientEach  bool
	// contended has all callers want one name.
	contended bool
	keepsName bool
	// isFeature marks a workload of something other than the plain lock.
	isFeature   bool
	work, pause time.Duration
	// stretch lengthens the trials of a workload that has few pairs a second.
	stretch int
	// overPeers and overNoRecovery are the targets for holdfast's rate, as a multiple of the best peer's and of its
	// own under WithRecovery(0). Zero sets none.
	overPeers, overNoRecovery float64
}

var workloads = slices.Concat(plainWorkloads, featureWorkloads())

var plainWorkloads = []workload{
	{name: "fresh", title: "256 goroutines", lineup: everybody, callers: 256, overPeers: 2, overNoRecovery: 0.9},
	{name: "fresh-16", title: "16 goroutines", lineup: everybody, callers: 16},
	{name: "fresh-4", title: "4 goroutines", lineup: everybody, callers: 4},
	{name: "fresh-distant", title: "256 goroutines, 1 ms away", topology: delayedServer, lineup: everybody, callers: 256},
	{name: "fresh-cluster", title: "256 goroutines, Cluster", topology: cluster, lineup: everybody, callers: 256, overPeers: 1.3, overNoRecovery: 0.9},
	{name: "fresh-evicting", title: "256 goroutines, a server that can evict", topology: evictingServer, lineup: bothRecoveries, callers: 256, overNoRecovery: 0.75},
	{
		name: "contended", title: "64 clients, one name", lineup: everybody, callers: 64, clientEach: true, overPeers: 3.3,
		contended: true, work: 100 * time.Microsecond, pause: time.Millisecond, stretch: 2,
	},
	{name: "lone-clients", title: "32 clients with one caller each", lineup: everybody, callers: 32, clientEach: true, overPeers: 0.8},
	{name: "single", title: "One caller", lineup: everybody, callers: 1, overPeers: 0.7, overNoRecovery: 0.9},
	{name: "distant", title: "One caller, 1 ms away", topology: delayedServer, lineup: everybody, callers: 1, overPeers: 0.9},
	{name: "single-evicting", title: "One caller, a server that can evict", topology: evictingServer, lineup: bothRecoveries, callers: 1, overNoRecovery: 0.75},
	{
		name: "slow-link", title: "20 clients on a link of 64 KB/s", topology: narrowLink, lineup: []contender{plainHoldfast, plainRedsync},
		callers: manyClients, clientEach: true, overPeers: 0.45, stretch: 4,
	},
}

func (w workload) callersPerClient() int {
	if w.clientEach {
		return 1
	}
	return w.callers
}

func (w workload) doWork() {
	if w.work > 0 {
		spin(w.work)
	}
}

// spin takes d. time.Sleep cannot stand in for it, since an idle Go process rounds a sleep up to a millisecond.
func spin(d time.Duration) {
	start := time.Now()
	for time.Since(start) < d {
		continue
	}
}
