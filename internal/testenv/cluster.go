package testenv

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const slots = 16384

// Cluster is a Redis Cluster. It goes on serving the other slots while a shard is down.
type Cluster struct {
	// Nodes are the first primaries, then their replicas, if any, in the same order.
	Nodes []*Server

	t      T
	shards int
}

// NewCluster starts three primaries with args. It takes two seconds, for which a new node refuses writes.
func NewCluster(t T, args ...string) *Cluster {
	t.Helper()
	return NewClusterOf(t, 3, args...)
}

// NewClusterOf is NewCluster with another number of primaries.
func NewClusterOf(t T, shards int, args ...string) *Cluster {
	t.Helper()
	return newCluster(t, shards, shards, args, NewServer)
}

// NewReplicatedCluster starts three primaries with a replica each. A replica takes over by itself
// some seconds after its primary is killed or frozen.
func NewReplicatedCluster(t T, args ...string) *Cluster {
	t.Helper()
	return newCluster(t, 3, 6, append([]string{"--cluster-node-timeout", "3000"}, args...), NewServer)
}

func newCluster(t T, shards, nodes int, args []string, start func(T, ...string) *Server) *Cluster {
	t.Helper()
	c := &Cluster{t: t, shards: shards}
	for i := range nodes {
		node := start(t, append([]string{
			"--cluster-enabled", "yes", "--cluster-require-full-coverage", "no", "--cluster-allow-replica-migration", "no",
		}, args...)...)
		node.mustDo("cluster", "set-config-epoch", i+1)
		if i < shards {
			addSlots := []any{"cluster", "addslots"}
			for slot := i * slots / shards; slot < (i+1)*slots/shards; slot++ {
				addSlots = append(addSlots, slot)
			}
			node.mustDo(addSlots...)
		}
		for _, peer := range c.Nodes {
			node.mustDo("cluster", "meet", loopback, peer.announced)
		}
		c.Nodes = append(c.Nodes, node)
	}
	for i, replica := range c.Nodes[shards:] {
		Eventually(t, "the replica to meet its primary", func() bool {
			return replica.says("OK", "cluster", "replicate", c.Nodes[i].nodeID())
		})
	}
	c.Settle()
	for _, primary := range c.Nodes[:shards] {
		primary.Age(usualPrefixes...)
	}
	return c
}

// Addrs are the addresses of all the nodes.
func (c *Cluster) Addrs() []string { return addrsOf(c.Nodes) }

// Client returns a new cluster client with go-redis's default options, closed on cleanup.
func (c *Cluster) Client() *redis.ClusterClient {
	return closing(c.t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs()}))
}

// Settle waits until every node serves and knows every other's role, and every replica is in sync.
// All must be running.
func (c *Cluster) Settle() {
	c.t.Helper()
	Eventually(c.t, "the cluster to settle", func() bool {
		for _, node := range c.Nodes {
			view, _ := node.do(time.Second, "cluster", "nodes").Text()
			if strings.Count(view, "master") != c.shards || strings.Count(view, "slave") != len(c.Nodes)-c.shards ||
				strings.Contains(view, "slave -") || // a node that does not know a replica's primary refuses it its vote
				strings.Contains(view, ",fail") || !node.says("cluster_state:ok", "cluster", "info") ||
				!node.says("cluster_slots_ok:"+strconv.Itoa(slots), "cluster", "info") ||
				!node.isPrimary() && !node.syncedWith(c.Partner(node)) {
				return false
			}
		}
		return true
	})
}

// Partner is the other node of the same shard, or the node itself if it has no replica.
func (c *Cluster) Partner(node *Server) *Server {
	return c.Nodes[(slices.Index(c.Nodes, node)+c.shards)%len(c.Nodes)]
}

// Slot returns the key's hash slot.
func (c *Cluster) Slot(key string) int {
	c.t.Helper()
	var slot int
	await(c.t, "a node to answer", c.Nodes, func(node *Server) bool {
		var err error
		slot, err = node.do(time.Second, "cluster", "keyslot", key).Int()
		return err == nil
	})
	return slot
}

// NodeFor returns the running primary that owns the key's slot, once there is one.
func (c *Cluster) NodeFor(key string) *Server {
	c.t.Helper()
	slot := int64(c.Slot(key))
	return await(c.t, fmt.Sprint("an owner of slot ", slot), c.Nodes, func(node *Server) bool {
		ranges, _ := node.do(time.Second, "cluster", "slots").Slice()
		return slices.ContainsFunc(ranges, func(entry any) bool {
			fields := entry.([]any) // first slot, last slot, then [host, port, ...] of the primary
			return fields[0].(int64) <= slot && slot <= fields[1].(int64) && fields[2].([]any)[1] == int64(node.announced)
		})
	})
}

// Failover promotes the replica of old and returns it, once every node that answers knows.
// A live primary hands over without losing a write; a dead or frozen one is taken over.
func (c *Cluster) Failover(old *Server) *Server {
	c.t.Helper()
	replica := c.Partner(old)
	if replica == old {
		c.t.Fatalf("testenv: Failover needs NewReplicatedCluster")
	}
	var asked time.Time
	Eventually(c.t, "the replica to take over", func() bool {
		if time.Since(asked) > 6*time.Second { // a manual failover is abandoned after five
			asked = time.Now()
			if old.says("PONG", "ping") {
				replica.do(patience, "cluster", "failover")
			} else {
				replica.do(patience, "cluster", "failover", "takeover")
			}
		}
		return replica.isPrimary()
	})
	if old.says("PONG", "ping") {
		Eventually(c.t, "the old primary to step down", func() bool { return !old.isPrimary() })
		old.mustDo("client", "unpause") // Redis 6.2 would not apply its new primary's writes for ten seconds
	}
	id := replica.nodeID()
	for _, node := range c.Nodes {
		if node != old {
			Eventually(c.t, "the cluster to learn of the failover", func() bool {
				return node.do(time.Second, "ping").Err() != nil || node.do(patience, "cluster", "replicas", id).Err() == nil
			})
		}
	}
	return replica
}

func (s *Server) nodeID() string {
	s.t.Helper()
	return fmt.Sprint(s.mustDo("cluster", "myid").Val())
}
