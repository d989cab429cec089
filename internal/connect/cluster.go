package connect

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"
)

const lastSlot = 16383

// joinCluster replaces the clients with one of the cluster that the client at index is in.
func (b *Backend) joinCluster(ctx context.Context, index int) error {
	seed := b.Clients[index].(*redis.Client)
	for _, client := range b.Clients {
		if db := client.(*redis.Client).Options().DB; db != 0 {
			return invalidf("the address in %s names database %d, but on a cluster holdfast can use only database 0: keep locks apart with --prefix", b.source, db)
		}
	}
	if _, err := inTime(ctx, func() ([]redis.ClusterSlot, error) {
		return seed.ClusterSlots(ctx).Result() //nolint:staticcheck // Redis 6.2 has no other way to show its layout
	}); err != nil {
		failures := make([]error, len(b.Clients))
		failures[index] = err
		return cmp.Or(ctx.Err(), b.unreachable(failures))
	}
	node := seed.Options()
	cluster := redis.NewClusterClient(&redis.ClusterOptions{
		Addrs:               []string{node.Addr},
		Username:            node.Username,
		Password:            node.Password,
		CredentialsProvider: node.CredentialsProvider,
		TLSConfig:           node.TLSConfig,
		Dialer:              announcedDialer(node.TLSConfig, node.Addr),
		Protocol:            node.Protocol,
		ClientName:          node.ClientName,
		DialTimeout:         node.DialTimeout,
		DialerRetries:       node.DialerRetries,
		ReadTimeout:         node.ReadTimeout,
		WriteTimeout:        node.WriteTimeout,

		DisableIdentity:          node.DisableIdentity,
		MaintNotificationsConfig: node.MaintNotificationsConfig,
	})
	b.Clients, b.Labels = nil, nil
	b.add(cluster, node.Addr)
	return nil
}

// NameOnEachPrimary returns lock names, one for each primary on which the prefix and the suffix let a lock be.
func (b *Backend) NameOnEachPrimary(ctx context.Context) []string {
	cluster, ok := b.Clients[0].(*redis.ClusterClient)
	if !ok {
		return []string{"0"}
	}
	byNode := map[string]string{}
	for i := range lastSlot { // no I/O once the layout is known
		name := strconv.Itoa(i)
		node, err := cluster.MasterForKey(ctx, b.LockKey(name))
		if err != nil {
			break
		}
		byNode[node.Options().Addr] = name
	}
	return slices.Collect(maps.Values(byNode))
}
