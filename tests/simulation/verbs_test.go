package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/shards"
)

// A verb is a kind of step.
type verb struct {
	// calls are the exported names that it uses, the main one first.
	calls  []string
	weight int
	traits trait
	do     func(scope)
}

type trait int

const (
	asks          trait = 1 << iota // for a lock, with options
	hasBody                         // it runs further steps under a lease
	needsLease                      // it is in a body
	manyNames                       // it takes several names
	exclusiveOnly                   // it takes no other mode
	oneServerOnly                   // a quorum does not support it
	mayReenter                      // it takes Reentrant
	travels                         // it often runs on another host than the step around it
	evicts                          // holders
	endless                         // its function runs until it is told to stop
	staple                          // every program may have it

	locks = asks | hasBody
)

func (v *verb) is(t trait) bool { return v.traits&t != 0 }

func uses(calls ...string) []string { return calls }

var verbs = []*verb{
	{uses("Client.Do"), 5, locks | mayReenter | staple, scope.do},
	{uses("Client.Acquire", "Lease.Release", "Lease.Context"), 3, locks, scope.acquireOne},
	{uses("Client.TryAcquire"), 2, locks, scope.tryAcquire},
	{uses("Client.AcquireAny"), 1, locks | manyNames, scope.acquireAnyOne},
	{uses("Client.DoAny"), 2, locks | manyNames, scope.doAny},
	{uses("Client.AcquireAll", "Group.Context", "Group.Release"), 1, locks | manyNames, scope.acquireAll},
	{uses("Client.DoAll", "Group.Leases", "Group.Lease", "Group.Err"), 1, locks | manyNames, scope.doAll},
	{uses("Client.Once"), 4, locks | exclusiveOnly | oneServerOnly, scope.once},
	{uses("Client.Lead"), 2, locks | exclusiveOnly, scope.lead},
	{uses("shards.Run"), 1, asks | manyNames | exclusiveOnly | oneServerOnly, scope.runShards},

	{uses("Lease.Renew"), 2, needsLease, scope.renew},
	{uses("Lease.Wanted"), 3, needsLease, scope.awaitWanted},
	{uses("Lease.Extend"), 2, needsLease, scope.extend},
	{uses("Lease.TxPipelined", "Group.TxPipelined"), 3, needsLease | oneServerOnly | staple, scope.write},
	{uses("Lease.Release"), 1, needsLease, scope.releaseEarly},
	{uses("Client.Resume", "Lease.Token"), 4, needsLease | hasBody | travels, scope.resume},
	{uses("Lease.Detach", "Client.Resume"), 2, needsLease | hasBody | travels, scope.passOn},
	{uses("Client.Release", "Lease.Token"), 3, needsLease | travels, scope.releaseByToken},
	{uses("FromContext", "Lease.Name", "Lease.Key", "Lease.Mode", "Lease.Fence", "Lease.Expiry", "Lease.Err"), 1, needsLease, scope.examine},

	{uses("Client.Status"), 1, travels | staple, scope.status},
	{uses("Client.List"), 1, travels, scope.list},
	{uses("Client.Watch"), 1, travels, scope.watch},
	{uses("Client.Revoke"), 2, travels | evicts, scope.revoke},
	{uses("Client.ForceRelease"), 1, travels | evicts, scope.forceRelease},
	{uses("Client.RevokeHolders"), 1, travels, scope.revokeHolders},
	{uses("Client.Forget"), 1, travels | oneServerOnly, scope.forget},
	{uses("Client.Shutdown"), 2, 0, scope.shutDown},
	{uses("Client.Close"), 1, needsLease, scope.closeClient},
}

// A scope is where a step runs.
type scope struct {
	*run
	*step
	dice
	ctx     context.Context
	process *process
	// carried are the leases in the context, and held those of the step around this one.
	carried, held []*handle
	group         *holdfast.Group
}

// performAll runs steps until the context ends. One more may start then, as in a program that is slow to notice.
func (s scope) performAll(steps []*step) {
	var others sync.WaitGroup
	defer others.Wait()
	for _, next := range steps {
		over := !s.rest(next.pause)
		switch next.manner {
		case inTurn:
			s.perform(next)
		case alongside:
			others.Go(func() { s.perform(next) })
		case outliving:
			s.goroutines.Go(func() {
				time.Sleep(newDice(next.seed).upToOneOf(5*time.Millisecond, time.Second, ttl/2))
				s.perform(next)
			})
		}
		if over {
			return
		}
	}
}

// rest reports false if the context ended first.
func (s scope) rest(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-s.ctx.Done():
		return false
	}
}

var errCalledOff = errors.New("the caller has called it off")

func (s scope) perform(next *step) {
	s.step, s.dice = next, newDice(next.seed)
	if next.hop > 0 || s.held == nil {
		s.process = s.processOn(slices.Index(s.hosts, s.process.host) + next.hop)
	}
	if next.rival {
		s.ctx, s.carried = s.whole, nil
	}
	if next.unbound {
		s.ctx = context.WithoutCancel(s.ctx)
	}
	if next.cancelAfter > 0 && s.oneIn(2) {
		ctx, cancel := context.WithTimeout(s.ctx, next.cancelAfter)
		defer cancel()
		s.ctx = ctx
	} else if next.cancelAfter > 0 {
		ctx, cancel := context.WithCancelCause(s.ctx)
		defer cancel(nil)
		defer time.AfterFunc(next.cancelAfter, func() { cancel(errCalledOff) }).Stop()
		s.ctx = ctx
	}
	if s.oneIn(12) {
		s.breakLink()
	}
	next.verb.do(s)
	if s.oneIn(60) {
		s.upsetServer()
	}
}

// begin enters a call that is about to be made. end must follow.
func (s scope) begin(call string, names ...string) *act {
	a := &act{period: period{s.now(), never}, call: call, names: names, process: s.process, cancelled: never}
	context.AfterFunc(s.ctx, func() { a.cancelled = s.now() })
	return enter(&s.ledger, &s.acts, a)
}

func (s scope) end(a *act, err error) {
	a.to, a.err = s.now(), err
	a.ctxErr, a.cause = s.ctx.Err(), context.Cause(s.ctx)
}

type attemptKey struct{}

// ask makes the step's call for a lock.
func (s scope) ask(call func(context.Context, *attempt, []holdfast.Option) error) *attempt {
	return s.askAs(s.newOwner(), call)
}

func (s scope) askAs(owner string, call func(context.Context, *attempt, []holdfast.Option) error) *attempt {
	a := &attempt{act: s.begin(s.verb.calls[0], s.names...), terms: s.terms, owner: owner, carried: s.carried, answered: never}
	a.attempt = enter(&s.ledger, &s.attempts, a)
	options := append(slices.Clone(s.terms.options), holdfast.WithOwner(owner))
	s.end(a.act, call(context.WithValue(s.ctx, attemptKey{}, a), a, options))
	a.answered = min(a.answered, a.to)
	return a
}

// under runs the step's body, and then holds on for a while.
func (s scope) under(ctx context.Context, held []*handle) {
	s.ctx, s.held, s.carried = ctx, held, slices.Concat(s.carried, held)
	if s.verb.is(endless) {
		s.serve()
		return
	}
	s.performAll(s.body)
	hold := s.upToOneOf(10*time.Millisecond, time.Second, time.Second, ttl/4, ttl)
	if s.terms.ttl > window && s.oneIn(2) {
		hold += window // so that a whole window can pass under it
	}
	if s.oneIn(8) {
		time.Sleep(hold) // deaf to its context
	} else {
		s.rest(hold)
	}
}

var errWork = errors.New("the work has failed")

// work returns the function for an attempt to run.
func (s scope) work(a *attempt) func(context.Context, *holdfast.Lease) error {
	s.group = nil
	return func(ctx context.Context, lease *holdfast.Lease) error { return s.takeTurn(ctx, a, lease) }
}

func (s scope) takeTurn(ctx context.Context, a *attempt, leases ...*holdfast.Lease) error {
	t := &turn{period: period{s.now(), never}, attempt: a, ctxErr: ctx.Err()}
	for _, lease := range leases {
		t.leaseErr = errors.Join(t.leaseErr, lease.Err())
		t.handles = append(t.handles, s.holdLease(a, lease, nil))
	}
	s.mu.Lock() // shards run several turns at once
	a.answered, s.dice = min(a.answered, s.now()), s.fork()
	s.turns = append(s.turns, t)
	s.mu.Unlock()

	s.under(ctx, t.handles)
	if errors.Is(context.Cause(ctx), holdfast.ErrRevoked) && s.oneIn(2) {
		time.Sleep(ttl + s.upTo(ttl/2)) // slow to stop
	}
	if s.oneIn(6) {
		t.result = errWork
	}
	for _, h := range t.handles {
		if h.attempt == a { // and not an outer call, which this one has re-entered
			enter(&s.ledger, &s.releases, &giveBack{period: period{s.now(), s.now() + giveBackLimit}, grantID: h.grantID, process: s.process, via: h})
		}
	}
	t.to, t.stopCause = s.now(), context.Cause(ctx)
	return t.result
}

func (s scope) do() {
	s.ask(func(ctx context.Context, a *attempt, opts []holdfast.Option) error {
		return s.process.Do(ctx, s.names[0], s.work(a), opts...)
	})
}

// doAny sends a few callers with equal options, which therefore share their places.
func (s scope) doAny() {
	owner := s.newOwner()
	var callers sync.WaitGroup
	defer callers.Wait()
	for i := range pick(s.dice, 1, 1, 2, 3) {
		caller := s
		caller.dice = s.fork()
		if i > 0 {
			caller.step = &step{verb: s.verb, names: s.names, terms: s.terms}
			s.rest(s.upToOneOf(time.Millisecond, time.Second))
		}
		callers.Go(func() {
			caller.askAs(owner, func(ctx context.Context, a *attempt, opts []holdfast.Option) error {
				return s.process.DoAny(ctx, s.names, caller.work(a), opts...)
			})
		})
	}
}

func (s scope) doAll() {
	s.ask(func(ctx context.Context, a *attempt, opts []holdfast.Option) error {
		return s.process.DoAll(ctx, s.names, func(ctx context.Context, group *holdfast.Group) error {
			inner := s
			inner.group = group
			return inner.takeTurn(ctx, a, s.leasesOf(group)...)
		}, opts...)
	})
}

// leasesOf returns a group's leases in the order of the step's names.
func (s scope) leasesOf(group *holdfast.Group) (leases []*holdfast.Lease) {
	for _, name := range s.names {
		leases = append(leases, group.Lease(name))
	}
	if len(group.Leases()) != len(s.names) || slices.Contains(leases, nil) {
		s.Errorf("the group for %q has %d leases", s.names, len(group.Leases()))
	}
	if ended := leases[0].Err(); ended != nil && group.Err() == nil {
		s.Errorf("a group stands, although one of its leases has %v", ended)
	}
	return leases
}

func (s scope) once() {
	s.ask(func(ctx context.Context, a *attempt, opts []holdfast.Option) error {
		a.window = pick(s.dice, 0, time.Second, ttl/2)
		ran, err := s.process.Once(ctx, s.names[0], a.window, s.work(a), opts...)
		if entered := a.answered < never; ran != entered {
			s.Errorf("Once says %t, and whether its function ran is %t", ran, entered)
		}
		a.skipped = !ran && err == nil
		return err
	})
}

// lead ends after a few terms, since a short maximum hold would make them many.
func (s scope) lead() {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	s.ctx = ctx
	s.ask(func(ctx context.Context, a *attempt, opts []holdfast.Option) error {
		terms := 0
		return s.process.Lead(ctx, s.names[0], func(ctx context.Context, lease *holdfast.Lease) error {
			terms++
			if terms == 3 {
				defer cancel()
			}
			return s.work(a)(ctx, lease)
		}, opts...)
	})
}

// shardGroup is the name that the workers of shards hold.
const shardGroup = "workers"

// runShards is brief and has no body, since workers poll and take many turns.
func (s scope) runShards() {
	ctx, cancel := context.WithTimeout(s.ctx, s.upTo(ttl/4))
	defer cancel()
	s.ctx = ctx
	s.ask(func(ctx context.Context, a *attempt, opts []holdfast.Option) error {
		return shards.Run(ctx, s.process.Client, shardGroup, s.names, s.work(a), opts...)
	})
}

func (s scope) acquireOne() {
	s.keep(nil, func(ctx context.Context, opts []holdfast.Option) (*holdfast.Lease, error) {
		return s.process.Acquire(ctx, s.names[0], opts...)
	})
}

func (s scope) tryAcquire() {
	tries := *s.step
	tries.terms.wait = 0
	s.step = &tries
	s.keep(nil, func(ctx context.Context, opts []holdfast.Option) (*holdfast.Lease, error) {
		return s.process.TryAcquire(ctx, s.names[0], opts...)
	})
}

func (s scope) acquireAnyOne() {
	s.keep(nil, func(ctx context.Context, opts []holdfast.Option) (*holdfast.Lease, error) {
		return s.process.AcquireAny(ctx, s.names, opts...)
	})
}

func (s scope) resume() { s.resumeWith(s.held[0].lease.Token()) }

// passOn detaches the lease. Mostly its token is resumed, and otherwise the lock is left to expire.
func (s scope) passOn() {
	h := s.held[0]
	s.mu.Lock()
	h.detached = min(h.detached, s.now())
	s.mu.Unlock()
	var token string
	s.onLease(func(lease *holdfast.Lease) error {
		token = lease.Detach()
		return nil
	})
	if !s.oneIn(4) {
		s.resumeWith(token)
	}
}

func (s scope) resumeWith(token string) {
	first := s.held[0].first
	resumes, was := *s.step, first.attempt.terms
	resumes.verb = &verb{calls: uses("Client.Resume")}
	resumes.names = []string{first.name}
	resumes.terms = terms{mode: was.mode, permits: was.permits, limit: was.limit, ttl: was.ttl, wait: never}
	s.step = &resumes
	s.keep(first, func(ctx context.Context, _ []holdfast.Option) (*holdfast.Lease, error) {
		return s.process.Resume(ctx, first.name, token)
	})
}

// keep runs the body under the lease that get returns, and releases that.
func (s scope) keep(first *handle, get func(context.Context, []holdfast.Option) (*holdfast.Lease, error)) {
	var lease *holdfast.Lease
	a := s.ask(func(ctx context.Context, _ *attempt, opts []holdfast.Option) (err error) {
		lease, err = get(ctx, opts)
		return err
	})
	if a.err != nil {
		return
	}
	h := s.holdLease(a, lease, first)
	s.group = nil
	s.under(lease.Context(), []*handle{h})
	s.release(h)
	if first != nil {
		s.tempt()
	}
}

func (s scope) acquireAll() {
	a := s.ask(func(ctx context.Context, _ *attempt, opts []holdfast.Option) (err error) {
		s.group, err = s.process.AcquireAll(ctx, s.names, opts...)
		return err
	})
	if a.err != nil {
		return
	}
	var held []*handle
	for _, lease := range s.leasesOf(s.group) {
		held = append(held, s.holdLease(a, lease, nil))
	}
	s.under(s.group.Context(), held)
	s.giveBack("Group.Release", held, s.group.Release)
}

func (s scope) release(h *handle) {
	s.process = h.attempt.process
	s.giveBack("Lease.Release", []*handle{h}, h.lease.Release)
}

func (s scope) releaseEarly() { s.release(s.held[0]) }

func (s scope) releaseByToken() {
	h := s.held[0]
	s.giveBack("Client.Release", []*handle{h}, func(ctx context.Context) error {
		return s.process.Release(ctx, h.name, h.lease.Token())
	})
	s.tempt()
}

func (s scope) giveBack(call string, held []*handle, release func(context.Context) error) {
	a := s.begin(call, namesOf(held)...)
	s.end(a, release(s.ctx))
	for _, h := range held {
		g := &giveBack{period: a.period, grantID: h.grantID, process: s.process, confirmed: a.err == nil}
		if call != "Client.Release" {
			g.via = h
		}
		enter(&s.ledger, &s.releases, g)
	}
}

func namesOf(held []*handle) (names []string) {
	for _, h := range held {
		names = append(names, h.name)
	}
	return names
}

// onLease makes a call on the lease of the step around this one.
func (s scope) onLease(call func(*holdfast.Lease) error) {
	h := s.held[0]
	s.process = h.attempt.process
	a := s.begin(s.verb.calls[0], h.name)
	s.end(a, call(h.lease))
}

func (s scope) renew() {
	s.onLease(func(lease *holdfast.Lease) error { return lease.Renew(s.ctx) })
}

func (s scope) extend() {
	h, newTTL := s.held[0], pick(s.dice, s.ttls()...)
	s.mu.Lock()
	h.longestTTL = max(h.longestTTL, newTTL)
	s.mu.Unlock()
	s.onLease(func(lease *holdfast.Lease) error { return lease.Extend(s.ctx, newTTL) })
}

func (s scope) write() {
	w := &guardedWrite{key: dataPrefix + s.newOwner(), guards: s.held[:1]}
	transact := s.held[0].lease.TxPipelined
	if s.group != nil {
		w.guards, transact = s.held, s.group.TxPipelined
	}
	s.process = s.held[0].attempt.process
	if guarded := s.held[0].lease; !s.calm && guarded.Mode() == holdfast.ModeExclusive && s.oneIn(2) {
		s.strikeFor(shortReadTimeout+s.upToOneOf(time.Second, ttl/2), s.process.host, pick(s.dice, commitFaults...), s.dice)
	}
	w.act = s.begin("TxPipelined", namesOf(w.guards)...)
	_, err := transact(s.ctx, func(pipe redis.Pipeliner) error {
		pipe.Incr(s.ctx, w.key)
		pipe.Expire(s.ctx, w.key, time.Minute)
		return nil
	})
	s.end(w.act, err)
	enter(&s.ledger, &s.writes, w)
	if errors.Is(err, holdfast.ErrUnavailable) {
		s.rest(ttl / 3) // a release would stop an EXEC that is late
	}
}

// examine checks what a lease says of itself.
func (s scope) examine() {
	h := s.held[0]
	lease := h.lease
	if lease.Key() != s.prefix+lease.Name()+s.suffix || lease.Mode() != h.attempt.mode || lease.Fence() != h.fence {
		s.Errorf("%s has the key %q, the mode %s and the fence %d", h.attempt.owner, lease.Key(), lease.Mode(), lease.Fence())
	}
	found, _ := holdfast.FromContext(s.ctx, h.name)
	left := time.Until(lease.Expiry())
	if lease.Err() == nil && (found != lease || left <= 0 || left > slices.Max(s.ttls())) {
		s.Errorf("%s holds %q with %s left, and whether its context has the lease is %t", h.attempt.owner, h.name, left, found == lease)
	}
}

func (s scope) noteStatus(since time.Duration, status holdfast.Status) {
	enter(&s.ledger, &s.readings, &reading{period{since, s.now()}, status})
}

func (s scope) status() {
	a := s.begin("Client.Status", s.names...)
	status, err := s.process.Status(s.ctx, s.names[0])
	s.end(a, err)
	if err == nil {
		s.noteStatus(a.from, status)
	}
}

func (s scope) list() {
	a := s.begin("Client.List", s.names...)
	var failure error
	for status, err := range s.process.List(s.ctx, "?") {
		failure = err
		if err == nil {
			s.noteStatus(a.from, status)
		}
	}
	s.end(a, failure)
}

var errWatchEnded = errors.New("the watch has ended with no error")

// watch has no error if it went on until its context ended.
func (s scope) watch() {
	ctx, cancel := context.WithTimeout(s.ctx, s.upTo(ttl/4))
	defer cancel()
	a := s.begin("Client.Watch", s.names...)
	var last error
	for status, err := range s.process.Watch(ctx, s.names[0]) {
		last = err
		if err == nil {
			s.noteStatus(a.from, status)
		}
	}
	switch {
	case ctx.Err() != nil:
		last = nil
	case last == nil:
		last = errWatchEnded
	}
	s.end(a, last)
}

func (s scope) evict(r holdfast.Revocation, call func() error) {
	a := s.begin(s.verb.calls[0], s.names...)
	s.end(a, call())
	enter(&s.ledger, &s.evictions, &eviction{a, r})
	s.tempt()
}

func (s scope) revoke() {
	s.evict(holdfast.Revocation{}, func() error { return s.process.Revoke(s.ctx, s.names[0]) })
}

func (s scope) forceRelease() {
	s.evict(holdfast.Revocation{Force: true}, func() error { return s.process.ForceRelease(s.ctx, s.names[0]) })
}

func (s scope) revokeHolders() {
	r := holdfast.Revocation{Force: s.oneIn(2), SpareForeign: s.oneIn(2)}
	if s.held != nil && s.oneIn(2) {
		r.Fence = s.held[0].fence
	} else if s.held != nil {
		r.Owner = s.held[0].first.attempt.owner
	}
	s.evict(r, func() error { return errOf(s.process.RevokeHolders(s.ctx, s.names[0], r)) })
}

func (s scope) forget() {
	a := s.begin("Client.Forget", s.names...)
	s.end(a, s.process.Forget(s.ctx, s.names[0]))
}

// shutDown comes from outside the program, like a signal: nothing waits for it.
func (s scope) shutDown() {
	if !s.replace(s.process) {
		return
	}
	limit := s.upToOneOf(time.Second, ttl, 3*ttl, 3*ttl)
	s.goroutines.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		s.ctx = ctx
		a := enter(&s.ledger, &s.shutdowns, s.begin("Client.Shutdown"))
		s.end(a, s.process.Shutdown(ctx))
	})
}

func (s scope) closeClient() {
	if s.replace(s.process) {
		a := s.begin("Client.Close")
		s.end(a, s.process.Close())
	}
}

func (s scope) breakLink() {
	if !s.calm && s.whole.Err() == nil {
		s.strike(s.process.host, pick(s.dice, append([]linkFault{serverFull}, linkFaults...)...), s.dice)
	}
}

// tempt follows a step that has ended another's lease. A recovery window is that holder's chance to put it back.
func (s scope) tempt() {
	if s.recovery != noRecovery && s.oneIn(4) {
		s.upsetServer()
	}
}

// upsetServer loses data only where recovery makes up for it.
func (s scope) upsetServer() {
	kind := restartComplete
	if s.recovery != noRecovery && !s.oneIn(3) {
		kind = pick(s.dice, s.suddenLosses()...)
	}
	if s.whole.Err() == nil {
		s.loseData(kind, s.dice)
	}
}

func (r *run) newOwner() string { return fmt.Sprint("o", r.owners.Add(1)) }
