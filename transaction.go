package holdfast

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/store"
)

// TxPipelined runs the commands that fn queues in one Redis transaction, and only if the lock is still this
// lease's at that instant. So data that is in the same Redis as its lock needs no fence. fn is called once, and
// must not call the pipeline's Exec. The transaction is never carried out twice, and the error says whether it ran:
//
//   - It ran if the error is nil, or is that of the first command that failed, such as [redis.Nil]. As in go-redis,
//     one command's failure stops no other.
//   - It may have run if the error is [ErrInDoubt]. Before it returns that, TxPipelined makes sure that the
//     transaction cannot run later. That takes up to 20 s on a silent server, even if ctx has ended. If the server
//     cannot be reached, the transaction can still run until the lock is renewed, released or expires.
//   - It did not run, and never will, after fn's error, the context's, or any other of this package. That is
//     [ErrLost] if the lease has ended, and [ErrRejected] if Redis would not queue one of the commands.
//
// A command that changes its connection, such as SELECT, AUTH, CLIENT REPLY or WATCH, gives [ErrInvalid]: the
// connection goes back to the pool, where locks are taken on it.
//
// Transactions wait their turn for a connection, so that they cannot keep the client from renewing. It is go-redis's
// timeouts that end a wait for a silent server. [WithReplicas] does not apply, and a server that loses data loses these
// writes like any others. The lock is then put back, so a transaction can run although what was read before it is gone.
//
// It is for exclusive locks on one server, and otherwise gives [errors.ErrUnsupported]. On a cluster every key must
// be in the lock's slot, or the error is [ErrInvalid].
func (l *Lease) TxPipelined(ctx context.Context, fn func(redis.Pipeliner) error) ([]redis.Cmder, error) {
	return guard{l}.txPipelined(ctx, fn)
}

// TxPipelined is [Lease.TxPipelined] for commands that need all of the group's locks.
func (g *Group) TxPipelined(ctx context.Context, fn func(redis.Pipeliner) error) ([]redis.Cmder, error) {
	return guard(g.leases).txPipelined(ctx, fn)
}

// A guard is the leases that a transaction needs. They have one client and one mode.
type guard []*Lease

func (g guard) client() *Client { return g[0].owner.(*Client) }

func (g guard) txPipelined(ctx context.Context, fn func(redis.Pipeliner) error) ([]redis.Cmder, error) {
	rdb := g.client().rdb
	switch {
	case fn == nil:
		return nil, errNilFunc
	case rdb == nil:
		return nil, newError("a quorum does not support transactions", errors.ErrUnsupported)
	case g[0].Mode() != ModeExclusive:
		return nil, newError("a transaction needs an exclusive lock", errors.ErrUnsupported)
	}

	queue := queueOnly{rdb.TxPipeline()}
	if err := fn(queue); err != nil {
		return nil, err
	}
	cmds := queue.Cmds()
	if err := protocol.CheckCommands(cmds); err != nil {
		return nil, invalid(err.Error())
	}
	if err := g.run(ctx, cmds); err != nil {
		for _, cmd := range cmds {
			cmd.SetErr(err)
		}
		return cmds, err
	}
	for _, cmd := range cmds {
		if err := cmd.Err(); err != nil {
			return cmds, err
		}
	}
	return cmds, nil
}

// run returns nil if the commands ran.
func (g guard) run(ctx context.Context, cmds []redis.Cmder) error {
	const maxChecks = 3
	// The end of a lease calls off a transaction that has not been sent.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	transaction := protocol.Transaction{Cmds: cmds, DelayRenewals: g.delayRenewals}
	for _, lease := range g {
		stop := context.AfterFunc(lease.Context(), cancel)
		defer stop()
		transaction.Keys = append(transaction.Keys, lease.key)
		transaction.Tokens = append(transaction.Tokens, lease.token)
	}

	client := g.client()
	server := client.store.(*protocol.Server) // as for every client that is no quorum
	for range maxChecks {
		if err := g.ended(); err != nil {
			return err
		}
		err := server.Transact(ctx, client.rdb, transaction)
		if !errors.Is(err, protocol.ErrNotHeld) {
			return g.describe(err)
		}
		// A renewal finds out how the lock was lost or, on a recovering server, puts it back.
		if err := g.renew(ctx); err != nil {
			return cmp.Or(g.ended(), err)
		}
	}
	stale := errors.New("the lock can be renewed, but the server that was asked does not show it")
	return g.describe(&store.Fault{Err: stale, Fate: store.NotSent})
}

// describe turns the result of [protocol.Server.Transact] into an error of this package.
func (g guard) describe(err error) error {
	name := g[0].name
	var fault *store.Fault
	switch {
	case errors.Is(err, protocol.ErrScattered):
		return invalid(fmt.Sprintf("a transaction under %q has keys in several cluster slots: give the locks and the data one hash tag, as in {user42}:lock and {user42}:cart", name))
	case !errors.As(err, &fault):
		return err
	case fault.Fate == store.Unknown:
		// This comes before the end of a lease, since ErrLost would say that nothing was written.
		return newError(fmt.Sprintf("the transaction under %q got no usable reply, and may have run: %v", name, fault), ErrInDoubt, fault.Err)
	}
	return cmp.Or(g.ended(), failed("run a transaction under", name, fault))
}

// ended returns an error that matches ErrLost if any of the leases has ended.
func (g guard) ended() error {
	for _, lease := range g {
		if err := lease.lostErr(); err != nil {
			return err
		}
	}
	return nil
}

func (g guard) renew(ctx context.Context) error {
	group := Group{leases: g}
	errs := group.each(func(lease *Lease) error { return lease.renewNow(ctx, nil) })
	return cmp.Or(errs...)
}

// delayRenewals makes the leases' renewals wait until resume is called, or for as long as they safely can.
func (g guard) delayRenewals() (resume func()) {
	for _, lease := range g {
		lease.transactions.Begin()
	}
	return func() {
		for _, lease := range g {
			lease.transactions.End()
		}
	}
}

// queueOnly is a pipeline that cannot be sent, since that would be without the lock's guard.
type queueOnly struct{ redis.Pipeliner }

var errExecInTransaction = invalid("the function of TxPipelined may only queue commands")

func (queueOnly) Exec(context.Context) ([]redis.Cmder, error) { return nil, errExecInTransaction }
func (q queueOnly) Pipeline() redis.Pipeliner                 { return q }
func (q queueOnly) TxPipeline() redis.Pipeliner               { return q }

func (queueOnly) Pipelined(context.Context, func(redis.Pipeliner) error) ([]redis.Cmder, error) {
	return nil, errExecInTransaction
}

func (q queueOnly) TxPipelined(ctx context.Context, fn func(redis.Pipeliner) error) ([]redis.Cmder, error) {
	return q.Pipelined(ctx, fn)
}
