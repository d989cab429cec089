package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

type topology int

const (
	oneServer topology = iota
	delayedServer
	cluster
	evictingServer
	narrowLink
	threeServers
)

const (
	addedRoundTrip = time.Millisecond
	pings          = 31
)

var links = map[topology]link{delayedServer: {delay: addedRoundTrip}, narrowLink: {bytesPerSecond: linkBytesPerSecond}}

// A deployment is the running servers of a topology.
type deployment struct {
	// addrs are for the contenders. The probes go straight to each server.
	addrs   []string
	probes  []*redis.Client
	servers []*testenv.Server
}

func deploy(t testenv.T, kind topology) deployment {
	switch kind {
	case cluster:
		return deployOn(t, kind, testenv.NewCluster(t).Nodes...)
	case threeServers:
		return deployOn(t, kind, testenv.NewServer(t), testenv.NewServer(t), testenv.NewServer(t))
	case evictingServer:
		return deployOn(t, kind, testenv.NewServer(t, "--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru"))
	default:
		return deployOn(t, kind, testenv.NewServer(t))
	}
}

func deployOn(t testenv.T, kind topology, servers ...*testenv.Server) deployment {
	d := deployment{servers: servers}
	for _, server := range servers {
		addr := server.Addr()
		if way, ok := links[kind]; ok {
			addr = way.to(t, addr)
		}
		d.addrs = append(d.addrs, addr)
		d.probes = append(d.probes, server.Client())
	}
	return d
}

// roundTrip is the median time of a PING on the way that the contenders take.
func (d deployment) roundTrip() (time.Duration, error) {
	rdb := redis.NewClient(&redis.Options{Addr: d.addrs[0]})
	defer rdb.Close()
	times := make([]time.Duration, pings)
	for i := range times {
		start := time.Now()
		if err := rdb.Ping(context.Background()).Err(); err != nil {
			return 0, err
		}
		times[i] = time.Since(start)
	}
	return median(times), nil
}

// usage is what the servers of a deployment say of themselves, added up.
type usage struct {
	cpuSeconds, reads, bytesIn, bytesOut float64
	// commands has both the scripts and the commands inside them.
	commands, scriptCalls float64
}

func (u usage) per(n float64) usage {
	return usage{u.cpuSeconds / n, u.reads / n, u.bytesIn / n, u.bytesOut / n, u.commands / n, u.scriptCalls / n}
}

// String describes the usage of one second.
func (u usage) String() string {
	return fmt.Sprintf("%s script calls a second; server CPU %s", whole(u.scriptCalls), percent(u.cpuSeconds))
}

func (d deployment) usage() (usage, error) {
	var total usage
	for _, probe := range d.probes {
		info := probe.InfoMap(context.Background(), "all")
		if err := info.Err(); err != nil {
			return usage{}, err
		}
		var failed error
		number := func(text string) (value float64) {
			_, err := fmt.Sscanf(text, "%g", &value)
			failed = errors.Join(failed, err)
			return value
		}
		total.cpuSeconds += number(info.Item("CPU", "used_cpu_sys")) + number(info.Item("CPU", "used_cpu_user"))
		total.reads += number(info.Item("Stats", "total_reads_processed"))
		total.bytesIn += number(info.Item("Stats", "total_net_input_bytes"))
		total.bytesOut += number(info.Item("Stats", "total_net_output_bytes"))
		total.commands += number(info.Item("Stats", "total_commands_processed"))
		for command, stats := range info.Val()["Commandstats"] {
			if strings.HasPrefix(command, "cmdstat_eval") {
				total.scriptCalls += number(strings.TrimPrefix(stats, "calls="))
			}
		}
		if failed != nil {
			return usage{}, fmt.Errorf("reading the server's INFO: %w", failed)
		}
	}
	return total, nil
}

// usageDuring returns what the servers spent while fn ran.
func (d deployment) usageDuring(fn func() error) (usage, error) {
	before, err := d.usage()
	if err != nil {
		return usage{}, err
	}
	if err := fn(); err != nil {
		return usage{}, err
	}
	after, err := d.usage()
	after.cpuSeconds -= before.cpuSeconds
	after.reads -= before.reads + float64(len(d.probes)) // each INFO is a read too
	after.commands -= before.commands + float64(len(d.probes))
	after.bytesIn -= before.bytesIn
	after.bytesOut -= before.bytesOut
	after.scriptCalls -= before.scriptCalls
	return after, err
}

// flush empties the servers, and spares the next client the recovery window that follows.
func (d deployment) flush() error {
	for i, probe := range d.probes {
		if err := probe.FlushAll(context.Background()).Err(); err != nil {
			return err
		}
		d.servers[i].Age("")
	}
	return nil
}

func (d deployment) version() (string, error) {
	info := d.probes[0].InfoMap(context.Background(), "server")
	// Valkey gives a Redis version too.
	if version := info.Item("Server", "valkey_version"); version != "" {
		return "Valkey " + version, nil
	}
	return "Redis " + info.Item("Server", "redis_version"), info.Err()
}
