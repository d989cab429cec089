package protocol

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// The reasons why Transact ran nothing, other than a fault.
var (
	ErrNotHeld   = errors.New("a lock key does not hold its token")
	ErrScattered = errors.New("the keys are not all in one cluster slot")
)

// A Transaction is commands that may run only while some exclusive locks are held.
type Transaction struct {
	Keys   []string
	Tokens []store.Token
	Cmds   []redis.Cmder
	// Disturbed is called when a lock key was touched at the wrong moment, as by a renewal. Another try follows.
	Disturbed func()
}

// Transact carries out a transaction at most once. Its error is one of those above, a [*store.Fault], or that of
// the first command that failed.
func Transact(ctx context.Context, rdb redis.UniversalClient, t Transaction) error {
	const maxDisturbances = 100
	if transport.IsCluster(rdb) && slices.ContainsFunc(t.Keys, func(key string) bool { return slot(key) != slot(t.Keys[0]) }) {
		return ErrScattered
	}
	values := make([]string, len(t.Tokens))
	for i, token := range t.Tokens {
		values[i] = FormatToken(token)
	}
	for began, failures, disturbances := time.Now(), 0, 0; ; {
		switch commit, fault := transport.Transact(ctx, rdb, int(slot(t.Keys[0])), t.Keys, values, t.Cmds); commit {
		case transport.Committed:
			return firstError(t.Cmds)
		case transport.Changed:
			return ErrNotHeld
		case transport.Scattered:
			return ErrScattered
		case transport.Refused:
			return fault.Err
		case transport.Failed:
			return fault
		case transport.Disturbed:
			if disturbances++; disturbances == maxDisturbances {
				return &store.Fault{Err: errors.New("the lock was renewed during every try: is the TTL too short?"), Fate: store.Answered}
			}
			t.Disturbed()
		case transport.NotBegun:
			if failures++; ctx.Err() != nil || retry.GivesUp(false, failures, fault) || time.Since(began) > retry.SilenceLimit {
				return &store.Fault{Err: fault.Err, Fate: store.NotSent, Permanent: fault.Permanent}
			}
			select {
			case <-time.After(retry.Backoff(failures)):
			case <-ctx.Done():
			}
		}
	}
}

func firstError(cmds []redis.Cmder) error {
	for _, cmd := range cmds {
		if err := cmd.Err(); err != nil {
			return err
		}
	}
	return nil
}
