package testenv

import (
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// SentinelMaster is the name under which the Sentinels know their primary.
const SentinelMaster = "holdfast"

// Sentinel is a primary and its replicas, watched by three Sentinels. They take half a minute to fail over by
// themselves, so that a slow machine causes no failover.
type Sentinel struct {
	// Servers are the first primary, then its replicas.
	Servers []*Server

	t         T
	sentinels []*Server
}

// NewSentinel starts a primary with that many replicas, all with args, and the Sentinels.
func NewSentinel(t T, replicas int, args ...string) *Sentinel {
	t.Helper()
	return newSentinel(t, replicas, func(config string) *Server { return prepareServer(t).launch(config, args) })
}

func newSentinel(t T, replicas int, start func(config string) *Server) *Sentinel {
	t.Helper()
	primary := start("")
	s := &Sentinel{t: t, Servers: []*Server{primary}, sentinels: []*Server{prepareServer(t), prepareServer(t), prepareServer(t)}}
	config := fmt.Sprintf(`sentinel monitor %[1]s %s %d 2
sentinel down-after-milliseconds %[1]s 30000
sentinel failover-timeout %[1]s 3000
`, SentinelMaster, loopback, primary.announced)

	// Naming the replicas and peers spares the seconds that discovery takes.
	for range replicas {
		replica := start(primary.replicaConfig())
		replica.awaitSync(primary)
		s.Servers = append(s.Servers, replica)
		config += fmt.Sprintf("sentinel known-replica %s %s %d\n", SentinelMaster, loopback, replica.announced)
	}
	for _, sentinel := range s.sentinels {
		own := config + fmt.Sprintf("sentinel myid %040d\n", sentinel.port)
		for _, peer := range s.sentinels {
			if peer != sentinel {
				own += fmt.Sprintf("sentinel known-sentinel %s %s %d %040[3]d\n", SentinelMaster, loopback, peer.port)
			}
		}
		sentinel.launch(own, []string{"--sentinel"})
	}
	return s
}

// Addrs are the Sentinels' addresses.
func (s *Sentinel) Addrs() []string { return addrsOf(s.sentinels) }

// Watchers are the Sentinels themselves.
func (s *Sentinel) Watchers() []*Server { return s.sentinels }

// AwaitElection has the Sentinels give up soon on old, which they cannot reach, and returns the primary that they elect.
func (s *Sentinel) AwaitElection(old *Server) *Server {
	s.t.Helper()
	setPatience := func(ms int) {
		for _, sentinel := range s.sentinels {
			sentinel.mustDo("sentinel", "set", SentinelMaster, "down-after-milliseconds", ms)
		}
	}
	setPatience(1500)
	defer setPatience(30000)
	return await(s.t, "a Sentinel election", s.Servers, func(server *Server) bool {
		return server != old && s.named(server) && server.isPrimary()
	})
}

func addrsOf(servers []*Server) []string {
	var addrs []string
	for _, server := range servers {
		addrs = append(addrs, server.Addr())
	}
	return addrs
}

// Client returns a new failover client with go-redis's default options, closed on cleanup.
func (s *Sentinel) Client() *redis.Client {
	return closing(s.t, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: SentinelMaster, SentinelAddrs: s.Addrs()}))
}

// Primary returns the server that all the Sentinels name as primary, once they agree. It may be dead.
func (s *Sentinel) Primary() *Server {
	s.t.Helper()
	return await(s.t, "the Sentinels to agree", s.Servers, s.named)
}

// await returns the first of the servers for which cond becomes true.
func await(t T, what string, servers []*Server, cond func(*Server) bool) *Server {
	t.Helper()
	var i int
	Eventually(t, what, func() bool {
		i = slices.IndexFunc(servers, cond)
		return i >= 0
	})
	return servers[i]
}

func (s *Sentinel) named(server *Server) bool {
	return !slices.ContainsFunc(s.sentinels, func(sentinel *Server) bool {
		return !sentinel.says(fmt.Sprint(server.announced), "sentinel", "get-master-addr-by-name", SentinelMaster)
	})
}

// Failover forces a failover away from old, which may be alive, frozen or dead, and returns the new
// primary once every Sentinel names it. A live old primary goes on taking writes until the Sentinels
// demote it, some ten seconds later, or until Settle.
func (s *Sentinel) Failover(old *Server) *Server {
	s.t.Helper()
	var accepted time.Time
	return await(s.t, "a Sentinel failover", s.Servers, func(server *Server) bool {
		if server != old {
			return s.named(server) && server.isPrimary()
		}
		// Sentinel refuses while it knows no good replica, and may abort what it accepted.
		promoted := slices.ContainsFunc(s.Servers, func(other *Server) bool { return other != old && other.isPrimary() })
		if !promoted && time.Since(accepted) > 5*time.Second && s.named(old) &&
			s.sentinels[0].says("OK", "sentinel", "failover", SentinelMaster) {
			accepted = time.Now()
		}
		return false
	})
}

// Settle makes every other server a replica of the primary, sooner than the Sentinels would, and
// waits until they are in sync. All must be running.
func (s *Sentinel) Settle() {
	s.t.Helper()
	primary := s.Primary()
	for _, server := range s.Servers {
		if server != primary {
			server.Follow(primary)
			server.mustDo("config", "rewrite")
			server.mustDo("client", "kill", "type", "normal") // as Sentinel does, so that clients ask anew
		}
	}
}
