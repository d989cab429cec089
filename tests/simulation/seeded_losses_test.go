package simulation

import (
	"slices"
	"strings"
	"time"
)

// A lossKind is a way in which a server may lose data.
type lossKind string

const (
	restartEmpty    lossKind = "restart with no data"
	restartOld      lossKind = "restart from a snapshot"
	restartComplete lossKind = "restart with all its data"
	flushed         lossKind = "flush"
	swapped         lossKind = "swap with an empty database"
	swappedBack     lossKind = "swap back"
	cleared         lossKind = "deletion of the keys with the prefix"
	evicted         lossKind = "eviction"
)

// suddenLosses are those that take no time, which any goroutine may bring on.
func (r *run) suddenLosses() []lossKind {
	kinds := []lossKind{restartEmpty, restartComplete, flushed, swapped, cleared}
	if r.serversEvict {
		kinds = append(kinds, slices.Repeat([]lossKind{evicted}, len(kinds))...)
	}
	return kinds
}

func (r *run) lossKinds() []lossKind { return append(r.suddenLosses(), restartOld, swappedBack) }

// keepLosingData goes on until a TTL before the run's time is up, and often strikes twice within a window.
func (r *run) keepLosingData(kinds []lossKind, d dice) {
	for time.Sleep(ttl/2 + d.upTo(ttl)); r.now() < runTime-ttl; time.Sleep(d.upToOneOf(ttl/2, 4*ttl)) {
		r.loseData(pick(d, kinds...), d)
	}
}

// loseData strikes the server, or some of a quorum's.
func (r *run) loseData(kind lossKind, d dice) {
	victims := []int{d.IntN(len(r.servers))}
	if r.isQuorum() {
		victims = pick(d, victims, []int{0, 1}, []int{0, 1, 2})
	}
	var kept time.Duration
	switch kind {
	case restartComplete:
		kept = r.now()
	case restartOld:
		kept = r.now()
		for _, server := range victims {
			r.takeSnapshot(server)
		}
		time.Sleep(d.upTo(ttl / 2))
	case swappedBack:
		kept = r.now()
		r.strikeServers(victims, swapped, 0, d)
		time.Sleep(d.upToOneOf(time.Second, 2*ttl))
	default:
	}
	r.strikeServers(victims, kind, kept, d)
}

func (r *run) strikeServers(victims []int, kind lossKind, kept time.Duration, d dice) {
	r.faults.add(episode{period: instant(r.now()), name: string(kind), kept: kept})
	for _, i := range victims {
		switch server := r.servers[i]; kind {
		case restartEmpty:
			r.wipe(i)
		case restartOld:
			r.restartFromSnapshot(i)
		case restartComplete:
			r.restart(i, func() {})
		case flushed:
			flush(server)
		case swapped:
			swapWithEmpty(server)
		case swappedBack:
			server.Swap(0, spareDB)
		case cleared:
			for _, key := range where(server.Keys(), func(key string) bool { return strings.HasPrefix(key, r.prefix) }) {
				server.Del(key)
			}
		case evicted:
			// Dice of its own, since how many keys there are is not up to the seed.
			rarity, coin := 1+d.IntN(3), d.fork()
			for _, key := range where(server.Evictable(), func(string) bool { return coin.oneIn(rarity) }) {
				server.Evict(key)
			}
		}
	}
	if r.answered != nil {
		r.answered()
	}
}

// windows returns the recovery windows that the servers have noted, for all locks or for one.
func (l *ledger) windows() []*stay {
	return where(l.stays, func(s *stay) bool { return s.kind == storedWindow })
}

// mayRecover reports whether a server may have been in a recovery window at some time in the period. One that nobody
// has asked since its loss has noted none yet, and one that is asked late begins it late.
func (l *ledger) mayRecover(p period) bool {
	p.from -= time.Second
	isNoted := slices.ContainsFunc(l.windows(), func(s *stay) bool { return s.touches(p) })
	return isNoted || !l.faults.spared(nil, period{p.from - l.recoveryWindow, p.to})
}

// checkWindows looks for a window that follows no loss, or lasts too long.
func (l *ledger) checkWindows() {
	previous := map[int]time.Duration{} // by server: when its last window for all locks was noted
	for _, s := range l.windows() {
		since := s.from - longTTL - l.recoveryWindow
		if s.name == "" {
			since = previous[s.server] - moment
			previous[s.server] = s.from
		}
		if l.faults.spared(nil, period{since, s.from}) || s.expires > s.from+l.recoveryWindow+time.Millisecond {
			l.breach(s.from, s.name, "%v, until %.4f", s, s.expires.Seconds())
		}
	}
}

// beyondRecovery is from when a handle falls under a limit of recovery, so that the promises do not hold for it.
func (l *ledger) beyondRecovery(h *handle) time.Duration {
	first := never
	life := period{l.grantedAt(h.grantID) - moment, h.to}
	if h.longestTTL > l.recoveryWindow {
		for _, s := range where(l.windows(), func(s *stay) bool { return life.touches(s.period) && (s.name == "" || s.name == h.name) }) {
			// Its first look may come a third into the window, and a broken connection may cost it the last.
			if l.faults.cutOff(h.host(), s.period)+l.stalled(h.attempt, s.period) >= l.recoveryWindow/2 {
				first = min(first, s.to)
			}
		}
	}
	for _, loss := range l.faults.touching(nil, life) {
		if loss.name == string(cleared) && l.newcomerMayBeFirst(loss.from) {
			first = min(first, loss.from)
		}
	}
	return first
}

// newcomerMayBeFirst reports whether a process that had never held a lock made a call while a marker was missing, from
// some time on. Where the loss has left no trace, it cannot know that there was one.
func (l *ledger) newcomerMayBeFirst(lost time.Duration) bool {
	unmarked := instant(lost)
	for server := range l.servers {
		isBack := func(s *stay) bool { return s.kind == storedMarker && s.server == server && s.to > lost+auditLag }
		if i := slices.IndexFunc(l.stays, isBack); i >= 0 {
			unmarked.to = max(unmarked.to, l.stays[i].from)
		}
	}
	return slices.ContainsFunc(l.acts, func(a *act) bool {
		hasHeld := func(h *handle) bool { return h.attempt.process == a.process && h.from < lost }
		return a.touches(unmarked) && !slices.ContainsFunc(l.handles, hasHeld)
	})
}
