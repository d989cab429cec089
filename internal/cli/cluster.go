package cli

import (
	"context"

	"github.com/redis/go-redis/v9"
)

const (
	lastSlot        = 16383
	showSlotsRemedy = "Allow +cluster|slots."
)

// joinCluster replaces the clients with one of the cluster that seed is in.
func (b *backend) joinCluster(ctx context.Context, seed *redis.Client, key string) error {
	for _, client := range b.clients {
		if db := client.(*redis.Client).Options().DB; db != 0 {
			return usagef("the address in %s names database %d, but on a cluster holdfast can use only database 0: keep locks apart with --prefix", b.source, db)
		}
	}
	node := seed.Options()
	opts := &redis.ClusterOptions{
		Addrs:         []string{node.Addr},
		Username:      node.Username,
		Password:      node.Password,
		TLSConfig:     node.TLSConfig,
		Protocol:      node.Protocol,
		ClientName:    node.ClientName,
		DialTimeout:   node.DialTimeout,
		DialerRetries: node.DialerRetries,
		ReadTimeout:   node.ReadTimeout,
		WriteTimeout:  node.WriteTimeout,
	}
	err := seed.ClusterSlots(ctx).Err() //nolint:staticcheck // the cluster client routes by it, and Redis 6.2 has no other
	if b.slotsHidden = redis.IsPermissionError(err); b.slotsHidden {
		opts.ClusterSlots = slotsByRedirect(seed, key)
	} else if err != nil {
		return b.unreachable([]error{err})
	}
	b.clients, b.labels = nil, nil
	b.add(redis.NewClusterClient(opts), node.Addr)
	return nil
}

// slotsByRedirect serves a user who may not ask for the cluster's layout. All
// keys of a lock share a slot, so the node that has key can stand for them all.
func slotsByRedirect(seed *redis.Client, key string) func(context.Context) ([]redis.ClusterSlot, error) {
	return func(ctx context.Context) ([]redis.ClusterSlot, error) {
		owner, moved := redis.IsMovedError(seed.PTTL(ctx, key).Err())
		if !moved {
			owner = seed.Options().Addr
		}
		return []redis.ClusterSlot{{End: lastSlot, Nodes: []redis.ClusterNode{{Addr: owner}}}}, nil
	}
}
