package named_test

import (
	"context"
	"fmt"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/embedded"
	"github.com/holdfast-go/holdfast/named"
)

// Locker is certmagic's interface.
type Locker interface {
	Lock(ctx context.Context, name string) error
	Unlock(ctx context.Context, name string) error
}

func Example() {
	server, err := embedded.Start("127.0.0.1:0") // for this example
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	locks, err := holdfast.New(rdb)
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	var locker Locker = named.New(locks, func(_ string, err error) { stop(err) })
	if err := locker.Lock(ctx, "issue_cert_example.com"); err != nil {
		log.Fatal(err)
	}
	fmt.Println("obtaining the certificate") // under ctx, which a loss ends
	fmt.Println(locker.Unlock(ctx, "issue_cert_example.com"))
	// Output:
	// obtaining the certificate
	// <nil>
}
