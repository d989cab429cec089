package main

import "time"

// A workload is a number of callers that each acquire, work, release and pause, over and over.
type workload struct {
	name, title string
	topology    topology
	callers     int
	// contended gives each caller a client of its own, and all of them one name.
	// Otherwise they share one client, and each has a name of its own.
	contended   bool
	work, pause time.Duration
	targets     func(comparison) []target
}

var workloads = []workload{
	{name: "distinct", title: "256 goroutines, different names", callers: 256, targets: distinctTargets},
	{name: "cluster", title: "256 goroutines, Cluster", topology: cluster, callers: 256, targets: clusterTargets},
	{
		name: "contended", title: "64 clients, one name", callers: 64, targets: contendedTargets,
		contended: true, work: 100 * time.Microsecond, pause: time.Millisecond,
	},
	hotCluster,
	{name: "single", title: "One caller, loopback", callers: 1, targets: singleTargets},
	{name: "distant", title: "One caller, 1 ms away", topology: delayedServer, callers: 1, targets: distantTargets},
}

var hotCluster = workload{
	name: "contended-cluster", title: "64 clients, one name, Cluster", topology: cluster, callers: 64, targets: hotClusterTargets,
	contended: true, work: 100 * time.Microsecond, pause: time.Millisecond,
}

func (w workload) callersPerClient() int {
	if w.contended {
		return 1
	}
	return w.callers
}

// spin takes d. time.Sleep cannot stand in for it, since an idle Go process rounds a sleep up to a millisecond.
func spin(d time.Duration) {
	start := time.Now()
	for time.Since(start) < d {
		continue
	}
}
