package main

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func Example() {
	main()
	// Output:
	// A reads 100, and is paused
	// B gets the lock when A's expires, and deposits 50
	// A wakes and writes 110; refused: true
	// the balance is 150
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestAStaleHolderIsRefusedFromItsSuccessorsClaimOn(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	server := testenv.NewServer(t)
	accounts := must(openStore(ctx, filepath.Join(t.TempDir(), "bank.db")))
	defer accounts.db.Close()
	acquire := func() *holdfast.Lease {
		// Without a recovery window, a restart makes the second holder that this test needs.
		locks := must(holdfast.New(server.Client(), holdfast.WithRecovery(0)))
		t.Cleanup(func() { _ = locks.Close() })
		return must(locks.Acquire(ctx, "account:42"))
	}

	stale := acquire()
	staleBalance := must(accounts.claim(ctx, "42", stale.Fence()))
	wantRefused := func(when string, wantBalance int64) {
		t.Helper()
		if err := accounts.write(ctx, "42", stale.Fence(), staleBalance+10); !errors.Is(err, errRefused) {
			t.Errorf("%s, the stale write got %v", when, err)
		}
		if _, err := accounts.claim(ctx, "42", stale.Fence()); !errors.Is(err, errRefused) {
			t.Errorf("%s, the stale claim got %v", when, err)
		}
		if got := must(readBalance(ctx, accounts, "42")); got != wantBalance {
			t.Errorf("%s, the balance is %d, want %d", when, got, wantBalance)
		}
	}

	server.Restart() // forgets the lock and the last fence, and tells nobody
	successor := acquire()
	balance := must(accounts.claim(ctx, "42", successor.Fence()))
	wantRefused("after the successor's read", 100)

	for _, amount := range []int64{20, 30} {
		balance += amount
		if err := accounts.write(ctx, "42", successor.Fence(), balance); err != nil {
			t.Fatal(err)
		}
	}
	wantRefused("after the successor's writes", 150)
}
