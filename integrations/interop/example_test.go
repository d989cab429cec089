package interop_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// Old and new code exclude each other as long as they use the same key.
func Example() {
	var scope testenv.Scope
	defer scope.Close()
	rdb := testenv.NewServer(&scope).Client()

	old := redsync.New(goredis.NewPool(rdb)).NewMutex("lock:user:42", redsync.WithExpiry(time.Minute))
	if err := old.Lock(); err != nil {
		log.Fatal(err)
	}

	locks, err := holdfast.New(rdb, holdfast.WithPrefix("lock:"))
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
	_, err = locks.TryAcquire(context.Background(), "user:42")
	fmt.Println("locked:", errors.Is(err, holdfast.ErrLocked))
	// Output: locked: true
}
