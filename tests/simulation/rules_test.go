package simulation

import (
	"errors"
	"io"
	"slices"
	"time"

	"github.com/holdfast-go/holdfast"
)

// promises are the six of the guarantees page.
var promises = []rule{
	{"one holder", (*ledger).checkOneHolder},
	{"the holder is told first", (*ledger).checkToldFirst},
	{"every grant is fenced", (*ledger).checkFences},
	{"first come, first served", (*ledger).checkOrder},
	{"nothing piles up", (*ledger).checkNothingPilesUp},
	{"it is still a SETNX lock", (*ledger).checkSETNX},
}

// habits are what the calls' own documentation says.
var habits = []rule{
	{"no lease is lost without a cause", (*ledger).checkLosses},
	{"no error comes without a cause", (*ledger).checkErrors},
	{"a status has every holder", (*ledger).checkReadings},
	{"no waiter sleeps at a free lock", (*ledger).checkIdleLocks},
	{"a queue keeps its bound", (*ledger).checkQueueBounds},
	{"a share has its caller's limit", (*ledger).checkShareLimits},
	{"no window comes without a loss", (*ledger).checkWindows},
	{"a revoked function keeps its lock", (*ledger).checkRevokedWork},
	{"a lease is wanted just when it keeps a waiter out", (*ledger).checkVigils},
	{"Once runs once", (*ledger).checkOnceRunsOnce},
}

const (
	// giveBackLimit is how long a caller that leaves tries to tell the server.
	giveBackLimit = 5 * time.Second
	// moment is a few round trips on a link with no fault.
	moment = 100 * time.Millisecond
	// afterEffect is how long a client may take to notice that a fault has broken a connection, and to replace it.
	afterEffect = 5 * time.Second
)

// matches reports whether the eviction is meant for the handle's grant, should it find that.
func (e *eviction) matches(h *handle) bool {
	return e.names[0] == h.name && (e.Fence == 0 || e.Fence == h.fence) && (e.Owner == "" || e.Owner == h.first.attempt.owner)
}

// mayHaveHit reports whether the eviction may have found the handle's grant.
func (l *ledger) mayHaveHit(e *eviction, h *handle) bool {
	return e.matches(h) && slices.ContainsFunc(l.stays, func(s *stay) bool {
		// On a quorum, a grant has a fence of each server's own at first.
		same := s.grantID == h.grantID || l.isQuorum() && s.name == h.name && s.owner == h.first.attempt.owner
		return same && s.takes() && s.touches(e.period)
	})
}

// takenAway is when somebody first set about freeing a handle's grant, by force or through another handle or its
// token. From then on the promises do not hold for it.
func (l *ledger) takenAway(h *handle) time.Duration {
	first := never
	for _, e := range l.evictions {
		if e.Force && l.mayHaveHit(e, h) {
			first = min(first, e.from)
		}
	}
	for _, g := range l.releases {
		if g.grantID == h.grantID {
			first = min(first, g.from)
		}
	}
	return first
}

// protected is the time for which a handle's caller could count on the lock.
func (l *ledger) protected(h *handle) period {
	return period{h.from, min(h.to, l.takenAway(h), h.beyondRecovery)}
}

func (t *terms) conflictsWith(other *terms) bool {
	return t.mode != other.mode || t.mode == holdfast.ModeExclusive
}

// limitOf is the limit that a semaphore's share was granted under. checkShareLimits holds that against the caller's.
func (l *ledger) limitOf(h *handle) int {
	if stays := l.staysOf(h.grantID); len(stays) > 0 {
		return stays[0].limit
	}
	return h.attempt.limit
}

func (l *ledger) checkOneHolder() {
	for _, h := range l.handles {
		if l.protected(h).to <= h.from {
			continue
		}
		if h.attempt.replicated {
			l.breach(h.from, h.name, "no replica has the grant of %v", h)
		}
		permits, limit := h.attempt.permits, l.limitOf(h)
		counted := map[grantID]bool{h.grantID: true}
		for _, other := range l.handles {
			if other.name != h.name || counted[other.grantID] || other.from > h.from || l.protected(other).to <= h.from {
				continue
			}
			counted[other.grantID] = true
			permits, limit = permits+other.attempt.permits, min(limit, l.limitOf(other))
			if h.attempt.conflictsWith(&other.attempt.terms) || h.attempt.mode == holdfast.ModeSemaphore && permits > limit {
				l.breach(h.from, h.name, "%v, beside %v", h, other)
			}
		}
	}
}

// checkToldFirst looks for a grant that left the server while its holder counted on it.
func (l *ledger) checkToldFirst() {
	for _, h := range l.handles {
		protected := l.protected(h)
		for _, s := range l.staysOf(h.grantID) {
			gone := protected.from < s.to && s.to < protected.to && !l.stands(h.grantID, s.to)
			if gone && !l.faults.mayHaveLost(period{h.first.attempt.from, s.to}, s.to) {
				l.breach(s.to, h.name, "the lock is free, and %v", h)
			}
		}
	}
	for _, t := range l.turns {
		stop := min(t.attempt.cancelled, t.attempt.process.stopping)
		for _, h := range t.handles {
			stop = min(stop, h.to)
		}
		if stop < t.to && t.stopCause == nil && t.from < t.to {
			l.breach(stop, t.handles[0].name, "its context should have ended: %v", t)
		}
	}
}

func (l *ledger) checkFences() {
	grants := where(l.handles, func(h *handle) bool { return h.first == h })
	for i, h := range grants {
		for _, earlier := range grants[:i] {
			if earlier.name != h.name || earlier.fence < h.fence {
				continue
			}
			// Holders that fit together may hear of their grants in any order, and so may one whose grant is over.
			inOrder := h.attempt.conflictsWith(&earlier.attempt.terms) && l.protected(h).to > h.from
			if earlier.fence == h.fence || inOrder || earlier.from < l.attemptsOf(h.attempt.owner)[0].from {
				l.breach(h.from, h.name, "%v, after %v", h, earlier)
			}
		}
	}
}

func (a *attempt) isPool() bool { return a.call == "Client.AcquireAny" || a.call == "Client.DoAny" }

// nestsIn returns the leases on a lock that the attempt's context carried, and that were live when it began.
func (a *attempt) nestsIn(name string) []*handle {
	return where(a.carried, func(h *handle) bool { return h.name == name && h.to >= a.from })
}

// waiting is for how long the owner of a place went on wanting the lock without being granted it. It ends early if
// the waiter may have been out of reach.
func (l *ledger) waiting(place *stay, a *attempt) period {
	end := min(a.to-moment, a.cancelled, a.from+a.wait, a.process.stopping)
	for _, s := range l.stays {
		if s.isGrant() && s.owner == a.owner && (s.name == place.name || a.isPool()) && s.to >= place.from {
			end = min(end, s.from)
		}
	}
	for _, e := range l.faults.touching(a.process.host, period{a.from - afterEffect, end}) {
		end = min(end, e.from)
	}
	for _, s := range l.stalls {
		if s.attempt.owner == a.owner && s.to > place.from {
			end = min(end, s.from-moment)
		}
	}
	return period{place.from, end}
}

// overtakings calls found for each grant that was made while another caller waited in the queue, in order of time.
func (l *ledger) overtakings(found func(grant, place *stay, winner, waiter *attempt)) {
	places := where(l.stays, func(s *stay) bool { return s.kind == storedPlace })
	for _, grant := range l.stays {
		if grant.kind != storedHeld || l.staysOf(grant.grantID)[0] != grant {
			continue
		}
		for _, place := range places {
			if place.name != grant.name || place.from >= grant.from {
				continue
			}
			waiter := l.attemptsOf(place.owner)[0]
			if grant.from < l.waiting(place, waiter).to {
				found(grant, place, l.attemptsOf(grant.owner)[0], waiter)
			}
		}
	}
}

// advance is the head start that the attempt has in the queue.
func (a *attempt) advance() time.Duration {
	if a.wait <= 0 {
		return 0
	}
	return a.headStart
}

func (l *ledger) checkOrder() {
	outOfTurn := map[grantID]bool{}
	l.overtakings(func(grant, place *stay, winner, waiter *attempt) {
		if winner.from-winner.advance() <= place.from-waiter.advance() {
			return
		}
		outOfTurn[grant.grantID] = true
		// Only a lease that was granted in its turn lets a nested call go first.
		if !slices.ContainsFunc(winner.nestsIn(grant.name), func(h *handle) bool { return !outOfTurn[h.grantID] }) {
			l.breach(grant.from, grant.name, "%v has overtaken %v", winner, waiter)
		}
	})
}

// checkNothingPilesUp looks for keys with no TTL, and for locks that stayed taken after their callers had left.
func (l *ledger) checkNothingPilesUp() {
	for key, at := range l.immortal {
		l.breach(at, key, "%q has no TTL", key)
	}
	for _, s := range where(l.stays, (*stay).takes) {
		leaver, left := l.leaving(s)
		if s.to <= max(left.to, s.from)+giveBackLimit {
			continue
		}
		if l.isDetached(s.grantID) {
			continue
		}
		began := l.attemptsOf(s.owner)[0].from
		outOfReach := l.faults.cutOff(leaver.host, period{left.from, left.to + giveBackLimit}) > 0
		undone := l.faults.mayHaveLost(period{began, s.from}, s.from)
		// A late request is barred by its own handle's release, and a detached handle makes none.
		unbarred := slices.ContainsFunc(l.handles, func(h *handle) bool {
			return h.attempt.owner == s.owner && h.name == s.name && h.grantID != s.grantID && h.detached < s.from
		})
		// A restart in a burst has every release sent again, and over the narrow link the last of them take longer.
		backlogged := l.attemptsOf(s.owner)[0].rushes && !l.faults.spared(nil, period{0, s.to}) && s.to < s.expires
		if !outOfReach && !undone && !unbarred && !backlogged {
			l.breach(max(left.to, s.from)+giveBackLimit, s.name, "the lock is taken with no holder: %v", s)
		}
	}
}

// isDetached reports whether a grant was left taken on purpose, and no release of it has been confirmed since.
func (l *ledger) isDetached(grant grantID) bool {
	released := slices.ContainsFunc(l.releases, func(g *giveBack) bool { return g.grantID == grant && g.confirmed })
	return !released && slices.ContainsFunc(l.handlesOf(grant), func(h *handle) bool { return h.detached < never })
}

// leaving returns who first gave up a grant, and when. For one that no caller got, that is the last call of its owner.
func (l *ledger) leaving(s *stay) (*process, period) {
	frees := func(g *giveBack) bool { return g.grantID == s.grantID && (g.via == nil || g.via.detached > g.from) }
	if i := slices.IndexFunc(l.releases, frees); i >= 0 {
		return l.releases[i].process, l.releases[i].period
	}
	attempts := l.attemptsOf(s.owner)
	left := attempts[0].period
	for _, a := range attempts {
		left.to = max(left.to, a.to)
	}
	// On a quorum, a slow server may have the grant of a holder under another fence.
	for _, h := range l.handles {
		if h.first.attempt.owner == s.owner && h.name == s.name && (l.isQuorum() || h.grantID == s.grantID) {
			left.to = max(left.to, l.takenAway(h))
		}
	}
	return attempts[0].process, left
}

func (l *ledger) checkSETNX() {
	for _, f := range l.foreign {
		forced := slices.ContainsFunc(l.evictions, func(e *eviction) bool {
			// The client always writes the same value, so a request that is late may free a later hold.
			late := !l.faults.spared(e.process.host, e.period) && e.from < f.to
			return e.Force && !e.SpareForeign && e.names[0] == f.name && (e.touches(f.period) || late)
		})
		for _, h := range l.handles {
			if h.name == f.name && l.protected(h).overlaps(f.period) && !forced {
				l.breach(max(h.from, f.from), h.name, "a SETNX client has the lock in %v, and %v", f.period, h)
			}
		}
	}
}

func (l *ledger) checkLosses() {
	for _, h := range l.handles {
		a := h.attempt
		if a.maxHold > 0 && h.to > h.from+a.maxHold {
			l.breach(h.from+a.maxHold, h.name, "its maximum hold is over, and %v", h)
		}
		if errors.Is(h.cause, holdfast.ErrLost) && !l.explainsLoss(h) {
			l.breach(h.to, h.name, "%v", h)
		}
	}
}

func (l *ledger) explainsLoss(h *handle) bool {
	a := h.attempt
	if errors.Is(h.cause, holdfast.ErrRevoked) {
		// A revocation also reaches a handle whose grant another has released, while a minimum hold keeps that.
		return slices.ContainsFunc(l.evictions, func(e *eviction) bool {
			return !e.Force && (l.mayHaveHit(e, h) || e.matches(h) && e.from <= h.to && l.takenAway(h) <= h.to)
		})
	}
	const shortestTTL = ttl / 2
	switch {
	case l.takenAway(h) <= h.to, h.beyondRecovery <= h.to:
	case a.maxHold > 0 && h.to >= a.from+a.maxHold:
	case a.fixed && h.to >= a.from+a.ttl*2/3:
	case l.faults.cutOff(h.host(), period{h.to - ttl, h.to}) >= shortestTTL/4:
	case l.stalled(a, period{a.from, h.from}) >= shortestTTL/4: // it is not renewed before its caller has it
	default:
		return false
	}
	return true
}

func (l *ledger) checkErrors() {
	for _, a := range l.acts {
		if a.err != nil && !l.explainsError(a) {
			l.breach(a.to, append(a.names, "")[0], "%v", a)
		}
	}
}

func (l *ledger) explainsError(a *act) bool {
	is := func(target error) bool { return errors.Is(a.err, target) }
	host, lately := a.process.host, period{a.from - afterEffect, a.to}
	replicated := a.attempt != nil && a.attempt.replicated
	switch {
	case is(errWork), a.ctxErr != nil && (is(a.ctxErr) || is(a.cause)):
		return true
	case is(holdfast.ErrClosed):
		return a.process.stopping <= a.to
	case is(holdfast.ErrLost), is(holdfast.ErrReleased):
		return true // checkLosses asks why
	case is(holdfast.ErrRejected):
		return l.faults.struck(host, serverFull, a.period) || replicated
	case is(holdfast.ErrRecovering):
		return l.mayRecover(a.period)
	case is(io.ErrClosedPipe):
		// go-redis checks a socket when it takes it from its pool, but cannot check a pipe.
		return !l.faults.spared(host, period{0, a.to})
	case is(holdfast.ErrUnavailable):
		return !l.faults.spared(host, lately) || replicated
	case is(holdfast.ErrDeadlock):
		return slices.ContainsFunc(a.names, func(name string) bool { return len(a.attempt.nestsIn(name)) > 0 })
	case is(holdfast.ErrQueueFull):
		others := where(l.stays, func(s *stay) bool {
			return s.kind == storedPlace && slices.Contains(a.names, s.name) && s.touches(a.period)
		})
		// Those who share a pool also wait in their client's own line.
		inLine := where(l.attemptsOf(a.attempt.owner), func(other *attempt) bool { return other.act != a && other.touches(a.period) })
		return a.attempt.maxWaiters > 0 && len(others)+len(inLine) >= a.attempt.maxWaiters
	case is(holdfast.ErrLocked) && a.attempt != nil:
		return a.to >= a.from+a.attempt.wait
	case is(holdfast.ErrLocked):
		return slices.ContainsFunc(l.foreign, func(f foreignHold) bool { return f.touches(a.period) })
	case is(errors.ErrUnsupported):
		return slices.ContainsFunc(l.writes, func(w *guardedWrite) bool {
			return w.act == a && w.guards[0].attempt.mode != holdfast.ModeExclusive
		})
	}
	return false
}

func (l *ledger) checkReadings() {
	for _, r := range l.readings {
		for _, h := range l.handles {
			listed := slices.ContainsFunc(r.Holders, func(holder holdfast.Holder) bool {
				return holder.Fence == h.fence || l.isOneServersFence(holder.Fence, h, r.period)
			})
			if h.name == r.Name && l.protected(h).covers(r.period) && !listed && r.Recovering == 0 {
				l.breach(r.to, r.Name, "%v has %+v, and %v", r.period, r.Holders, h)
			}
		}
	}
}

// isOneServersFence reports whether a server of a quorum still had that fence of its own for h's grant, while a fault
// may have kept another from answering.
func (l *ledger) isOneServersFence(fence int64, h *handle, during period) bool {
	hadIt := func(s *stay) bool {
		return s.grantID == grantID{h.name, fence} && s.owner == h.attempt.owner && s.touches(during)
	}
	wasStruck := func(reader *host) bool { return !l.faults.spared(reader, during) }
	return l.isQuorum() && slices.ContainsFunc(l.hosts, wasStruck) && slices.ContainsFunc(l.stays, hadIt)
}

// checkIdleLocks looks for a lock that stayed free while a waiter was in reach. Those ahead of it that have died or
// are stalled may take a poll's silence to be passed over.
func (l *ledger) checkIdleLocks() {
	const passOver = 2*time.Second + time.Second/2
	for _, place := range where(l.stays, func(s *stay) bool { return s.kind == storedPlace }) {
		a := l.attemptsOf(place.owner)[0]
		waiting := l.waiting(place, a)
		starts := []time.Duration{waiting.from}
		for _, s := range where(l.stays, func(s *stay) bool { return s.name == place.name && s.isGrant() }) {
			starts = append(starts, s.to+1)
		}
		for _, from := range starts {
			if idle := (period{from, from + passOver}); waiting.covers(idle) && l.isIdle(place.name, idle) {
				l.breach(idle.to, place.name, "the lock is free in %v, and this waits: %v", idle, a)
			}
		}
	}
}

// isIdle reports whether nothing kept a lock from being granted in the period.
func (l *ledger) isIdle(name string, p period) bool {
	blocked := slices.ContainsFunc(l.stays, func(s *stay) bool {
		if s.name != name || !s.touches(p) {
			return false
		}
		return s.isGrant() || s.kind == storedPlace && l.attemptsOf(s.owner)[0].limits != nil
	})
	foreign := slices.ContainsFunc(l.foreign, func(f foreignHold) bool { return f.name == name && f.touches(p) })
	return !blocked && !foreign && !l.mayRecover(p)
}

// checkQueueBounds looks for a newcomer that was let into a full queue. A waiter that is passed over keeps its place
// but does not count, so this goes only by those that were in reach.
func (l *ledger) checkQueueBounds() {
	places := where(l.stays, func(s *stay) bool { return s.kind == storedPlace })
	for _, place := range places {
		a := l.attemptsOf(place.owner)[0]
		isNew := place.from < a.from+moment && l.faults.spared(a.process.host, period{a.from, place.from})
		joinsTheEnd := a.headStart == 0 && len(a.nestsIn(place.name)) == 0
		// A pool goes by the shortest of its queues.
		if a.maxWaiters == 0 || a.isPool() || !joinsTheEnd || !isNew {
			continue
		}
		ahead := where(places, func(other *stay) bool {
			return other.name == place.name && other.from < place.from && other.to > place.from && l.waiting(other, l.attemptsOf(other.owner)[0]).to > place.from
		})
		if len(ahead) >= a.maxWaiters {
			l.breach(place.from, place.name, "%d wait ahead of %v", len(ahead), a)
		}
	}
}

// checkShareLimits looks for a share whose limit its caller has not given within a heartbeat.
func (l *ledger) checkShareLimits() {
	for _, s := range l.stays {
		if s.mode != holdfast.ModeSemaphore || l.staysOf(s.grantID)[0] != s {
			continue
		}
		a := l.attemptsOf(s.owner)[0]
		asked := period{max(a.from, s.from-a.ttl/3-moment), s.from}
		if !l.faults.spared(a.process.host, period{a.from, s.from}) || l.stalled(a, period{a.from, s.from}) > 0 {
			asked.from = a.from
		}
		if !slices.Contains(l.limitsIn(a, asked), s.limit) {
			l.breach(s.from, s.name, "its limit is %d: %v", s.limit, a)
		}
	}
}

// limitsIn returns the limits that an attempt had at some time in the period.
func (l *ledger) limitsIn(a *attempt, p period) []int {
	limits := []int{a.limitAt(l.began.Add(p.to))}
	for at := p.from; at < p.to; at += limitLasts {
		limits = append(limits, a.limitAt(l.began.Add(at)))
	}
	return limits
}

// checkOnceRunsOnce looks for a run within the window of a success.
func (l *ledger) checkOnceRunsOnce() {
	runs := where(l.turns, func(t *turn) bool { return t.attempt.call == "Client.Once" })
	for _, success := range where(runs, func(t *turn) bool { return t.attempt.err == nil }) {
		first := success.handles[0]
		for _, again := range runs {
			second := again.handles[0]
			window := min(success.attempt.window, again.attempt.window)
			since := l.grantedAt(second.grantID) - l.grantedAt(first.grantID)
			if second.name != first.name || since <= 0 || again.from >= l.grantedAt(first.grantID)+window {
				continue
			}
			forgotten := slices.ContainsFunc(l.acts, func(a *act) bool {
				late := !l.faults.spared(a.process.host, a.period)
				return a.call == "Client.Forget" && a.names[0] == first.name && a.from <= again.from && (a.to >= success.to || late)
			})
			if !forgotten && !l.faults.mayHaveLost(period{success.to, success.attempt.to}, again.from) {
				l.breach(again.from, first.name, "%v, within the window of %v", again, success)
			}
		}
	}
}
