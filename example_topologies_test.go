package holdfast_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func ExampleWithRecovery() {
	ctx := context.Background()
	var scope testenv.Scope // starts the server for this example
	defer scope.Close()
	server := testenv.NewServer(&scope)
	server.Restart()
	rdb := server.Client()

	locks, err := holdfast.New(rdb)
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	// This server has only just started, so a holder from before may still be at work. Acquire would wait.
	_, err = locks.TryAcquire(ctx, "billing")
	fmt.Println("recovering:", errors.Is(err, holdfast.ErrRecovering))

	// A test knows that there is no such holder.
	inTests, err := holdfast.New(rdb, holdfast.WithRecovery(0))
	if err != nil {
		log.Fatal(err)
	}
	defer inTests.Close()
	_, err = inTests.TryAcquire(ctx, "billing")
	fmt.Println("granted:", err == nil)
	// Output:
	// recovering: true
	// granted: true
}

// With Sentinel, a lock that a replica has confirmed survives the death of its primary.
func ExampleWithReplicas() {
	var scope testenv.Scope // starts the servers for this example
	defer scope.Close()
	masterName, sentinelAddrs := testenv.SentinelMaster, testenv.NewSentinel(&scope, 1).Addrs()

	rdb := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: masterName, SentinelAddrs: sentinelAddrs})
	locks, err := holdfast.New(rdb, holdfast.WithReplicas(1))
	if err != nil {
		log.Fatal(err)
	}
	defer rdb.Close()
	defer locks.Close()

	err = locks.Do(context.Background(), "billing", func(context.Context, *holdfast.Lease) error {
		fmt.Println("the primary and a replica have the lock")
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: the primary and a replica have the lock
}

// On a cluster, names need no hash tags, and one call may take locks on several nodes.
func ExampleNew_cluster() {
	var scope testenv.Scope // starts the servers for this example
	defer scope.Close()
	nodeAddrs := testenv.NewCluster(&scope).Addrs()

	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: nodeAddrs})
	locks, err := holdfast.New(rdb)
	if err != nil {
		log.Fatal(err)
	}
	defer rdb.Close()
	defer locks.Close()

	ctx := context.Background()
	group, err := locks.AcquireAll(ctx, []string{"account:2", "account:1"})
	if err != nil {
		log.Fatal(err)
	}
	defer group.Release(ctx) //nolint:errcheck // the locks expire if this fails
	for _, lease := range group.Leases() {
		fmt.Println("holding", lease.Name())
	}
	// Output:
	// holding account:1
	// holding account:2
}

func ExampleNewQuorum() {
	var scope testenv.Scope // starts the servers for this example
	defer scope.Close()
	addrs := []string{testenv.NewServer(&scope).Addr(), testenv.NewServer(&scope).Addr(), testenv.NewServer(&scope).Addr()}

	var servers []redis.UniversalClient
	for _, addr := range addrs {
		rdb := redis.NewClient(&redis.Options{Addr: addr})
		defer rdb.Close()
		servers = append(servers, rdb)
	}
	locks, err := holdfast.NewQuorum(servers)
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	err = locks.Do(context.Background(), "billing", func(context.Context, *holdfast.Lease) error {
		fmt.Println("a majority has the lock")
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: a majority has the lock
}
