package transport

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/store"
)

type clusterClient interface {
	redis.UniversalClient
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
	ReloadState(ctx context.Context)
}

// A router is the carrier of the jobs whose node has to be looked up. It passes each to that node's lane.
type router struct{ *Transport }

func (router) depart(jobs []job) []job { return jobs }

func (r router) carry(jobs []job) (took time.Duration, answered bool) {
	const slowLookup = 50 * time.Millisecond
	began := time.Now()
	for i, j := range jobs {
		primary, err := r.cluster.MasterForKey(background, j.request.Key())
		switch {
		case err == nil:
			r.mapped.Store(true)
			r.nodeFor(primary).enqueue(j)
		case time.Since(began) < slowLookup:
			j.drop(err) // perhaps only this key's shard is down
		default:
			// The map of slots is not to be had, and each further try would wait as long.
			for _, j := range jobs[i:] {
				j.drop(err)
			}
			return time.Since(began), false
		}
	}
	return time.Since(began), true
}

// NodeOf returns the address of the cluster node that has key, as far as the client knows.
func (t *Transport) NodeOf(key string) string {
	primary, err := t.cluster.MasterForKey(background, key)
	if err != nil {
		return ""
	}
	return primary.Options().Addr
}

func (t *Transport) nodeFor(primary *redis.Client) *node {
	if n := (*t.nodes.Load())[primary]; n != nil {
		return n
	}
	t.nodesMu.Lock()
	defer t.nodesMu.Unlock()
	nodes := maps.Clone(*t.nodes.Load())
	if address := primary.Options().Addr; nodes[primary] == nil {
		// go-redis closes the client of a node that leaves, and makes a new one if it returns.
		maps.DeleteFunc(nodes, func(_ *redis.Client, n *node) bool { return n.address == address })
		nodes[primary] = t.newNode(primary, address)
		t.nodes.Store(&nodes)
	}
	return nodes[primary]
}

// finishOnCluster takes a job that has failed. It follows a redirect, or makes sure that a resend finds the right node.
func (t *Transport) finishOnCluster(j job, result Result) {
	fault := result.Fault
	_, asking, redirected := redirect(fault)
	moved := redirected && !asking
	nodeMayBeGone := !fault.Permanent && !fault.Migrating
	if moved || nodeMayBeGone {
		t.cluster.ReloadState(background) // go-redis reloads only after faults that it retries itself
	}
	if redirected {
		go func() { j.finish(t.followRedirect(j.request, result)) }()
	} else {
		j.finish(result)
	}
}

// passingIfRedirected is for a redirect that cannot be followed any further.
func passingIfRedirected(fault *store.Fault) *store.Fault {
	if _, asking, redirected := redirect(fault); redirected {
		return &store.Fault{Err: fmt.Errorf("the key's slot is moving: %w", fault.Err), Fate: store.Answered, Migrating: asking}
	}
	return fault
}

// explainRedirect is for a client that cannot follow one.
func explainRedirect(result Result) Result {
	if _, _, redirected := redirect(result.Fault); redirected {
		result.Fault.Err = fmt.Errorf("the server is one node of a cluster, which needs a *redis.ClusterClient: %w", result.Fault.Err)
	}
	return result
}

func redirect(err error) (address string, asking, ok bool) {
	if address, ok := redis.IsAskError(err); ok {
		return address, true, true
	}
	address, ok = redis.IsMovedError(err)
	return address, false, ok
}

// followRedirect leaves that to the cluster client if it can, which alone reaches a node that has no slot yet.
func (t *Transport) followRedirect(request Request, result Result) Result {
	address, asking, _ := redirect(result.Fault)
	via := exchange{connections: t.redirects}
	// The cluster client would send WAIT to any node.
	if replicas := request.Class().Replicas; replicas > 0 || !t.keepsKeyNames(request.Key()) {
		via = exchange{replicas: replicas, asking: asking}
		primaries, _ := primariesOf(background, t.cluster)
		for _, primary := range primaries {
			if options := primary.Options(); address == options.Addr || address == options.NodeAddress {
				via.connections = t.nodeFor(primary).connections
			}
		}
	}
	if via.connections != nil {
		command := request.Command(Route{Node: address, Slotted: true})
		result = via.run([]Command{command})[0].After(result)
	}
	if result.Fault != nil {
		result.Fault = passingIfRedirected(result.Fault)
	}
	result.Node = address
	return result
}

// keepsKeyNames reports whether a script that goes through the cluster client gets its keys as they were given. If a hook
// renames them, it would lock another key that way: the cluster client has hooks of its own, and runs a node's again at each hop.
func (t *Transport) keepsKeyNames(key string) bool {
	if !t.namesKept.Load() {
		t.namesKept.Store(slices.Equal(t.redirects.echo(key), []string{key}))
	}
	return t.namesKept.Load()
}

func primariesOf(ctx context.Context, cluster clusterClient) ([]*redis.Client, error) {
	var mu sync.Mutex
	var primaries []*redis.Client
	err := cluster.ForEachMaster(ctx, func(_ context.Context, primary *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		primaries = append(primaries, primary)
		return nil
	})
	return primaries, err
}

// owners returns the primaries that own a slot. A dead one that has been replaced can stay a primary of none.
func owners(ctx context.Context, rdb redis.UniversalClient) ([]redis.UniversalClient, error) {
	cluster, ok := rdb.(clusterClient)
	if !ok {
		return []redis.UniversalClient{rdb}, nil
	}
	primaries, err := primariesOf(ctx, cluster)
	if err != nil {
		return nil, err
	}
	var owners []redis.UniversalClient
	// go-redis tells a slot's owner only by key. The keys of two bytes cover every slot.
	for i := 0; i <= math.MaxUint16 && len(owners) < len(primaries); i++ {
		owner, err := cluster.MasterForKey(ctx, string([]byte{byte(i >> 8), byte(i)}))
		if err != nil {
			return nil, err
		}
		if !slices.Contains(owners, redis.UniversalClient(owner)) {
			owners = append(owners, owner)
		}
	}
	return owners, nil
}
