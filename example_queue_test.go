package holdfast_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-go/holdfast"
)

// awaitWaiters returns once that many callers are in the lock's queue.
func awaitWaiters(locks *holdfast.Client, name string, count int) {
	for {
		status, err := locks.Status(context.Background(), name)
		if err != nil {
			log.Fatal(err)
		}
		if len(status.Waiters) == count {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// say returns a function for Do that prints text.
func say(text string) func(context.Context, *holdfast.Lease) error {
	return func(context.Context, *holdfast.Lease) error {
		fmt.Println(text)
		return nil
	}
}

func ExampleWithMaxWaiters() {
	ctx := context.Background()
	locks, stop := exampleLocks()
	defer stop()
	export := say("exporting")
	running, _ := locks.Acquire(ctx, "export")
	var waiters sync.WaitGroup
	for range 2 {
		waiters.Go(func() { _ = locks.Do(ctx, "export", export) })
	}
	awaitWaiters(locks, "export", 2)

	err := locks.Do(ctx, "export", export, holdfast.WithMaxWaiters(2))
	if errors.Is(err, holdfast.ErrQueueFull) {
		fmt.Println("two are waiting already; try later")
	}
	_ = running.Release(ctx)
	waiters.Wait()
	// Output:
	// two are waiting already; try later
	// exporting
	// exporting
}

func ExampleWithHeadStart() {
	ctx := context.Background()
	locks, stop := exampleLocks()
	defer stop()
	deployHotfix := say("the hotfix, which came second")
	running, _ := locks.Acquire(ctx, "deploy")
	var waiters sync.WaitGroup
	waiters.Go(func() { _ = locks.Do(ctx, "deploy", say("the feature, which came first")) })
	awaitWaiters(locks, "deploy", 1)

	waiters.Go(func() {
		err := locks.Do(ctx, "deploy", deployHotfix, holdfast.WithHeadStart(10*time.Minute))
		if err != nil {
			log.Fatal(err)
		}
	})
	awaitWaiters(locks, "deploy", 2)
	_ = running.Release(ctx)
	waiters.Wait()
	// Output:
	// the hotfix, which came second
	// the feature, which came first
}

func ExampleSemaphoreFunc() {
	ctx := context.Background()
	locks, stop := exampleLocks()
	defer stop()
	encode := say("encoding")

	var limit atomic.Int64 // whatever watches your configuration stores to it
	encoders := holdfast.SemaphoreFunc(func() int { return int(limit.Load()) })

	_, err := locks.TryAcquire(ctx, "encoders", encoders)
	fmt.Println("paused by a limit of zero:", errors.Is(err, holdfast.ErrLocked))
	limit.Store(4)
	err = locks.Do(ctx, "encoders", encode, encoders)
	fmt.Println(err)
	// Output:
	// paused by a limit of zero: true
	// encoding
	// <nil>
}

// The writer waits for the outer call, so the inner one does not wait for the writer.
func ExampleShared_nested() {
	ctx := context.Background()
	locks, stop := exampleLocks()
	defer stop()
	readPrices := say("the inner reader")
	var writer sync.WaitGroup
	readStock := func() {
		writer.Go(func() { _ = locks.Do(ctx, "catalog", say("the writer")) })
		awaitWaiters(locks, "catalog", 1)
	}

	err := locks.Do(ctx, "catalog", func(ctx context.Context, _ *holdfast.Lease) error {
		readStock() // meanwhile a writer starts to wait
		return locks.Do(ctx, "catalog", readPrices, holdfast.Shared())
	}, holdfast.Shared())
	writer.Wait()
	fmt.Println(err)
	// Output:
	// the inner reader
	// the writer
	// <nil>
}

// A batch job makes way between two items.
func ExampleLease_Wanted() {
	ctx := context.Background()
	locks, stop := exampleLocks()
	defer stop()
	items := []string{"tea", "cups"}
	var editor sync.WaitGroup
	reindex := func(ctx context.Context, item string) {
		fmt.Println("indexing", item)
		if lease, _ := holdfast.FromContext(ctx, "catalog"); item == "tea" {
			editor.Go(func() { _ = locks.Do(context.Background(), "catalog", say("an edit")) })
			<-lease.Wanted() // so that the output is certain
		}
	}

	batch := func(ctx context.Context, lease *holdfast.Lease) error {
		for len(items) > 0 && ctx.Err() == nil {
			reindex(ctx, items[0])
			items = items[1:]
			select {
			case <-lease.Wanted():
				return nil // the next Do queues behind the waiter
			default:
			}
		}
		return ctx.Err()
	}
	var err error
	for len(items) > 0 && err == nil {
		err = locks.Do(ctx, "catalog", batch)
	}
	editor.Wait()
	fmt.Println(err)
	// Output:
	// indexing tea
	// an edit
	// indexing cups
	// <nil>
}
