package transport

import (
	"errors"
	"reflect"
	"strings"

	"github.com/redis/go-redis/v9"
)

// singleClient is a client whose pipelines run on one connection to one primary.
type singleClient interface {
	Options() *redis.Options
}

func checkClient(rdb redis.UniversalClient) error {
	if value := reflect.ValueOf(rdb); !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil() {
		return errors.New("the Redis client is nil")
	}
	switch rdb.(type) {
	case interface{ Options() *redis.RingOptions }:
		return errors.New("a *redis.Ring moves keys between shards when one is down, which would give a lock two holders")
	case *redis.MultiDBClient:
		return errors.New("a *redis.MultiDBClient switches between databases, which would give a lock two holders")
	case *redis.AutoPipeliner:
		return errors.New("holdfast batches by itself: pass the client that the *redis.AutoPipeliner was made from")
	}
	return nil
}

// IsCluster reports whether rdb is a cluster's client.
func IsCluster(rdb redis.UniversalClient) bool {
	_, ok := rdb.(clusterClient)
	return ok
}

// Opaque reports whether rdb is a wrapper that may hide a cluster, where WAIT would go to any node.
func Opaque(rdb redis.UniversalClient) bool {
	switch rdb.(type) {
	case singleClient, clusterClient:
		return false
	}
	return true
}

// Database returns the number of rdb's database, or zero if it does not tell.
func Database(rdb redis.UniversalClient) int {
	if client, ok := rdb.(singleClient); ok {
		return client.Options().DB
	}
	return 0
}

// Addresses returns the addresses that rdb was configured with, as far as it tells.
func Addresses(rdb redis.UniversalClient) []string {
	var addresses []string
	switch client := rdb.(type) {
	case *redis.ClusterClient:
		addresses = append(addresses, client.Options().Addrs...)
	case singleClient:
		// Every Sentinel client gives this one word for its address.
		if address := client.Options().Addr; address != "FailoverClient" {
			addresses = append(addresses, address)
		}
	}
	loopback := strings.NewReplacer("localhost:", "127.0.0.1:", "[::1]:", "127.0.0.1:")
	for i, address := range addresses {
		addresses[i] = loopback.Replace(strings.ToLower(address))
	}
	return addresses
}
