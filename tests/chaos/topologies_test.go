//go:build unix

package chaos

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

// A deployment is a running topology, with the faults that can befall its servers.
type deployment struct {
	clientConfig
	servers []*testenv.Server
	faults  []fault
	// via is a worker's way to an address.
	via func(worker int, addr string) string
}

var topologies = []struct {
	name   string
	deploy func(*testing.T) deployment
}{
	{"cluster with replicas", deployReplicatedCluster},
	{"cluster", deployCluster},
	{"sentinel with replicas", deployReplicatedSentinel},
	{"sentinel", deploySentinel},
	{"quorum", deployQuorum},
	{"cache", deployCache},
	{"server", deployServer},
	{"persistent server", deployTornServer},
	{"persistent server without recovery", deployPersistentServer},
	{"partitioned sentinel", deployPartitionedSentinel},
	{"partitioned cluster", deployPartitionedCluster},
}

// withRecovery takes away every excuse for an overlap.
func (d deployment) withRecovery() deployment {
	d.Recovery = true
	for i := range d.faults {
		d.faults[i].beginsWindow = d.faults[i].damage == losesLocks
		d.faults[i].damage = min(d.faults[i].damage, losesReleases)
	}
	return d
}

var persistent = []string{"--appendonly", "yes", "--appendfsync", "always"}

func newDeployment(t *testing.T, config clientConfig, servers []*testenv.Server, faults ...fault) deployment {
	flush := fault{name: "flush scripts", inject: func(dice) {
		for _, server := range servers {
			rdb := server.Client()
			ok(t, rdb.ScriptFlush(t.Context()).Err())
			rdb.Close()
		}
	}}
	return deployment{config, servers, append(faults, flush), func(_ int, addr string) string { return addr }}
}

// freezeOne stops a server for up to limit.
func freezeOne(servers []*testenv.Server, limit time.Duration) fault {
	return fault{name: "freeze server", inject: func(d dice) {
		server := pick(d, servers...)
		server.Freeze()
		time.Sleep(d.upTo(limit))
		server.Thaw()
	}}
}

func deploySingle(t *testing.T, server *testenv.Server, restarts ...fault) deployment {
	servers := []*testenv.Server{server}
	return newDeployment(t, clientConfig{Addrs: []string{server.Addr()}}, servers, append(restarts, freezeOne(servers, 2*ttl))...)
}

func deployServer(t *testing.T) deployment {
	server := testenv.NewServer(t)
	rdb := server.Client()
	only := func(dice) *testenv.Server { return server }
	return deploySingle(t, server, flushData(t, only), swapDatabases(t, server), swapAndBack(t, server),
		fault{name: "restart empty", damage: losesLocks, inject: func(dice) { server.Restart() }},
		fault{name: "restart empty twice", damage: losesLocks, inject: func(d dice) {
			server.Restart()
			time.Sleep(d.upTo(ttl))
			server.Restart()
		}},
		fault{
			name: "restart from an old snapshot", damage: losesLocks,
			prepare: func(d dice) {
				ok(t, rdb.Save(t.Context()).Err())
				time.Sleep(d.upTo(ttl))
			},
			inject: func(dice) { server.RestartWith(func() {}) },
		})
}

func deployCache(t *testing.T) deployment {
	server := testenv.NewServer(t, evicting...)
	var faults []fault
	for _, policy := range evictionPolicies {
		faults = append(faults, evict(t, policy, func(dice) *testenv.Server { return server }))
	}
	return deploySingle(t, server, faults...)
}

func restartWithData(server *testenv.Server) fault {
	return fault{name: "restart with data", inject: func(dice) { server.Restart() }}
}

func deployPersistentServer(t *testing.T) deployment {
	server := testenv.NewServer(t, persistent...)
	return deploySingle(t, server, restartWithData(server))
}

// deployTornServer also loses the end of its append-only file, as in a power cut.
func deployTornServer(t *testing.T) deployment {
	// Its file is kept short, so that it loads well within a TTL.
	server := testenv.NewServer(t, "--appendonly", "yes", "--appendfsync", "no", "--aof-use-rdb-preamble", "no", "--auto-aof-rewrite-min-size", "2mb")
	var before int64
	size := func() int64 {
		info, err := os.Stat(server.AppendOnlyFile())
		if err != nil {
			return 0 // it is being rewritten
		}
		return info.Size()
	}
	return deploySingle(t, server, restartWithData(server), fault{
		name: "restart with a cut-off file", damage: losesLocks,
		prepare: func(d dice) {
			before = size()
			time.Sleep(d.upTo(ttl))
		},
		inject: func(dice) {
			server.RestartWith(func() { ok(t, os.Truncate(server.AppendOnlyFile(), min(before, size()))) })
		},
	})
}

// failoverer is a Sentinel or a Cluster.
type failoverer interface {
	Failover(old *testenv.Server) *testenv.Server
	Settle()
}

// failovers replace a primary that is dead, frozen and alive, in that order.
func failovers(group failoverer, primary func(dice) *testenv.Server, loses damage) []fault {
	failover := func(name string, fail, mend func(*testenv.Server)) fault {
		return fault{name: name, damage: loses, inject: func(d dice) {
			old := primary(d)
			fail(old)
			group.Failover(old)
			time.Sleep(d.upTo(ttl / 2))
			mend(old)
			group.Settle()
		}}
	}
	nothing := func(*testenv.Server) {}
	return []fault{
		failover("fail over dead primary", (*testenv.Server).Kill, (*testenv.Server).Restart),
		failover("fail over frozen primary", (*testenv.Server).Freeze, (*testenv.Server).Thaw),
		failover("fail over live primary", nothing, nothing),
	}
}

// loseLaggingPrimary kills a primary some time after its replica has stopped hearing from it.
func loseLaggingPrimary(group failoverer, choose func(dice) (primary, replica *testenv.Server)) fault {
	var old *testenv.Server
	var mend func()
	return fault{
		name: "fail over to a lagging replica", damage: losesLocks,
		prepare: func(d dice) {
			var replica *testenv.Server
			old, replica = choose(d)
			mend = replica.CutReplication()
			time.Sleep(d.upTo(ttl))
		},
		inject: func(dice) {
			old.Kill()
			mend()
			group.Failover(old)
			time.Sleep(ttl) // a slot must not move away from a node that is recovering
			old.Restart()
			group.Settle()
		},
	}
}

func deploySentinel(t *testing.T) deployment {
	s := testenv.NewSentinel(t, 1)
	failover := loseLaggingPrimary(s, func(dice) (primary, replica *testenv.Server) {
		primary = s.Primary()
		return primary, s.Servers[1-slices.Index(s.Servers, primary)]
	})
	return newDeployment(t, clientConfig{Kind: sentinelClient, Addrs: s.Addrs()}, s.Servers, failover,
		flushData(t, func(dice) *testenv.Server { return s.Primary() }))
}

func deployReplicatedSentinel(t *testing.T) deployment {
	s := testenv.NewSentinel(t, 1)
	faults := failovers(s, func(dice) *testenv.Server { return s.Primary() }, losesReleases)
	return newDeployment(t, clientConfig{Kind: sentinelClient, Addrs: s.Addrs(), Replicas: 1}, s.Servers,
		append(faults, freezeOne(s.Servers, ttl))...)
}

// reshard moves the slot of a contended lock, with a pause while only some of its keys have moved.
func reshard(c *testenv.Cluster) fault {
	return fault{name: "reshard", damage: losesBars, inject: func(d dice) {
		migration := c.BeginMigration(pick(d, contended...))
		share := d.IntN(101)
		keys := migration.Keys()
		migration.Move(keys[:(len(keys)*share+50)/100]...)
		outage(d)
		migration.Finish()
	}}
}

func deployCluster(t *testing.T) deployment {
	// A failover that is not in the schedule would take the nodes of a resharding by surprise.
	c := testenv.NewReplicatedCluster(t, append([]string{"--cluster-replica-no-failover", "yes"}, evicting...)...)
	busy := func(d dice) *testenv.Server { return c.NodeFor(pick(d, contended...)) }
	failover := loseLaggingPrimary(c, func(d dice) (primary, replica *testenv.Server) {
		primary = busy(d)
		return primary, c.Partner(primary)
	})
	return newDeployment(t, clientConfig{Kind: clusterClient, Addrs: c.Addrs()}, c.Nodes, failover, reshard(c), freezeOne(c.Nodes, 2*ttl),
		apartFromResharding(flushData(t, busy)), apartFromResharding(evict(t, "volatile-ttl", busy)))
}

// apartFromResharding keeps a loss clear of two limits: a lock whose slot has just moved is not yet listed on its new
// node, and a slot that leaves a node in a window leaves the window behind.
func apartFromResharding(loss fault) fault {
	inject := loss.inject
	loss.prepare = func(dice) { time.Sleep(ttl) }
	loss.inject = func(d dice) {
		inject(d)
		time.Sleep(ttl)
	}
	return loss
}

func deployReplicatedCluster(t *testing.T) deployment {
	c := testenv.NewReplicatedCluster(t)
	faults := failovers(c, func(d dice) *testenv.Server { return c.NodeFor(pick(d, contended...)) }, losesReleases)
	return newDeployment(t, clientConfig{Kind: clusterClient, Addrs: c.Addrs(), Replicas: 1}, c.Nodes,
		append(faults, reshard(c), freezeOne(c.Nodes, ttl))...)
}

func deployQuorum(t *testing.T) deployment {
	durable, volatile := testenv.NewServer(t, persistent...), []*testenv.Server{testenv.NewServer(t, evicting...), testenv.NewServer(t)}
	servers := append([]*testenv.Server{durable}, volatile...)
	config := clientConfig{Kind: quorumClient, Addrs: []string{durable.Addr(), volatile[0].Addr(), volatile[1].Addr()}}
	return newDeployment(t, config, servers,
		freezeOne(servers, 2*ttl),
		restartWithData(durable),
		flushData(t, func(d dice) *testenv.Server { return pick(d, servers...) }),
		evict(t, "volatile-lru", func(dice) *testenv.Server { return volatile[0] }),
		fault{name: "restart empty", damage: losesLocks, inject: func(d dice) { pick(d, volatile...).Restart() }},
		fault{name: "restart empty after a TTL", inject: func(d dice) {
			server := pick(d, volatile...)
			server.Kill()
			time.Sleep(ttl)
			server.Restart()
		}},
		fault{name: "restart a majority empty", damage: losesLocks, inject: func(dice) {
			volatile[0].Restart()
			volatile[1].Restart()
		}})
}
