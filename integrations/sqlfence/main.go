// Sqlfence shows an SQL database refusing the write of a holder that was paused until its lock had passed on.
// It needs no server: "go run ." uses SQLite and an embedded Redis. The part to copy is store.go.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"
	_ "modernc.org/sqlite"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/embedded"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	server, err := embedded.Start("127.0.0.1:0")
	if err != nil {
		return err
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	locks, err := holdfast.New(rdb)
	if err != nil {
		return err
	}
	defer locks.Close()
	accounts, err := openStore(ctx, ":memory:")
	if err != nil {
		return err
	}
	defer accounts.db.Close()

	// A paused process does not renew its lease, and does not notice that it ended.
	paused, err := locks.Acquire(ctx, "account:42", holdfast.WithTTL(time.Second), holdfast.WithAutoRenew(false))
	if err != nil {
		return err
	}
	balance, err := accounts.claim(ctx, "42", paused.Fence())
	if err != nil {
		return err
	}
	fmt.Printf("A reads %d, and is paused\n", balance)

	if err := deposit(ctx, locks, accounts, "42", 50); err != nil {
		return err
	}
	fmt.Println("B gets the lock when A's expires, and deposits 50")

	err = accounts.write(ctx, "42", paused.Fence(), balance+10)
	fmt.Printf("A wakes and writes %d; refused: %t\n", balance+10, errors.Is(err, errRefused))

	if balance, err = readBalance(ctx, accounts, "42"); err != nil {
		return err
	}
	fmt.Println("the balance is", balance)
	return nil
}

func deposit(ctx context.Context, locks *holdfast.Client, accounts store, id string, amount int64) error {
	return locks.Do(ctx, "account:"+id, func(ctx context.Context, lease *holdfast.Lease) error {
		balance, err := accounts.claim(ctx, id, lease.Fence())
		if err != nil {
			return err
		}
		return accounts.write(ctx, id, lease.Fence(), balance+amount)
	})
}

// openStore makes a database in which account 42 has a balance of 100.
func openStore(ctx context.Context, path string) (store, error) {
	db, err := sql.Open("sqlite", path)
	if err != nil {
		return store{}, err
	}
	db.SetMaxOpenConns(1) // each connection to ":memory:" is a database of its own
	if _, err := db.ExecContext(ctx, schema+`; INSERT INTO accounts (id, balance) VALUES ('42', 100)`); err != nil {
		return store{}, errors.Join(err, db.Close())
	}
	return store{db}, nil
}

func readBalance(ctx context.Context, accounts store, id string) (int64, error) {
	return scanBalance(accounts.db.QueryRowContext(ctx, `SELECT balance FROM accounts WHERE id = $1`, id))
}
