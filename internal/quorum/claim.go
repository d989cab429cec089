package quorum

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/tasks"
)

// A claim is a [store.Claim]. A quorum has no queue, so each request is an attempt of its own, under a new id.
type claim struct {
	quorum  *Quorum
	request store.Request
	// waits says that the caller would queue, and so takes a place in the client's line.
	waits     bool
	place     place
	latestAsk atomic.Int64 // its number

	mu     sync.Mutex
	latest *attempt // nil if that has failed
	// undoing are the attempts that have failed, until a majority has confirmed their end.
	undoing []*attempt
}

// An attempt is one id's claims, by server.
type attempt struct {
	id    string
	parts []*protocol.Claim
}

// Open is part of [store.Store].
func (q *Quorum) Open(request store.Request) store.Claim {
	c := &claim{quorum: q, request: request, waits: request.Queue}
	c.request.Queue = false
	return c
}

// Try is part of [store.Store]. It sends nothing.
func (q *Quorum) Try(request store.Request) store.Tried { return store.Tried{Claim: q.Open(request)} }

// TryAll is part of [store.Store].
func (q *Quorum) TryAll(requests []store.Request) (tried []store.Tried) {
	for _, request := range requests {
		tried = append(tried, q.Try(request))
	}
	return tried
}

// EndUsual is part of [store.Store]. It sends nothing.
func (*Quorum) EndUsual(claims []store.Claim, _ []store.Ending) []bool {
	return make([]bool, len(claims))
}

// Attach is part of [store.Store].
func (q *Quorum) Attach(id string, request store.Request) store.Claim {
	a := &attempt{id: id}
	for _, server := range q.servers {
		a.parts = append(a.parts, server.AttachAs(id, request))
	}
	return &claim{quorum: q, request: request, latest: a}
}

func (c *claim) parts() []*protocol.Claim {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest == nil {
		return nil
	}
	return c.latest.parts
}

// Ask undoes the latest attempt, and makes another, unless the head of the client's line asks for this claim too.
func (c *claim) Ask(ask store.Ask, listener store.Listener) {
	c.latestAsk.Store(int64(ask.Number))
	if refusal := c.quorum.lines.refusalFor(c.request.Key, &c.place); refusal != nil && c.parts() == nil {
		listener.Hear(store.Answer{Verdict: store.Locked, Number: ask.Number, Refusal: refusal})
		return
	}
	a := &attempt{id: protocol.NewID()}
	for _, server := range c.quorum.servers {
		a.parts = append(a.parts, server.OpenAs(a.id, c.request))
	}
	c.mu.Lock()
	earlier := c.latest
	c.latest = a
	c.mu.Unlock()
	if earlier != nil {
		c.undo(earlier, nil)
	}

	grants := newVote(c.quorum, func(answer store.Answer) bool { return answer.Verdict == store.Granted })
	for server, part := range a.parts {
		part.Ask(store.Ask{Number: 1}, voter{grants, server})
	}
	go func() {
		answer := c.conclude(a, grants, ask.Number)
		if answer.Verdict != store.Granted {
			// The answer waits for the servers that have granted, so that the next attempt does not run into this one.
			c.undo(a, grants.yes).Wait(splitPatience)
		}
		if c.waits && c.latestAsk.Load() == int64(ask.Number) {
			c.quorum.lines.note(c.request.Key, &c.place, listener, answer)
		}
		answer.Number = ask.Number
		listener.Hear(answer)
	}()
}

// A voter casts one server's answer.
type voter struct {
	vote   *vote[store.Answer]
	server int
}

func (v voter) Hear(answer store.Answer) { v.vote.cast(v.server, answer, answer.Fault) }

// conclude waits for a majority of grants, and then stores the greatest of their fences on a majority that still has
// this grant. Any later majority shares a server with that one, and so sees a greater fence.
func (c *claim) conclude(a *attempt, grants *vote[store.Answer], number int) store.Answer {
	grants.count(grants.decided)
	switch {
	case grants.carried():
	case grants.quorate() || grants.defeated():
		return store.Answer{Verdict: store.Locked, Refusal: refusal(&grants.tally, number, time.Since(grants.began))}
	default:
		return store.Answer{Fault: grants.fault()}
	}

	token := store.Token{ID: a.id, Terms: c.request.Terms}
	for _, b := range grants.yes {
		token.Fence = max(token.Fence, b.value.Fence)
	}
	adoptions := newVote(c.quorum, isHeld)
	go func() {
		for b := range grants.everyBallot() {
			if b.value.Verdict == store.Granted {
				a.parts[b.server].Adopt(token, 0, func(standing store.Standing, fault *store.Fault) { adoptions.cast(b.server, standing, fault) })
			} else {
				adoptions.box <- ballot[store.Standing]{server: b.server, value: store.Gone}
			}
		}
	}()

	adoptions.count(adoptions.decided)
	switch {
	case adoptions.carried():
		return store.Answer{Verdict: store.Granted, ID: token.ID, Fence: token.Fence}
	case adoptions.defeated():
		return store.Answer{Fault: &store.Fault{Err: errors.New("the grant was gone before its fence was stored")}}
	}
	return store.Answer{Fault: adoptions.fault()}
}

// refusal names a holder if any server does, and otherwise the first of the recovering servers to open.
func refusal(t *tally[store.Answer], attempts int, took time.Duration) *store.Refusal {
	var chosen *store.Refusal
	for _, b := range t.no {
		if theirs := b.value.Refusal; theirs != nil && saysMore(theirs, chosen) {
			chosen = theirs
		}
	}
	merged := *cmp.Or(chosen, &store.Refusal{Holders: -1})
	if merged.Recovering {
		merged.Pause = retry.Jitter(recoveryPollGap)
	} else if len(t.yes) > 0 {
		merged.Pause = pauseAfterSplit(attempts, took)
	}
	return &merged
}

func saysMore(refusal, than *store.Refusal) bool {
	if than == nil {
		return true
	}
	return than.Recovering && (!refusal.Recovering || refusal.Remaining < than.Remaining)
}

// recoveryPollGap is short of the window, since a server that is down may be back sooner.
const recoveryPollGap = 500 * time.Millisecond

// pauseAfterSplit thins out the contenders. While each server is taken again as soon as an attempt is undone, none
// gets a majority, so the pause is in units of how long an attempt takes.
func pauseAfterSplit(attempts int, took time.Duration) time.Duration {
	const maxPause = 2 * time.Second
	return 1 + rand.N(min(took<<min(1+attempts, 7), maxPause)+1)
}

// undo ends an attempt in the background. The result counts that work on the servers that have granted.
func (c *claim) undo(a *attempt, granted []ballot[store.Answer]) *tasks.Group {
	c.mu.Lock()
	if c.latest == a {
		c.latest = nil
	}
	c.undoing = append(c.undoing, a)
	c.mu.Unlock()

	onGranters := new(tasks.Group)
	hasGranted := make([]bool, len(a.parts))
	for _, b := range granted {
		hasGranted[b.server] = true
		onGranters.Begin()
	}
	endings := newVote(c.quorum, always[store.Standing])
	endings.askEach(func(server int) (store.Standing, *store.Fault) {
		if hasGranted[server] {
			defer onGranters.End()
		}
		return a.parts[server].End(store.Ending{})
	})
	go func() {
		endings.countPatiently()
		if endings.carried() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.undoing = slices.DeleteFunc(c.undoing, func(other *attempt) bool { return other == a })
		}
	}()
	return onGranters
}

// attempts returns those that may have a majority, the latest first.
func (c *claim) attempts() []*attempt {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest == nil {
		return slices.Clone(c.undoing)
	}
	return append([]*attempt{c.latest}, c.undoing...)
}

// GoneBy is when no attempt can have a majority any more.
func (c *claim) GoneBy() (latest time.Time) {
	for _, a := range c.attempts() {
		var ends []time.Time
		for _, part := range a.parts {
			ends = append(ends, part.GoneBy())
		}
		slices.SortFunc(ends, time.Time.Compare)
		if end := ends[(len(ends)-1)/2]; end.After(latest) {
			latest = end
		}
	}
	return latest
}

// Listen takes any one server's word: ending a lease is always safe.
func (c *claim) Listen(listener store.Listener) {
	for _, part := range c.parts() {
		part.Listen(listener)
	}
}

// Watch is part of [store.Claim].
func (*claim) Watch(func()) bool { return false }

// Renew renews on every server. If a majority confirms, the key is put back on those that do not have it.
func (c *claim) Renew(renewal store.Renewal, done func(store.Standing, *store.Fault)) {
	parts := c.parts()
	renewals := newVote(c.quorum, isHeld)
	for server, part := range parts {
		part.Renew(renewal, func(standing store.Standing, fault *store.Fault) { renewals.cast(server, standing, fault) })
	}
	go func() {
		// The lease may hang on the slowest server, and the next renewal does not wait for this one.
		renewals.countPatiently()
		done(standingOf(&renewals.tally))
		if !renewals.carried() {
			return
		}
		for b := range renewals.everyBallot() {
			if b.value == store.Gone {
				parts[b.server].Adopt(renewal.Token, renewal.TTL, func(store.Standing, *store.Fault) {})
			}
		}
	}()
}

func standingOf(renewals *tally[store.Standing]) (store.Standing, *store.Fault) {
	someSay := func(standing store.Standing) bool {
		return slices.ContainsFunc(renewals.counted(), func(b ballot[store.Standing]) bool { return b.value == standing })
	}
	switch {
	case renewals.carried() && someSay(store.Restored):
		return store.Restored, nil
	case renewals.carried():
		return store.Held, nil
	case someSay(store.Revoked):
		return store.Revoked, nil
	case renewals.defeated():
		return store.Gone, nil
	}
	return "", renewals.fault()
}

// End ends the claim on every server. It reports Gone if the grant cannot have had a majority.
func (c *claim) End(ending store.Ending) (store.Standing, *store.Fault) {
	ending.AnyFence = true // a slow server may still have its own fence in place of the agreed one
	c.quorum.lines.leave(c.request.Key, &c.place)
	attempts := c.attempts()
	if ending.Worked() {
		defer c.quorum.lines.announceRelease(c.request.Key)
		attempts = attempts[:1] // it had a majority after all the others
	}
	standing := store.Gone
	for _, a := range attempts {
		endings := newVote(c.quorum, isHeld)
		endings.askEach(func(server int) (store.Standing, *store.Fault) { return a.parts[server].End(ending) })
		endings.count(endings.decided) // the slower servers go on in the background
		switch {
		case endings.defeated():
		case endings.quorate():
			standing = store.Held
		default:
			return "", endings.fault()
		}
	}
	return standing, nil
}
