package simulation

import (
	"errors"
	"slices"
	"time"

	"github.com/holdfast-go/holdfast"
)

// A vigil lasts from a call of Wanted until its channel is closed, or its lease has ended.
type vigil struct {
	period
	handle *handle
	wanted bool
}

// awaitWanted lets the body go on meanwhile.
func (s scope) awaitWanted() {
	h := s.held[0]
	v := enter(&s.ledger, &s.vigils, &vigil{period: period{s.now(), never}, handle: h})
	wanted := h.lease.Wanted()
	go func() {
		select {
		case <-wanted:
			v.wanted = true
		case <-h.lease.Context().Done():
		}
		v.to = s.now()
	}()
}

func (l *ledger) checkVigils() {
	for _, v := range l.vigils {
		h, hasCause := v.handle, false
		for _, place := range where(l.stays, func(s *stay) bool { return s.kind == storedPlace && s.name == h.name }) {
			waiter := l.attemptsOf(place.owner)[0]
			conflicts := waiter.conflictsWith(&h.attempt.terms)
			hasCause = hasCause || place.touches(period{v.from, v.to + auditLag}) && (conflicts || waiter.mode == holdfast.ModeSemaphore)

			since := max(v.from, place.from)
			due := period{since, since + time.Second}
			isDue := conflicts && due.to < min(v.to, place.to, waiter.to, l.protected(h).to)
			if isDue && l.isUndisturbed(h.attempt, due) && l.isUndisturbed(waiter, due) {
				l.breach(due.to, h.name, "it is not told of %v: %v", place, h)
			}
		}
		if v.wanted && !hasCause {
			l.breach(v.to, h.name, "it is wanted, and keeps nobody out: %v", h)
		}
	}
}

// isUndisturbed reports whether an attempt's client has had no fault, and has not been stopped, for a TTL before the end
// of a period.
func (l *ledger) isUndisturbed(a *attempt, p period) bool {
	p.from -= ttl
	return l.faults.spared(a.process.host, p) && !l.faults.mayHaveLost(p, p.to) && a.process.stopping > p.to
}

func (l *ledger) checkRevokedWork() {
	for _, t := range l.turns {
		for _, h := range t.handles {
			a := h.attempt
			if !errors.Is(h.cause, holdfast.ErrRevoked) || a.fixed || t.from >= h.to {
				continue
			}
			kept := period{h.to, min(t.to, l.takenAway(h), h.detached)}
			if a.maxHold > 0 {
				kept.to = min(kept.to, a.from+a.maxHold)
			}
			if slices.ContainsFunc(l.staysOf(h.grantID), func(s *stay) bool {
				return kept.from < s.to && s.to < kept.to && !l.stands(h.grantID, s.to) && l.isUndisturbed(a, instant(s.to))
			}) {
				l.breach(kept.to, h.name, "the lock is free, and %v", t)
			}
		}
	}
}
