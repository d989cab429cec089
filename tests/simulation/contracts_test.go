package simulation

import (
	"errors"
	"slices"
	"time"

	"github.com/holdfast-go/holdfast"
)

// contracts are those of the guarantees page.
var contracts = []rule{
	{"a release is final", (*ledger).checkReleasesAreFinal},
	{"work starts on a live lease", (*ledger).checkWorkStartsLive},
	{"told to stop is not done", (*ledger).checkStoppedIsNotDone},
	{"a write says whether it ran", (*ledger).checkWrites},
	{"nesting never queues behind its own waiters", (*ledger).checkNesting},
	{"a limit is a limit", (*ledger).checkLimits},
	{"a holder hears", (*ledger).checkHoldersHear},
	{"Shutdown tells the truth", (*ledger).checkShutdowns},
	{"an outage passes", (*ledger).checkOutagesPass},
	{"shards settle", (*ledger).checkShardsSettle},
	{"overload passes", (*ledger).checkOverloadPasses},
}

// confirmedReleases returns the releases and forced releases that their callers were told had worked.
func (l *ledger) confirmedReleases() []*giveBack {
	confirmed := where(l.releases, func(g *giveBack) bool { return g.confirmed })
	for _, t := range l.turns {
		// Do keeps quiet about a release that failed, so its word counts only on a sound link.
		a := t.attempt
		releasing := period{t.to, a.to}
		for _, h := range t.handles {
			sound := l.faults.spared(h.host(), period{t.to - afterEffect, a.to})
			if h.attempt == a && h.detached > t.to && a.err == nil && h.to == t.to && errors.Is(h.cause, holdfast.ErrReleased) && sound {
				confirmed = append(confirmed, &giveBack{period: releasing, grantID: h.grantID, process: a.process, confirmed: true})
			}
		}
	}
	for _, e := range where(l.evictions, func(e *eviction) bool { return e.Force && e.err == nil }) {
		for _, h := range l.handles {
			if h.first == h && e.matches(h) && l.stands(h.grantID, e.from) {
				confirmed = append(confirmed, &giveBack{period: e.period, grantID: h.grantID, process: e.process, confirmed: true})
			}
		}
	}
	return confirmed
}

func (l *ledger) checkReleasesAreFinal() {
	for _, g := range l.confirmedReleases() {
		for _, s := range l.staysOf(g.grantID) {
			at := max(s.from, g.to)
			if l.stands(g.grantID, at) && !l.faults.mayHaveLost(g.period, at) {
				l.breach(at, g.name, "the grant holds after %v", g)
			}
		}
		for _, h := range l.handlesOf(g.grantID) {
			if h.attempt.process == g.process && h.from < g.from && h.to > g.to {
				l.breach(g.to, g.name, "%v, after %v", h, g)
			}
		}
	}
}

func (l *ledger) checkWorkStartsLive() {
	for _, t := range l.turns {
		// A lease that an outer call holds may end in the very instant in which it is entered again.
		raced := t.handles[0].attempt != t.attempt && t.handles[0].to == t.from
		if t.leaseErr != nil && !raced {
			l.breach(t.from, t.handles[0].name, "%v, having begun with %v", t, t.leaseErr)
		}
		if t.attempt.process.stopping < t.from && t.ctxErr == nil {
			l.breach(t.from, t.handles[0].name, "%v, having begun with a live context on a client that is stopping", t)
		}
	}
}

func (l *ledger) checkStoppedIsNotDone() {
	successes := where(l.stays, func(s *stay) bool { return s.kind == storedSuccess })
	for _, t := range where(l.turns, func(t *turn) bool { return t.attempt.call == "Client.Once" }) {
		h := t.handles[0]
		recorded := slices.ContainsFunc(successes, func(s *stay) bool { return s.grantID == h.grantID })
		givesCause := errors.Is(t.attempt.err, t.stopCause) || h.to < t.to && errors.Is(t.attempt.err, h.cause)
		switch {
		case recorded && (t.stopCause != nil || t.result != nil):
			l.breach(t.attempt.to, h.name, "a success is recorded, and %v", t)
		case t.stopCause != nil && t.result == nil && !givesCause:
			l.breach(t.attempt.to, h.name, "Once returns %v, and %v", t.attempt.err, t)
		}
	}
	for _, a := range where(l.attempts, func(a *attempt) bool { return a.skipped }) {
		justifies := func(s *stay) bool {
			first := successes[slices.IndexFunc(successes, func(other *stay) bool { return other.grantID == s.grantID })]
			recent := l.grantedAt(s.grantID)+a.window+time.Millisecond >= a.from
			return s.name == a.names[0] && s.touches(a.period) && (recent || first.from >= a.from)
		}
		if !slices.ContainsFunc(successes, justifies) {
			l.breach(a.to, a.names[0], "no run has succeeded for %v", a)
		}
	}
}

func (l *ledger) checkWrites() {
	for _, w := range l.writes {
		runs := where(l.stays, func(s *stay) bool { return s.kind == storedData && s.name == w.key })
		if len(runs) == 0 {
			if w.err == nil {
				l.breach(w.to, w.names[0], "nothing was written by %v", w)
			}
			continue
		}
		ran := runs[0].from
		switch {
		case slices.ContainsFunc(runs, func(s *stay) bool { return s.fence > 1 }):
			l.breach(ran, w.names[0], "it has run twice: %v", w)
		case w.err != nil && !errors.Is(w.err, holdfast.ErrInDoubt):
			l.breach(ran, w.names[0], "it has run: %v", w)
		case ran > w.to && l.faults.cutOff(w.process.host, w.period) == 0:
			l.breach(ran, w.names[0], "it has run only now: %v", w)
		}
		for _, h := range w.guards {
			if !slices.ContainsFunc(l.staysOf(h.grantID), func(s *stay) bool { return s.touches(instant(ran)) }) {
				l.breach(ran, h.name, "it has run without the lock: %v", w)
			}
		}
	}
}

// mayGoFirst is for how long an attempt surely has the right of a nested call on a lock.
func (l *ledger) mayGoFirst(a *attempt, name string) (until time.Duration) {
	for _, h := range a.nestsIn(name) {
		inTurn := h.first == h && len(h.attempt.nestsIn(name)) == 0
		if inTurn && h.attempt.process == a.process {
			until = max(until, l.protected(h).to)
		}
	}
	return until
}

// fits reports whether the holders that the server had at any time in the period leave room for the attempt.
func (l *ledger) fits(a *attempt, name string, p period) bool {
	permits, limit := a.permits, slices.Min(l.limitsIn(a, p))
	for _, s := range l.stays {
		if s.name == name && s.isGrant() && s.touches(p) {
			if s.mode != a.mode || a.mode == holdfast.ModeExclusive {
				return false
			}
			permits, limit = permits+s.permits, min(limit, s.limit)
		}
	}
	return a.mode == holdfast.ModeShared || permits <= limit
}

func (l *ledger) checkNesting() {
	for _, a := range l.attempts {
		name, soon := a.names[0], period{a.from, a.from + moment}
		if len(a.names) > 1 && !a.isPool() || a.call == "Client.Resume" || a.isShards() || a.replicated {
			continue
		}
		wanted := min(a.cancelled, a.process.stopping, l.mayGoFirst(a, name)) > soon.to
		undisturbed := l.faults.spared(a.process.host, period{a.from - ttl - time.Second, soon.to}) && !l.mayRecover(soon)
		granted := slices.ContainsFunc(l.stays, func(s *stay) bool { return s.takes() && s.owner == a.owner && s.from <= soon.to })
		reentered := a.reentrant && a.answered == a.from && !errors.Is(a.err, holdfast.ErrLocked)
		if wanted && undisturbed && l.fits(a, name, soon) && !granted && !reentered {
			l.breach(soon.to, name, "it fits beside the holders, and is not let in: %v", a)
		}
	}
	l.overtakings(func(grant, _ *stay, winner, waiter *attempt) {
		if l.mayGoFirst(waiter, grant.name) > grant.from && len(winner.nestsIn(grant.name)) == 0 {
			l.breach(grant.from, grant.name, "%v has gone ahead of the nested %v", winner, waiter)
		}
	})
}

// limitAllowance is how long a call for a lock may take beyond its wait, apart from the time spent in observers.
const limitAllowance = 5 * time.Second

func (l *ledger) checkLimits() {
	for _, a := range l.attempts {
		if a.isShards() {
			continue // they wait for no one lock
		}
		limit := min(a.from+a.wait, a.cancelled, max(a.from, a.process.stopping))
		if due := limit + limitAllowance + l.stalled(a, period{a.from, a.answered}); a.answered > due {
			l.breach(due, a.names[0], "it has yet to return: %v", a)
		}
	}
}

func (a *attempt) isShards() bool { return a.call == "shards.Run" || a.call == "shards.Follow" }

// hearingLimit is "about a second".
const hearingLimit = 1500 * time.Millisecond

func (l *ledger) checkHoldersHear() {
	for _, h := range l.handles {
		revocations := where(l.staysOf(h.grantID), func(s *stay) bool { return s.kind == storedRevoked })
		if len(revocations) > len(l.servers)/2 {
			revoked := revocations[len(l.servers)/2].from
			due := max(revoked, h.from) + hearingLimit
			if h.to > due && l.faults.spared(h.host(), period{revoked - afterEffect, due}) {
				l.breach(due, h.name, "it was revoked at %.4f, and %v", revoked.Seconds(), h)
			}
		}
		for _, e := range l.evictions {
			missed := !e.Force && len(revocations) == 0 && !l.faults.mayHaveLost(e.period, e.to)
			if e.err == nil && e.matches(h) && l.protected(h).covers(e.period) && missed {
				l.breach(e.to, h.name, "%v has missed that %v", e, h)
			}
		}
	}
}

func (l *ledger) checkShutdowns() {
	for _, shutdown := range l.shutdowns {
		if shutdown.err != nil {
			if shutdown.ctxErr == nil || !errors.Is(shutdown.err, shutdown.ctxErr) {
				l.breach(shutdown.to, "", "it has not gone on until its context ended: %v", shutdown)
			}
			continue
		}
		for _, s := range where(l.stays, (*stay).takes) {
			a, at := l.attemptsOf(s.owner)[0], max(s.from, shutdown.to)
			undone := l.faults.mayHaveLost(period{a.from, at}, at) && s.from > l.grantedAt(s.grantID)+moment
			handles := where(l.handlesOf(s.grantID), func(h *handle) bool { return h.attempt.process == shutdown.process })
			isItsOwn := a.process == shutdown.process || len(handles) > 0
			detached := slices.ContainsFunc(handles, func(h *handle) bool { return h.detached <= shutdown.to })
			isLeft := s.to >= at && l.stands(s.grantID, at) // what old data brings back is another stay
			if isItsOwn && isLeft && !detached && !undone {
				l.breach(at, s.name, "%v, and %v", shutdown, s)
			}
		}
	}
}

func (l *ledger) checkOutagesPass() {
	for _, a := range l.acts {
		outage := errors.Is(a.err, holdfast.ErrUnavailable) && a.ctxErr == nil && !errors.Is(a.err, errWork)
		if outage && !l.mayGiveUp(a) {
			l.breach(a.to, a.names[0], "it has given up: %v", a)
		}
	}
}

// mayGiveUp reports whether a call that ended for want of a server was entitled to.
func (l *ledger) mayGiveUp(call *act) bool {
	const silenceLimit = 20 * time.Second
	a, rejected := call.attempt, errors.Is(call.err, holdfast.ErrRejected)
	switch {
	case call.call == "Client.Watch":
		return rejected
	case a == nil, a.call == "Client.Resume", a.replicated:
		return true
	case a.isShards(), a.call == "Client.Lead":
		// It knows that the server has taken a request if the reply came through.
		admitted := slices.ContainsFunc(l.stays, func(s *stay) bool {
			return s.owner == a.owner && !l.isQuorum() && l.faults.spared(a.process.host, period{a.from, s.from + moment})
		})
		return rejected && !admitted && a.answered == a.to || !a.isShards() && a.to >= a.from+a.wait
	}
	ran := a.answered < a.to // so the error is that of recording a success
	return rejected || ran || a.to >= a.from+min(a.wait, silenceLimit)
}
