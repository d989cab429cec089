//go:build unix

package chaos

import (
	"testing"
	"time"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

// A deployment is a running topology, with the faults that can befall its servers.
type deployment struct {
	clientConfig
	servers []*testenv.Server
	faults  []fault
}

var topologies = []struct {
	name   string
	deploy func(*testing.T) deployment
}{
	{"cluster with replicas", deployReplicatedCluster},
	{"sentinel with replicas", deployReplicatedSentinel},
	{"quorum", deployQuorum},
	{"cluster", deployCluster},
	{"sentinel", deploySentinel},
	{"persistent server", deployPersistentServer},
	{"server", deployServer},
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
	return deployment{config, servers, append(faults, flush)}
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

func deploySingle(t *testing.T, restart fault, args ...string) deployment {
	servers := []*testenv.Server{testenv.NewServer(t, args...)}
	restart.inject = func(dice) { servers[0].Restart() }
	return newDeployment(t, clientConfig{Addrs: []string{servers[0].Addr()}}, servers, restart, freezeOne(servers, 2*ttl))
}

func deployServer(t *testing.T) deployment {
	return deploySingle(t, fault{name: "restart empty", damage: losesLocks})
}

func deployPersistentServer(t *testing.T) deployment {
	return deploySingle(t, fault{name: "restart with data"}, persistent...)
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

// deploySentinel never has two live primaries: without WithReplicas both would grant, and their
// fences could coincide.
func deploySentinel(t *testing.T) deployment {
	s := testenv.NewSentinel(t, 1)
	dead := failovers(s, func(dice) *testenv.Server { return s.Primary() }, losesLocks)[0]
	return newDeployment(t, clientConfig{Kind: sentinelClient, Addrs: s.Addrs()}, s.Servers, dead)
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
	c := testenv.NewCluster(t)
	return newDeployment(t, clientConfig{Kind: clusterClient, Addrs: c.Addrs()}, c.Nodes,
		reshard(c), reshard(c), freezeOne(c.Nodes, 2*ttl))
}

func deployReplicatedCluster(t *testing.T) deployment {
	c := testenv.NewReplicatedCluster(t)
	faults := failovers(c, func(d dice) *testenv.Server { return c.NodeFor(pick(d, contended...)) }, losesReleases)
	return newDeployment(t, clientConfig{Kind: clusterClient, Addrs: c.Addrs(), Replicas: 1}, c.Nodes,
		append(faults, reshard(c), freezeOne(c.Nodes, ttl))...)
}

func deployQuorum(t *testing.T) deployment {
	durable, volatile := testenv.NewServer(t, persistent...), []*testenv.Server{testenv.NewServer(t), testenv.NewServer(t)}
	servers := append([]*testenv.Server{durable}, volatile...)
	config := clientConfig{Kind: quorumClient, Addrs: []string{durable.Addr(), volatile[0].Addr(), volatile[1].Addr()}}
	return newDeployment(t, config, servers,
		freezeOne(servers, 2*ttl),
		fault{name: "restart with data", inject: func(dice) { durable.Restart() }},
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
