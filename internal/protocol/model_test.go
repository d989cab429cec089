package protocol

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
)

// A lockModel is what the scripts should do to one lock, in plain Go.
type lockModel struct {
	now       time.Time
	lastFence int64
	grants    []*modelGrant // in the order of their fences
	places    []*modelPlace // in the order of their ranks
	listening map[string]bool
	barred    map[string]time.Time // since when
	handOffs  []string             // published since the last check
	modelRecovery
}

// A modelRequest is one request of a claim.
type modelRequest struct {
	store.Request
	ID     string
	Number int
}

type modelGrant struct {
	modelRequest
	fence                     int64
	ends                      time.Time
	foreign, revoked, cooling bool
}

type modelPlace struct {
	modelRequest
	channel string // empty if it polls
	asked   time.Time
	// rank is its arrival, less its head start.
	rank time.Time
	// reserved says that it has had its turn, and gets no other before it asks again.
	reserved bool
}

const (
	modelReservation = time.Second
	modelPollGap     = 2 * time.Second
)

func (m *lockModel) advance(d time.Duration) {
	m.now = m.now.Add(d)
	m.grants = slices.DeleteFunc(m.grants, func(g *modelGrant) bool { return m.now.After(g.ends) })
	m.places = slices.DeleteFunc(m.places, func(p *modelPlace) bool { return m.now.Sub(p.asked) >= store.MaxPlace })
}

func (m *lockModel) acquire(request modelRequest, channel string, turnedAway bool) (store.Verdict, int64) {
	if _, barred := m.barred[request.ID]; barred {
		return store.Void, 0
	}
	if own := m.grantOf(request.ID); own != nil {
		if own.revoked || own.cooling || m.recovering() > 0 {
			return store.Void, 0
		}
		m.prolong(own, request.Terms.TTL)
		m.leave(request.ID)
		return store.Granted, own.fence
	}

	if !m.listening[channel] {
		channel = ""
	}
	place := &modelPlace{modelRequest: request, channel: channel, asked: m.now}
	i := m.placeIndex(request.ID)
	isNewcomer := i < 0
	if isNewcomer {
		place.rank = m.now.Add(-headStartOf(request))
		m.places = append(m.places, place)
		slices.SortStableFunc(m.places, func(a, b *modelPlace) int { return a.rank.Compare(b.rank) })
	} else {
		place.rank = m.places[i].rank
		m.places[i] = place
	}
	if request.Nested && m.admits(request) {
		m.grant(place, true)
	}
	m.promote(place)
	// Who is counted ahead of a newcomer includes those that have yet to be passed over, so the server has the last word.
	if !request.Queue || isNewcomer && turnedAway {
		m.leave(request.ID)
	}
	if own := m.grantOf(request.ID); own != nil {
		return store.Granted, own.fence
	}
	return store.Locked, 0
}

func headStartOf(request modelRequest) time.Duration {
	switch {
	case !request.Queue:
		return 0
	case request.Nested:
		return 3650 * 24 * time.Hour
	}
	return request.HeadStart
}

// ahead returns how many waiters a newcomer with no head start is certain to find ahead of it, and how many it may.
func (m *lockModel) ahead(request modelRequest) (least, most int) {
	for _, place := range m.places {
		if place.ID == request.ID {
			continue
		}
		most++
		if m.isReachable(place) {
			least++
		}
	}
	return least, most
}

// renew takes no lease for a bare token, and returns no standing if that has to wait for the window.
func (m *lockModel) renew(token store.Token, lease *modelRequest, ttl time.Duration) store.Standing {
	own := m.grantOf(token.ID)
	isStored := own != nil && own.fence == token.Fence
	isHeld := isStored && !own.cooling
	switch {
	case isStored && own.revoked:
		return store.Revoked
	case lease == nil && m.recovering() > 0:
		if isHeld {
			m.prolong(own, m.recovering()+ttl)
		}
		return ""
	case isHeld:
		m.prolong(own, ttl)
		return store.Held
	case lease != nil && m.restore(*lease, token.Fence, ttl):
		return store.Restored
	}
	return store.Gone
}

// release takes a token with no fence for an undo. Finding no grant also clears the id's place.
func (m *lockModel) release(token store.Token, lease *modelRequest, barring bool) store.Standing {
	defer m.promote(nil)
	if lease != nil {
		m.restore(*lease, token.Fence, time.Second)
	}
	own, undo := m.grantOf(token.ID), token.Fence == 0
	gone := own == nil || own.cooling || !undo && own.fence != token.Fence
	m.leave(token.ID)
	switch {
	case m.ended[token.ID]:
	case barring:
		m.barred[token.ID] = m.now
	default:
		delete(m.barred, token.ID)
	}
	if gone {
		return store.Gone
	}
	if ends := time.UnixMicro(own.fence).Add(own.Terms.MinHold); !undo && own.Terms.MinHold > 0 && ends.After(m.now) {
		own.cooling, own.revoked, own.ends = true, false, ends
	} else {
		m.free(own)
	}
	return store.Held
}

func (m *lockModel) evict(seen []*modelGrant, force bool) {
	for _, named := range seen {
		if force && m.recovers && !named.foreign {
			m.endForGood(named.ID)
		}
		switch grant := m.grantOf(named.ID); {
		case grant == nil || grant.fence != named.fence:
		case force:
			m.free(grant)
		case !grant.cooling && !grant.foreign:
			grant.revoked = true
		}
	}
	m.promote(nil)
}

// promote serves the reachable waiters in order, up to the first that the holders do not admit.
func (m *lockModel) promote(asker *modelPlace) {
	for _, place := range m.reachable() {
		if !m.admits(place.modelRequest) {
			return
		}
		m.grant(place, place == asker)
	}
}

func (m *lockModel) grant(place *modelPlace, isAsking bool) {
	m.lastFence = max(m.lastFence+1, m.now.UnixMicro())
	grant := &modelGrant{modelRequest: place.modelRequest, fence: m.lastFence, ends: place.asked.Add(store.MaxPlace)}
	m.grants = append(m.grants, grant)
	switch {
	case isAsking:
		grant.ends = m.now.Add(place.Terms.TTL)
		m.leave(place.ID)
	case place.channel == "":
		grant.ends = m.now.Add(modelReservation)
		place.reserved = true
	default:
		m.handOffs = append(m.handOffs, fmt.Sprintf("%s: %s %d %d", place.channel, place.ID, place.Number, grant.fence))
		m.leave(place.ID)
	}
}

func (m *lockModel) admits(request modelRequest) bool {
	if m.recovering() > 0 {
		return false
	}
	permits, limit := request.Permits, request.Limit
	for _, grant := range m.grants {
		if grant.Mode != request.Mode || grant.Mode == store.Exclusive {
			return false
		}
		permits, limit = permits+grant.Permits, min(limit, grant.Limit)
	}
	return request.Mode != store.Semaphore || permits <= limit
}

func (m *lockModel) reachable() []*modelPlace {
	return slices.DeleteFunc(slices.Clone(m.places), func(p *modelPlace) bool { return !m.isReachable(p) })
}

func (m *lockModel) isReachable(place *modelPlace) bool {
	if place.channel != "" {
		return m.listening[place.channel]
	}
	return !place.reserved && m.now.Sub(place.asked) <= modelPollGap
}

func (m *lockModel) prolong(grant *modelGrant, ttl time.Duration) {
	if ends := m.now.Add(ttl); ends.After(grant.ends) {
		grant.ends = ends
	}
}

func (m *lockModel) grantOf(id string) *modelGrant {
	if i := slices.IndexFunc(m.grants, func(g *modelGrant) bool { return g.ID == id }); i >= 0 {
		return m.grants[i]
	}
	return nil
}

func (m *lockModel) placeIndex(id string) int {
	return slices.IndexFunc(m.places, func(p *modelPlace) bool { return p.ID == id })
}

func (m *lockModel) free(grant *modelGrant) {
	m.grants = slices.DeleteFunc(m.grants, func(g *modelGrant) bool { return g == grant })
}

func (m *lockModel) leave(id string) {
	m.places = slices.DeleteFunc(m.places, func(p *modelPlace) bool { return p.ID == id })
}
