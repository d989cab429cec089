package holdfast

import (
	"context"
	"slices"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/waiting"
)

// AcquireAny takes one of up to 1,000 different locks, in any mode, and [Lease.Name] says which. It takes one that
// is free, by preference the first, which it finds with one read of them all. If none is, it waits for all of them and
// keeps the first grant. A grant that no caller is left for is undone, with no event and no minimum hold.
//
// A client's callers that give the same names and options share one place in each lock's queue, and are served in the
// order of their arrival. Their waits may differ. A place outlasts the caller that it was taken for, so on each lock
// one of them may go ahead of a waiter that came earlier and is not among them.
//
// The first of them to wait costs two or three script calls for each name, and each further grant two in all. A caller
// that does not wait, or whose ctx carries a lease on one of the names, shares with nobody.
//
// Its errors and its time limit are those of [Client.Acquire]. The errors, and the events before the grant, name one
// of the locks.
func (c *Client) AcquireAny(ctx context.Context, names []string, opts ...Option) (*Lease, error) {
	if err := c.checkNames(names, false); err != nil {
		return nil, err
	}
	s, err := c.settingsFor(opts)
	if err != nil {
		return nil, err
	}
	a := acquisition{client: c, ctx: ctx, name: names[0], settings: s}
	if len(names) == 1 {
		return a.run()
	}
	c.work.Begin()
	defer c.work.End()
	if err := a.begin(); err != nil {
		return nil, err
	}
	pool, err := c.poolFor(ctx, names, s)
	if err != nil {
		return nil, a.giveUp(err)
	}

	speakOf := func(name string) {
		a.name = name
		a.holdsItself, _ = c.holdsItself(ctx, name, s)
	}
	outcome := c.room.WaitForAny(ctx, pool, a.began, func(name string, refusal *store.Refusal) {
		speakOf(name)
		a.announceWait(refusal)
	})
	defer outcome.AwaitWithdrawal()
	speakOf(outcome.Name)
	return a.conclude(c.key(a.name), &outcome.Outcome)
}

// DoAny is [Client.Do] for one of the names, which it takes as [Client.AcquireAny] does.
func (c *Client) DoAny(ctx context.Context, names []string, fn func(context.Context, *Lease) error, opts ...Option) error {
	if fn == nil {
		return errNilFunc
	}
	lease, err := c.AcquireAny(ctx, names, opts...)
	if err != nil {
		return err
	}
	return joinErrors(c.run(ctx, lease, fn))
}

// poolFor leaves out the names for which the caller would wait on itself, and fails if that is all of them.
func (c *Client) poolFor(ctx context.Context, names []string, s *settings) (waiting.Pool, error) {
	pool := waiting.Pool{Names: names}
	nested, deadlocks := make(map[string]bool), make(map[string]error)
	for _, name := range names {
		if holds, err := c.holdsItself(ctx, name, s); err != nil {
			deadlocks[name] = err
		} else if holds && c.isNested(ctx, name) {
			nested[name] = true
		}
	}
	if len(deadlocks) == len(names) {
		return pool, deadlocks[names[0]]
	}
	if len(deadlocks) > 0 {
		pool.Names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return deadlocks[name] != nil })
	}

	pool.Plan = func(name string) waiting.Plan {
		plan := s.plan(c.key(name))
		plan.Request.Nested = nested[name]
		return plan
	}
	// A nested caller's right is its own. And one that only tries must not be answered by a look from before its call.
	pool.Shares = len(nested) == 0 && s.wait > 0
	return pool, nil
}
