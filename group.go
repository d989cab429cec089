package holdfast

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/validity"
	"github.com/holdfast-go/holdfast/internal/waiting"
)

// A Group is a lease on each of several locks.
type Group struct {
	store  store.Store
	ctx    *leaseContext
	leases []*Lease // sorted by name
}

// AcquireAll waits for all of up to 1,000 locks. It tries them all at once, and then waits in sorted order, holding
// none beyond the one that it waits for, so callers that name them in any order cannot deadlock. Meanwhile it renews those that it has,
// unless they are fixed leases. If one is lost, the wait ends with [ErrLost]. After an error none is held.
//
// [WithWait] limits the whole wait; the other options apply to each lease from its own grant.
func (c *Client) AcquireAll(ctx context.Context, names []string, opts ...Option) (*Group, error) {
	return c.acquireAll(ctx, names, true, opts)
}

// DoAll is [Client.Do] for all of the names, which it takes as [Client.AcquireAll] does. No name may be given twice.
// fn's context ends when any of the locks is lost.
func (c *Client) DoAll(ctx context.Context, names []string, fn func(context.Context, *Group) error, opts ...Option) (err error) {
	if fn == nil {
		return errNilFunc
	}
	g, err := c.acquireAll(ctx, names, false, opts)
	if err != nil {
		return err
	}
	c.work.Begin()
	defer c.work.End()
	for _, lease := range g.leases {
		lease.beginWork()
	}
	work := c.workContext(ctx, g.leases)
	defer func() {
		leaseErrs := g.releaseAll(ctx, (*Lease).finish)
		err = joinErrors(err, cmp.Or(leaseErrs...))
	}()
	if err := work.tooLate(); err != nil {
		return err
	}
	return fn(work, g)
}

func (c *Client) acquireAll(ctx context.Context, names []string, duplicates bool, opts []Option) (*Group, error) {
	if err := c.checkNames(names, duplicates); err != nil {
		return nil, err
	}
	s, err := c.settingsFor(opts)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if _, deadlock := c.holdsItself(ctx, name, s); deadlock != nil {
			a := acquisition{client: c, ctx: ctx, name: name, settings: s, began: time.Now()}
			return nil, a.giveUp(deadlock)
		}
	}

	c.work.Begin()
	defer c.work.End()
	g := &Group{store: c.store, ctx: newLeaseContext(context.WithoutCancel(ctx), nil, false)}
	// There is no use in waiting on once an earlier lock is lost.
	waitCtx, endWait := context.WithCancel(ctx)
	defer endWait()
	defer context.AfterFunc(g.ctx, endWait)()
	complete := false
	defer func() { // an observer may panic
		if !complete {
			c.abandon(g)
		}
	}()

	err = c.takeInOrder(waitCtx, g, slices.Compact(slices.Sorted(slices.Values(names))), s)
	if lost := g.Err(); lost != nil {
		err = lost
	}
	if err != nil {
		g.ctx.cancel(err)
		return nil, err
	}
	complete = true
	return g, nil
}

func (g *Group) add(lease *Lease) {
	g.leases = append(g.leases, lease)
	g.ctx.leases = g.leases
	g.ctx.follow(lease)
}

// takeInOrder tries all names at once, waits for the first that it did not get, and tries those after it. Once a try has
// failed it tries fewer, so that a row of held names does not cost a try of the whole row for each.
func (c *Client) takeInOrder(ctx context.Context, g *Group, names []string, s *settings) error {
	began := time.Now()
	span := len(names)
	mayAsk := func() bool { return ctx.Err() == nil && !c.isClosed() && !s.reentrant } // or acquire says why not
	for {
		for len(names)-len(g.leases) > 1 && mayAsk() {
			rest := names[len(g.leases):]
			if !c.takeFree(ctx, g, rest[:min(span, len(rest))], s.waitingSince(began)) {
				span = 1
				break
			}
			span *= 2
		}
		if len(g.leases) == len(names) {
			return nil
		}
		lease, err := c.acquire(ctx, names[len(g.leases)], s.waitingSince(began))
		if err != nil {
			return err
		}
		g.add(lease)
	}
}

// takeFree tries names at once. It keeps those up to the first that it did not get, and reports whether that is all.
func (c *Client) takeFree(ctx context.Context, g *Group, names []string, s *settings) bool {
	asking, stopAsking := context.WithCancel(ctx)
	began := time.Now()
	plans := make([]waiting.Plan, len(names))
	for i, name := range names {
		plans[i] = s.plan(c.key(name))
		plans[i].Wait = 0
		plans[i].Request.Queue = false
		plans[i].Request.Nested = c.isNested(ctx, name)
	}
	outcomeOf := c.room.TryAll(asking, plans, began)

	var extras []store.Claim
	read := 0
	defer func() {
		stopAsking()
		for ; read < len(names); read++ { // there are some only if an observer has panicked
			if claim := outcomeOf(read).Claim; claim != nil {
				extras = append(extras, claim)
			}
		}
		c.room.Undo(extras...)
	}()
	for _, name := range names {
		outcome := outcomeOf(read)
		read++
		switch {
		case outcome.Claim == nil:
			stopAsking()
		case asking.Err() != nil, validity.CheckFresh(outcome.Sent, time.Now(), s.ttl, s.grace) != nil:
			stopAsking()
			extras = append(extras, outcome.Claim)
		default:
			a := acquisition{client: c, ctx: ctx, name: name, settings: s, began: began}
			if lease, err := a.conclude(plans[read-1].Request.Key, &outcome); err == nil {
				g.add(lease)
			} else {
				stopAsking()
			}
		}
	}
	return asking.Err() == nil
}

// abandon gives back locks under which no work was done, so no minimum hold applies.
func (c *Client) abandon(g *Group) {
	var claims []store.Claim
	for _, lease := range g.leases {
		if lease.abandon() {
			claims = append(claims, lease.claim)
		}
	}
	c.room.Undo(claims...)
}

// Context returns a context that ends with the first lease that does; [context.Cause] says why.
func (g *Group) Context() context.Context { return g.ctx }

// Err returns nil while all the locks are held, and then why the first no longer is.
func (g *Group) Err() error {
	for _, lease := range g.leases {
		if lease.Err() != nil {
			return context.Cause(g.ctx)
		}
	}
	return nil
}

// Leases returns the leases, sorted by name.
func (g *Group) Leases() []*Lease { return slices.Clone(g.leases) }

// Lease returns the lease on name, or nil if that is not in the group.
func (g *Group) Lease(name string) *Lease { return leaseOn(g.leases, name) }

// Release releases all the leases at once, as [Lease.Release] does, and joins their errors.
func (g *Group) Release(ctx context.Context) error {
	return errors.Join(g.releaseAll(ctx, (*Lease).completeRelease)...)
}

// releaseAll sends the usual releases together, and completes the others side by side.
func (g *Group) releaseAll(ctx context.Context, complete func(*Lease, pendingRelease) error) []error {
	now := endOverdue(g.leases)
	releases := make([]pendingRelease, len(g.leases))
	claims, endings := make([]store.Claim, len(g.leases)), make([]store.Ending, len(g.leases))
	for i, lease := range g.leases {
		releases[i] = lease.beginRelease(ctx, now)
		if endings[i] = releases[i].ending; endings[i].Handles == store.OneHandle {
			claims[i] = lease.claim
		}
	}
	freed := g.store.EndUsual(claims, endings)
	errs := make([]error, len(g.leases))
	var others sync.WaitGroup
	for i, lease := range g.leases {
		if hasObservers := len(lease.config.observers) > 0; freed[i] && !hasObservers {
			errs[i] = complete(lease, releases[i])
		} else {
			others.Go(func() { errs[i] = complete(lease, releases[i]) })
		}
	}
	others.Wait()
	return errs
}

// each calls do for all the leases at once, so that their requests travel together.
func (g *Group) each(do func(*Lease) error) []error {
	errs := make([]error, len(g.leases))
	var wg sync.WaitGroup
	for i, lease := range g.leases {
		wg.Go(func() { errs[i] = do(lease) })
	}
	wg.Wait()
	return errs
}
