package transport

import (
	"context"
	"errors"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/store"
)

// A Commit is how a guarded transaction ended. Its commands ran only if it is Committed, or perhaps if Failed.
type Commit int

// The commits.
const (
	Committed Commit = iota
	// Changed says that a key did not have its value.
	Changed
	// Disturbed says that a key was touched between the check and the transaction.
	Disturbed
	// Scattered says that the keys are not all in one cluster slot.
	Scattered
	// Refused says that the server turned one of the commands away, as that command's error tells.
	Refused
	// NotBegun and Failed come with a fault: of the check, and of the transaction itself.
	NotBegun
	Failed
)

// firstOfTransaction keeps go-redis from sending a transaction twice, and ties it to the lock's slot.
type firstOfTransaction struct{ *redis.IntCmd }

func (firstOfTransaction) NoRetry() bool { return true }

// Transact runs cmds in one transaction, if each of the keys has its value at that instant. slot is theirs.
func Transact(ctx context.Context, rdb redis.UniversalClient, slot int, keys, values []string, cmds []redis.Cmder) (Commit, *store.Fault) {
	var commit Commit
	var fault *store.Fault
	// The function returns no error, since a cluster client might run it again.
	err := rdb.Watch(ctx, func(tx *redis.Tx) error {
		commit, fault = transact(ctx, tx, slot, keys, values, cmds)
		return nil
	}, keys...)
	if err != nil {
		commit, fault = NotBegun, passingIfRedirected(classify(err))
	}
	if cluster, ok := rdb.(clusterClient); ok && commit == NotBegun && !fault.Permanent {
		cluster.ReloadState(background)
	}
	return commit, fault
}

func transact(ctx context.Context, tx *redis.Tx, slot int, keys, values []string, cmds []redis.Cmder) (Commit, *store.Fault) {
	found, err := watchAndRead(ctx, tx, keys)
	if err != nil {
		return NotBegun, passingIfRedirected(classify(err))
	}
	for i, value := range found {
		if value != values[i] {
			return Changed, nil
		}
	}

	first, pipe := firstOfTransaction{redis.NewIntCmd(ctx, "exists", keys[0])}, tx.TxPipeline()
	_ = pipe.Process(ctx, first) // only queues
	for _, cmd := range cmds {
		cmd.SetErr(nil) // of an earlier try
		_ = pipe.Process(ctx, cmd)
	}
	switch _, err := pipe.Exec(ctx); {
	case errors.Is(err, redis.TxFailedErr):
		return Disturbed, nil
	case err != nil && !fromServer(err):
		return Failed, classify(err)
	case first.Err() == nil:
		return Committed, nil
	case HasCode(first.Err(), "EXECABORT"):
		return explainAbort(slot, cmds, first.Err())
	case HasCode(first.Err(), "CROSSSLOT"):
		return Scattered, nil
	}
	fault := passingIfRedirected(classify(first.Err()))
	if fault.Fate == store.Answered {
		return NotBegun, fault
	}
	return Failed, fault
}

// watchAndRead first tries an empty transaction, and so has to watch anew. Where MULTI is denied, the commands
// that follow it would run at once, with no guard.
func watchAndRead(ctx context.Context, tx *redis.Tx, keys []string) ([]any, error) {
	watch := []any{"watch"}
	for _, key := range keys {
		watch = append(watch, key)
	}
	pipe := tx.Pipeline()
	pipe.Do(ctx, "unwatch")
	pipe.Do(ctx, "multi")
	pipe.Do(ctx, "exec")
	pipe.Do(ctx, watch...)
	values := pipe.MGet(ctx, keys...)
	_, err := pipe.Exec(ctx)
	return values.Val(), err
}

// explainAbort looks for the command that the server would not queue, although it took one on the lock's key.
func explainAbort(slot int, cmds []redis.Cmder, abort error) (Commit, *store.Fault) {
	for _, cmd := range cmds {
		// A primary that has stepped down still lets a ReadOnly client read the lock's slot.
		if err := cmd.Err(); HasCode(err, "CROSSSLOT") || HasCode(err, "MOVED") && !HasCode(err, "MOVED "+strconv.Itoa(slot)) {
			return Scattered, nil
		} else if err != nil && !HasCode(err, "EXECABORT") {
			if fault := passingIfRedirected(classify(err)); fault.Fate == store.Answered && !fault.Permanent {
				return NotBegun, fault
			}
			return Refused, &store.Fault{Err: err, Fate: store.Answered}
		}
	}
	return NotBegun, classify(abort)
}
