package main

import (
	"context"
	"database/sql"
	"errors"
)

// The fence lives in the row that it protects, so that one statement both checks it and writes.
const schema = `CREATE TABLE accounts (id TEXT PRIMARY KEY, balance BIGINT NOT NULL, fence BIGINT NOT NULL DEFAULT 0)`

const (
	claimSQL = `UPDATE accounts SET fence = $2 WHERE id = $1 AND fence <= $2 RETURNING balance`
	writeSQL = `UPDATE accounts SET balance = $3 WHERE id = $1 AND fence = $2 RETURNING balance`
)

var errRefused = errors.New("refused: a later holder has claimed the account, or there is no such account")

type store struct{ db *sql.DB }

// claim reads a balance and shuts out every earlier holder. With a plain SELECT, one of them could still write
// between this holder's read and its write, and that update would be lost.
func (s store) claim(ctx context.Context, id string, fence int64) (balance int64, err error) {
	return scanBalance(s.db.QueryRowContext(ctx, claimSQL, id, fence))
}

// write sets the balance of an account that was last claimed with this fence.
func (s store) write(ctx context.Context, id string, fence, balance int64) error {
	_, err := scanBalance(s.db.QueryRowContext(ctx, writeSQL, id, fence, balance))
	return err
}

func scanBalance(row *sql.Row) (balance int64, err error) {
	if err = row.Scan(&balance); errors.Is(err, sql.ErrNoRows) {
		return 0, errRefused
	}
	return balance, err
}
