//go:build unix

package chaos

import (
	"strings"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

// These topologies replace a primary while it lives, with no WithReplicas. The first worker is always on its side.

// strandFirstWorker gives each worker its way to a server or a Sentinel.
func strandFirstWorker(network *testenv.Network) func(worker int, addr string) string {
	return func(worker int, addr string) string {
		if worker == 0 {
			return network.FromMinority(addr)
		}
		return addr
	}
}

// partitions cut a primary off until its successor has been granting for a while. overrun is what that adds to its window.
func partitions(network *testenv.Network, group failoverer, primary func(dice) *testenv.Server, replace func(*testenv.Server), overrun time.Duration) []fault {
	partition := func(name string, before, after func(*testenv.Server)) fault {
		return fault{name: name, damage: losesLocks, inject: func(d dice) {
			old := primary(d)
			network.CutOff(old)
			before(old)
			replace(old)
			time.Sleep(overrun + ttl)
			after(old)
			time.Sleep(2*ttl + d.upTo(2*ttl))
			network.Heal()
			group.Settle()
		}}
	}
	nothing := func(*testenv.Server) {}
	return []fault{
		partition("replace a primary that is cut off", nothing, nothing),
		partition("wake a replaced primary that is cut off", (*testenv.Server).Freeze, (*testenv.Server).Thaw),
	}
}

// cutOffBriefly replaces nothing. It may strike a replica.
func cutOffBriefly(network *testenv.Network, servers []*testenv.Server) fault {
	return fault{name: "cut off server", inject: func(d dice) {
		network.CutOff(pick(d, servers...))
		outage(d)
		network.Heal()
	}}
}

func deployPartitionedSentinel(t *testing.T) deployment {
	network := testenv.NewNetwork(t)
	s := network.NewSentinel(1)
	primary := func(dice) *testenv.Server { return s.Primary() }
	faults := partitions(network, s, primary, func(old *testenv.Server) { s.Failover(old) }, 7*time.Second)
	faults = append(append(faults, failovers(s, primary, losesLocks)...), cutOffBriefly(network, s.Servers))
	d := newDeployment(t, clientConfig{Kind: sentinelClient, Addrs: s.Addrs()}, s.Servers, faults...)
	d.via = strandFirstWorker(network)
	return d
}

func deployPartitionedCluster(t *testing.T) deployment {
	network := testenv.NewNetwork(t)
	// With the usual timeout, a primary that is cut off goes on for long enough to meet its successor.
	c := network.NewReplicatedCluster("--cluster-node-timeout", "15000")
	primary := func(d dice) *testenv.Server { return c.NodeFor(pick(d, contended...)) }
	takeOver := func(old *testenv.Server) {
		rdb := c.Partner(old).Client()
		defer rdb.Close()
		ok(t, rdb.Do(t.Context(), "cluster", "failover", "takeover").Err())
		testenv.Eventually(t, "the replica to take over", func() bool {
			return strings.Contains(rdb.Info(t.Context(), "replication").Val(), "role:master")
		})
	}
	faults := partitions(network, c, primary, takeOver, 3*time.Second)
	faults = append(append(faults, failovers(c, primary, losesLocks)...), cutOffBriefly(network, c.Nodes))
	config := clientConfig{Kind: clusterClient}
	for _, node := range c.Nodes {
		config.Addrs = append(config.Addrs, node.AnnouncedAddr())
	}
	d := newDeployment(t, config, c.Nodes, faults...)
	d.via = strandFirstWorker(network)
	return d
}
