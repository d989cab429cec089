package simulation

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-go/holdfast"
)

// A ledger is the history of a run: what the callers did and were told, and what the servers had. It is judged once
// the run is over. Until then each entry is written by one goroutine, and the mutex guards the lists.
type ledger struct {
	*world
	faults         episodes
	recoveryWindow time.Duration
	serversEvict   bool

	mu        sync.Mutex
	acts      []*act
	attempts  []*attempt
	handles   []*handle
	turns     []*turn
	releases  []*giveBack
	evictions []*eviction
	writes    []*guardedWrite
	readings  []*reading
	vigils    []*vigil
	shutdowns []*act
	stalls    []stall
	foreign   []foreignHold

	// settled is when a fleet should be at rest.
	settled  period
	overload *burst

	audit
	breaches []breach
}

func enter[T any](l *ledger, list *[]T, entry T) T {
	l.mu.Lock()
	defer l.mu.Unlock()
	*list = append(*list, entry)
	return entry
}

func where[T any](list []T, keep func(T) bool) (kept []T) {
	for _, entry := range list {
		if keep(entry) {
			kept = append(kept, entry)
		}
	}
	return kept
}

// never is the time of what has not happened. There is room to add to it.
const never = time.Duration(math.MaxInt64 / 4)

// A period is in the world's time.
type period struct{ from, to time.Duration }

func instant(t time.Duration) period { return period{t, t} }

func (p period) touches(q period) bool { return p.from <= q.to && q.from <= p.to }

// overlaps leaves out a shared instant, within which the ledger knows no order.
func (p period) overlaps(q period) bool { return max(p.from, q.from) < min(p.to, q.to) }

func (p period) covers(q period) bool { return p.from <= q.from && q.to <= p.to }

func (p period) String() string {
	if p.to >= never {
		return fmt.Sprintf("[%.4f, never]", p.from.Seconds())
	}
	return fmt.Sprintf("[%.4f, %.4f]", p.from.Seconds(), p.to.Seconds())
}

// A process is one client. When it stops, another takes its place on the host.
type process struct {
	*holdfast.Client
	host *host
	name string
	// stopping is when Shutdown or Close was called.
	stopping time.Duration
}

// An act is one call of the API.
type act struct {
	period
	call    string
	names   []string
	process *process
	err     error
	// cancelled is when its context ended. ctxErr and cause are the context's when the call returned.
	cancelled     time.Duration
	ctxErr, cause error
	// attempt is set if the call is for a lock.
	attempt *attempt
}

func (a *act) String() string {
	text := fmt.Sprintf("%v %s calls %s%v", a.period, a.process.name, a.call, a.names)
	if a.attempt != nil {
		text += fmt.Sprintf(" as %s %v", a.attempt.owner, a.attempt.used)
	}
	if a.cancelled < a.to {
		text += fmt.Sprintf(", cancelled at %.4f", a.cancelled.Seconds())
	}
	return fmt.Sprintf("%s: %v", text, a.err)
}

// An attempt is a call for a lock.
type attempt struct {
	*act
	terms
	// owner leads from the server's keys back to the attempt. Only callers that share a pool have the same.
	owner string
	// carried are the leases in its context.
	carried []*handle
	// answered is when the call first entered its function, or else returned.
	answered time.Duration
	// window and skipped are for Once.
	window  time.Duration
	skipped bool
	// lists are the names that a fleet's worker is given last.
	lists []string
	// rushes says that the caller is one of a burst's.
	rushes bool
}

// A grantID tells one grant from all others.
type grantID struct {
	name  string
	fence int64
}

// A handle is a lease, from when its caller got it until its context ended. A grant that is resumed has several.
type handle struct {
	period
	grantID
	lease   *holdfast.Lease
	attempt *attempt
	// first is the handle that the grant was made for.
	first *handle
	cause error
	// detached is when Detach was first called.
	detached time.Duration
	// longestTTL is the greatest that it has asked for.
	longestTTL time.Duration
	// beyondRecovery is set before the rules are judged.
	beyondRecovery time.Duration
}

func (h *handle) String() string {
	return fmt.Sprintf("%v %s holds %s/%d as %s, %s: %v", h.period, h.attempt.process.name, h.name, h.fence%1e9, h.attempt.owner, h.attempt.mode, h.cause)
}

func (h *handle) host() *host { return h.attempt.process.host }

// A turn is one run of a caller's function.
type turn struct {
	period
	attempt *attempt
	handles []*handle
	// leaseErr and ctxErr are what the function found when it began.
	leaseErr, ctxErr error
	// stopCause is its context's when it returned the result.
	stopCause, result error
}

func (t *turn) String() string {
	return fmt.Sprintf("%v the function of %s runs, is told %v, and returns %v", t.period, t.attempt.owner, t.stopCause, t.result)
}

// A giveBack is a release of a grant, by any handle or token.
type giveBack struct {
	period
	grantID
	process   *process
	confirmed bool
	via       *handle // nil if it is by token
}

func (g *giveBack) String() string {
	return fmt.Sprintf("%v %s releases %s/%d, confirmed: %t", g.period, g.process.name, g.name, g.fence%1e9, g.confirmed)
}

// An eviction is a revocation or a forced release.
type eviction struct {
	*act
	holdfast.Revocation
}

// A guardedWrite is a transaction that increments a key of its own.
type guardedWrite struct {
	*act
	key    string
	guards []*handle
}

// A reading is what Status, List or Watch said of a lock.
type reading struct {
	period
	holdfast.Status
}

// A stall is time that an observer took over one of an attempt's events.
type stall struct {
	period
	attempt *attempt
	kind    holdfast.EventKind
}

func (s stall) String() string {
	return fmt.Sprintf("%v an observer holds up %q of %s", s.period, s.kind, s.attempt.owner)
}

// A foreignHold is that of a SETNX client.
type foreignHold struct {
	period
	name string
}

// holdLease enters a lease that a caller has just got, unless it is known already. first is nil for a new grant.
func (l *ledger) holdLease(a *attempt, lease *holdfast.Lease, first *handle) *handle {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.IndexFunc(l.handles, func(h *handle) bool { return h.lease == lease }); i >= 0 {
		return l.handles[i]
	}
	h := &handle{period: period{l.now(), never}, grantID: grantID{lease.Name(), lease.Fence()}, lease: lease, attempt: a, detached: never}
	h.longestTTL = a.ttl
	h.first = cmp.Or(first, h)
	l.handles = append(l.handles, h)
	// The context, unlike Err, does not read the clock: the holder must have been told.
	context.AfterFunc(lease.Context(), func() { h.to, h.cause = l.now(), context.Cause(lease.Context()) })
	return h
}

// attemptsOf returns those that have an owner's label.
func (l *ledger) attemptsOf(owner string) []*attempt {
	return where(l.attempts, func(a *attempt) bool { return a.owner == owner })
}

func (l *ledger) handlesOf(grant grantID) []*handle {
	return where(l.handles, func(h *handle) bool { return h.grantID == grant })
}

// stalled is how much of the period the observers took over the attempt's events.
func (l *ledger) stalled(a *attempt, p period) (total time.Duration) {
	for _, s := range l.stalls {
		if s.attempt == a && s.touches(p) {
			total += min(s.to, p.to) - max(s.from, p.from) + 1
		}
	}
	return total
}

// A breach is a promise or a contract that was not kept.
type breach struct {
	at               time.Duration
	name, kind, text string
}

func (l *ledger) breach(at time.Duration, name, format string, args ...any) {
	l.breaches = append(l.breaches, breach{at, name, format, fmt.Sprintf(format, args...)})
}

// A rule is a promise or a contract, with the function that looks for its breaches.
type rule struct {
	name  string
	check func(*ledger)
}

// discountDetached drops the releases of handles that had been detached. Within one instant either may have won.
func (l *ledger) discountDetached() {
	l.releases = where(l.releases, func(g *giveBack) bool { return g.via == nil || g.via.detached >= g.from })
	for _, g := range l.releases {
		g.confirmed = g.confirmed && (g.via == nil || g.via.detached > g.from)
	}
}

// judge reports the first breach of each kind, with what happened to that lock in the time before.
func (l *ledger) judge(rules []rule) {
	l.discountDetached()
	for _, h := range l.handles {
		h.beyondRecovery = l.beyondRecovery(h)
	}
	for _, r := range rules {
		l.breaches = nil
		r.check(l)
		slices.SortStableFunc(l.breaches, func(a, b breach) int { return cmp.Compare(a.at, b.at) })
		reported := map[string]bool{}
		for _, b := range l.breaches {
			if !reported[b.kind] {
				reported[b.kind] = true
				l.Errorf("%s: at %.4f, %s\n%s", r.name, b.at.Seconds(), b.text, l.story(b.name, period{b.at - ttl, b.at}))
			}
		}
	}
}

// story lists in order of time the entries about a lock, and the faults, that touch a period.
func (l *ledger) story(name string, p period) string {
	type line struct {
		at   time.Duration
		text string
	}
	var lines []line
	add := func(concerns bool, when period, entry fmt.Stringer, remark string) {
		if concerns && when.touches(p) {
			lines = append(lines, line{when.from, entry.String() + remark})
		}
	}
	for _, a := range l.acts {
		add(len(a.names) == 0 || slices.Contains(a.names, name), a.period, a, "")
	}
	for _, h := range l.handles {
		add(h.name == name, h.period, h, "")
	}
	for _, t := range l.turns {
		add(t.handles[0].name == name, t.period, t, "")
	}
	for _, g := range l.releases {
		add(g.name == name, g.period, g, "")
	}
	for _, s := range l.stalls {
		add(slices.Contains(s.attempt.names, name), s.period, s, "")
	}
	for _, s := range l.stays {
		add(s.name == name || s.name == "", s.period, s, "")
	}
	for _, e := range l.faults.list {
		add(e.host == nil, e.period, e, "")
		add(e.host != nil, e.period, e, fmt.Sprintf(" on host %d", slices.Index(l.hosts, e.host)))
	}
	slices.SortStableFunc(lines, func(a, b line) int { return cmp.Compare(a.at, b.at) })
	var story strings.Builder
	for _, line := range lines {
		story.WriteString("  " + line.text + "\n")
	}
	return story.String()
}
