package transport

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/store"
)

// A Transaction is commands that may run only while each of some keys has a given value.
type Transaction struct {
	Keys, Values []string
	// Slot is the cluster slot of the keys.
	Slot int
	Cmds []redis.Cmder
}

// An Outcome is how one try of a transaction ended. Its commands ran if it is Ran, may have if it is InDoubt, and
// otherwise did not.
type Outcome int

// The outcomes. NotRun and InDoubt come with a fault.
const (
	NotRun Outcome = iota
	Ran
	InDoubt
	// Changed says that a key did not have its value.
	Changed
	// Disturbed says that a key was touched between the check and EXEC.
	Disturbed
	// Scattered says that the commands' keys are not all in the slot.
	Scattered
)

// Try watches the keys, checks their values, and sends the commands between MULTI and EXEC, all on one connection.
func (t *Transport) Try(ctx context.Context, transaction Transaction) (Outcome, *store.Fault) {
	n, err := t.nodeWith(ctx, transaction.Keys[0])
	if err != nil {
		return NotRun, classify(err)
	}
	var search search
	outcome, fault := transaction.tryOn(ctx, n.connections)
	for outcome == NotRun && ctx.Err() == nil && needsAnotherConnection(fault) && search.goesOn(n.connections, fault) {
		outcome, fault = transaction.tryOn(ctx, n.connections)
	}
	if t.cluster != nil && fault != nil && !fault.Permanent {
		// The new map of slots arrives in the background, and nothing says when. So a redirect is waited out like a
		// migration, and does not use up the few tries that other faults get.
		t.cluster.ReloadState(background)
		fault.Migrating = fault.Migrating || HasCode(fault, "MOVED")
	}
	return outcome, fault
}

// tryOn leaves a pooled connection behind if the pools become suspect before the commands have been sent.
func (t Transaction) tryOn(ctx context.Context, c *connections) (Outcome, *store.Fault) {
	var decided atomic.Bool // whether they are sent on this connection
	mayCommit := func() bool { return !decided.Swap(true) }
	w := c.borrow()
	if w.spare != nil {
		outcome, fault := t.checkAndCommit(ctx, w, mayCommit)
		c.spares.giveBack(w.spare, outcome == Ran) // or else it may still be watching
		return outcome, fault
	}

	var outcome Outcome
	var fault *store.Fault
	done := make(chan struct{})
	go func() {
		defer close(done)
		outcome, fault = t.tryInPool(ctx, c.rdb, mayCommit)
		if fault != nil {
			c.giveBack(w, fault.Err)
		} else {
			c.giveBack(w, nil)
		}
	}()
	select {
	case <-done:
	case <-w.wait.Done():
		if !decided.Swap(true) {
			return NotRun, &store.Fault{Err: errPassedOver, Fate: store.NotSent}
		}
		<-done
	}
	return outcome, fault
}

func (t Transaction) tryInPool(ctx context.Context, rdb redis.UniversalClient, mayCommit func() bool) (Outcome, *store.Fault) {
	// With no keys, Watch only lends a connection, and costs no round trip. A wrapper may hide a cluster, which needs them.
	var routeBy []string
	if Opaque(rdb) {
		routeBy = t.Keys
	}
	// A cluster client that has run out of redirects returns nil from Watch, and has not called the function.
	// So this result stands unless something replaces it.
	outcome := NotRun
	fault := &store.Fault{Err: errors.New("the key's slot is moving: the nodes redirect to each other"), Fate: store.Answered, Migrating: true}
	err := rdb.Watch(ctx, func(tx *redis.Tx) error {
		outcome, fault = t.checkAndCommit(ctx, tx, mayCommit)
		if outcome != Ran && outcome != Disturbed {
			t.unwatch(context.WithoutCancel(ctx), tx)
		}
		return nil
	}, routeBy...)
	if err != nil {
		return NotRun, passingIfRedirected(classify(err))
	}
	return outcome, fault
}

// unwatch keeps the connection from aborting the transaction of its next user.
func (t Transaction) unwatch(ctx context.Context, tx *redis.Tx) {
	if fromServer(tx.Unwatch(ctx).Err()) {
		tx.Watch(ctx, t.Keys...) // go-redis discards a connection that it knows to be left watching
	}
}

func (t Transaction) checkAndCommit(ctx context.Context, tx redis.Cmdable, mayCommit func() bool) (Outcome, *store.Fault) {
	found, err := t.watchAndRead(ctx, tx)
	if err != nil {
		return NotRun, passingIfRedirected(classify(err))
	}
	if !slices.EqualFunc(found, t.Values, func(found any, want string) bool { return found == want }) {
		return Changed, nil
	}
	if err := ctx.Err(); err != nil {
		return NotRun, &store.Fault{Err: err, Fate: store.NotSent}
	}
	if !mayCommit() {
		return NotRun, &store.Fault{Err: errPassedOver, Fate: store.NotSent}
	}
	return t.commit(ctx, tx)
}

// watchAndRead first tries an empty transaction. Where MULTI is denied, the commands that follow it
// would run at once, with no guard.
func (t Transaction) watchAndRead(ctx context.Context, tx redis.Cmdable) ([]any, error) {
	watch := []any{"watch"}
	for _, key := range t.Keys {
		watch = append(watch, key)
	}
	pipe := tx.Pipeline()
	pipe.Do(ctx, "unwatch")
	pipe.Do(ctx, "multi")
	pipe.Do(ctx, "exec")
	pipe.Do(ctx, watch...)
	values := pipe.MGet(ctx, t.Keys...)
	_, err := pipe.Exec(ctx)
	return values.Val(), err
}

// A witness is the first command of a transaction. It ties the transaction to the keys' slot, keeps go-redis from
// sending it twice, and by its reply proves that it ran.
type witness struct{ *redis.IntCmd }

func (witness) NoRetry() bool { return true }

func (w witness) replied() bool { return w.Err() == nil && w.Val() == 1 }

// commit says that the commands ran, or that they did not, only on Redis's own word.
func (t Transaction) commit(ctx context.Context, tx redis.Cmdable) (Outcome, *store.Fault) {
	pipe := tx.TxPipeline()
	first := witness{redis.NewIntCmd(ctx, "exists", t.Keys[0])}
	_ = pipe.Process(ctx, first) // only queues
	for _, cmd := range t.Cmds {
		cmd.SetErr(nil) // of an earlier try
		// A hook may rename keys in place, and must not find them renamed by the next try.
		defer copy(cmd.Args(), slices.Clone(cmd.Args()))
		_ = pipe.Process(ctx, cmd)
	}
	_, err := pipe.Exec(ctx)

	switch {
	case first.replied() && (err == nil || fromServer(err)):
		return Ran, nil
	case errors.Is(err, redis.TxFailedErr):
		return Disturbed, nil
	case HasCode(err, "EXECABORT"):
		return t.explainAbort(first.Err(), err)
	case HasCode(err, "CROSSSLOT"):
		return Scattered, nil
	case hasAnyCode(err, "MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN"):
		// A cluster node looks at the keys again for EXEC, and discards a transaction that it cannot serve.
		return NotRun, passingIfRedirected(classify(err))
	}
	// Any other error of Redis is no proof either: if MULTI got it, the commands ran one by one.
	return InDoubt, &store.Fault{Err: cmp.Or(err, errors.New("EXEC got no reply"))}
}

// explainAbort finds out why the server discarded the transaction: for the first command that it would not queue,
// or else for a reason that EXEC itself gave.
func (t Transaction) explainAbort(witnessErr, execErr error) (Outcome, *store.Fault) {
	if !HasCode(witnessErr, "EXECABORT") {
		return NotRun, passingIfRedirected(classify(cmp.Or(witnessErr, execErr)))
	}
	for _, cmd := range t.Cmds {
		err := cmd.Err()
		if err == nil || HasCode(err, "EXECABORT") {
			continue
		}
		// A MOVED can be for the keys' own slot: a primary that has stepped down still lets a ReadOnly client read it.
		otherSlot := HasCode(err, "MOVED") && !strings.HasPrefix(err.Error(), "MOVED "+strconv.Itoa(t.Slot)+" ")
		if otherSlot || HasCode(err, "CROSSSLOT") {
			return Scattered, nil
		}
		fault := passingIfRedirected(classify(err))
		if fault.Fate == store.Unknown {
			// EXECABORT shows that the unfamiliar text is Redis's own, so the command itself is wrong.
			fault.Fate, fault.Permanent = store.Answered, true
		}
		return NotRun, fault
	}
	return NotRun, classify(execErr)
}
