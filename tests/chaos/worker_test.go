//go:build unix

package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// workerVariable holds a workerConfig as JSON, and turns the test binary into that worker.
const workerVariable = "HOLDFAST_CHAOS_WORKER"

// defaultTTL is also the default recovery window.
const defaultTTL = 20 * time.Second

type clientKind int

const (
	singleClient clientKind = iota
	sentinelClient
	clusterClient
	quorumClient
)

// clientConfig says how to reach a topology.
type clientConfig struct {
	Kind     clientKind
	Addrs    []string
	Replicas int
	Recovery bool
}

type workerConfig struct {
	clientConfig
	Worker int
	Seed   uint64
	Store  string
	TTL    time.Duration
	Batch  int
	Routes map[string]string // from a server's address to this worker's proxy for it
}

// runWorker runs every job, reporting to stdout, until stdin closes.
func runWorker(configJSON string) error {
	var config workerConfig
	if err := json.Unmarshal([]byte(configJSON), &config); err != nil {
		return err
	}
	ttl, *batch = config.TTL, config.Batch
	var outputMu sync.Mutex
	w := witness{config.Worker, openStore(config.Store), func(r report) {
		outputMu.Lock()
		defer outputMu.Unlock()
		if err := json.NewEncoder(os.Stdout).Encode(r); err != nil {
			panic(err)
		}
	}, new(sync.Map)}
	locks, rdb, err := config.connect(holdfast.WithObserver(w.observe))
	if err != nil {
		return err
	}
	defer locks.Close()
	partner, _, err := config.connect()
	if err != nil {
		return err
	}
	defer partner.Close()

	ctx, stop := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	for i, j := range jobsFor(config.Kind) {
		r := &runner{w, newDice(config.Seed, uint64(i)), locks, partner, rdb, config.Kind}
		wg.Go(func() { r.loop(ctx, j) })
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	stop()
	wg.Wait()
	return err
}

// connect leaves go-redis's options at their defaults, but for the route to the servers and the
// protocol, in which the workers differ.
func (c workerConfig) connect(opts ...holdfast.ClientOption) (*holdfast.Client, redis.UniversalClient, error) {
	opts = append(opts, holdfast.WithReplicas(c.Replicas))
	switch {
	case !c.Recovery:
		opts = append(opts, holdfast.WithTTL(ttl), holdfast.WithRecovery(0))
	case ttl != defaultTTL:
		opts = append(opts, holdfast.WithTTL(ttl), holdfast.WithRecovery(ttl))
	}
	options := redis.UniversalOptions{Addrs: c.Addrs, Dialer: c.dial, Protocol: 3 - c.Worker%2, IsClusterMode: c.Kind == clusterClient}
	if c.Kind == sentinelClient {
		options.MasterName = testenv.SentinelMaster
	}
	if c.Kind != quorumClient {
		rdb := redis.NewUniversalClient(&options)
		locks, err := holdfast.New(rdb, opts...)
		return locks, rdb, err
	}
	var servers []redis.UniversalClient
	for _, addr := range c.Addrs {
		options.Addrs = []string{addr}
		servers = append(servers, redis.NewClient(options.Simple()))
	}
	locks, err := holdfast.NewQuorum(servers, opts...)
	return locks, nil, err
}

func (c workerConfig) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	route, known := c.Routes[addr]
	if !known {
		return nil, fmt.Errorf("%s is not part of this test", addr)
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, route)
	if err != nil {
		return nil, err
	}
	return routedConn{conn.(*net.TCPConn), addr}, nil
}

// routedConn hides the proxy from go-redis, which after a failover closes connections by their address.
type routedConn struct {
	*net.TCPConn
	server string
}

func (c routedConn) RemoteAddr() net.Addr {
	addr, _ := net.ResolveTCPAddr("tcp", c.server)
	return addr
}
