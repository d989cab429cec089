package holdfasttest_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/holdfasttest"
)

// export is the code under test.
func export(ctx context.Context, locks *holdfast.Client, send func(page int)) error {
	return locks.Do(ctx, "export", func(ctx context.Context, _ *holdfast.Lease) error {
		for page := 1; page <= 5 && ctx.Err() == nil; page++ {
			send(page)
		}
		return nil
	})
}

// An export stops when its lock is lost.
func Example() {
	t := new(fakeT) // a test has its own *testing.T
	defer t.finish()

	locks := holdfasttest.New(t)
	err := export(context.Background(), locks.Client, func(page int) {
		fmt.Println("page", page)
		if page == 2 {
			locks.Lose("export")
		}
	})
	fmt.Println("lost:", errors.Is(err, holdfast.ErrLost))
	// Output:
	// page 1
	// page 2
	// lost: true
}

// An export does not begin while Redis is down.
func ExampleLocks_Outage() {
	t := new(fakeT) // a test has its own *testing.T
	defer t.finish()
	ctx := context.Background()

	locks := holdfasttest.New(t, holdfast.WithWait(0))
	send := func(page int) { locks.Redis().RPush(ctx, "sent", page) }
	restore := locks.Outage()
	fmt.Println("unavailable:", errors.Is(export(ctx, locks.Client, send), holdfast.ErrUnavailable))
	restore()
	fmt.Println(export(ctx, locks.Client, send), locks.Redis().LRange(ctx, "sent", 0, -1).Val())
	// Output:
	// unavailable: true
	// <nil> [1 2 3 4 5]
}
