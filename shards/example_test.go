package shards_test

import (
	"context"
	"fmt"
	"log"
	"slices"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
	"github.com/holdfast-go/holdfast/shards"
)

// A worker that is alone owns every name. Each further process that runs the same call takes its part of them.
func ExampleRun() {
	var scope testenv.Scope // starts the server for this example
	defer scope.Close()
	locks, err := holdfast.New(testenv.NewServer(&scope).Client())
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	ctx, stop := context.WithCancel(context.Background())
	owned := make(chan string)
	consume := func(ctx context.Context, partition string) error {
		owned <- partition
		<-ctx.Done()
		return ctx.Err()
	}
	go func() {
		defer stop()
		fmt.Println(slices.Sorted(slices.Values([]string{<-owned, <-owned, <-owned})))
	}()

	partitions := []string{"orders-0", "orders-1", "orders-2"}
	err = shards.Run(ctx, locks, "order-workers", partitions, func(ctx context.Context, lease *holdfast.Lease) error {
		return consume(ctx, lease.Name()) // until ctx ends
	})
	fmt.Println(err)
	// Output:
	// [orders-0 orders-1 orders-2]
	// context canceled
}
