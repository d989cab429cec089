package protocol

import (
	"cmp"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/holdfast-go/holdfast/internal/store"
)

const modelWindow = 10 * time.Second

// modelRecovery is what a lockModel knows of lost data.
type modelRecovery struct {
	recovers, evicts bool
	// The whole server grants nothing before serverOpens, and this lock nothing before lockOpens.
	serverOpens, lockOpens time.Time
	// awaited is the id of the grant that was evicted last.
	awaited string
	// ended are the barred ids whose bar no release lifts.
	ended map[string]bool
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

func (m *lockModel) recovering() time.Duration {
	return latest(m.now, m.serverOpens, m.lockOpens).Sub(m.now)
}

func (m *lockModel) flush() {
	m.grants, m.places = nil, nil
	clear(m.barred)
	clear(m.ended)
	m.serverOpens, m.lockOpens = m.now.Add(modelWindow+time.Millisecond), time.Time{}
}

// loseLock keeps the lock shut for as long as a holder may count on it, but for no more than a window.
func (m *lockModel) loseLock() {
	for _, grant := range m.grants {
		if !m.evicts || grant.foreign || grant.cooling {
			continue
		}
		m.lockOpens = latest(m.lockOpens, m.now.Add(min(grant.ends.Sub(m.now), modelWindow)))
		m.awaited = grant.ID
	}
	m.grants = nil
}

// restore puts a lease's grant back, in place of those that it conflicts with, if all of those are older.
func (m *lockModel) restore(request modelRequest, fence int64, ttl time.Duration) bool {
	isExclusive := request.Mode == store.Exclusive
	conflicts := func(g *modelGrant) bool { return isExclusive || g.Mode != request.Mode || g.ID == request.ID }
	stands := func(g *modelGrant) bool { return conflicts(g) && (g.foreign || g.fence >= fence) }
	_, isBarred := m.barred[request.ID]
	isAnother := isExclusive && m.lockOpens.After(m.now) && m.awaited != request.ID
	if m.recovering() == 0 || isBarred || isAnother || slices.ContainsFunc(m.grants, stands) {
		return false
	}
	if isExclusive {
		m.lockOpens = time.Time{}
	}
	m.leave(request.ID)
	m.grants = append(slices.DeleteFunc(m.grants, conflicts), &modelGrant{modelRequest: request, fence: fence, ends: m.now.Add(ttl)})
	slices.SortFunc(m.grants, func(a, b *modelGrant) int { return cmp.Compare(a.fence, b.fence) })
	return true
}

// endForGood follows a forced release.
func (m *lockModel) endForGood(id string) {
	m.leave(id)
	m.barred[id], m.ended[id] = m.now, true
}

// loseData leaves it to one script or another to find out.
func (m *lockMachine) loseData(t *rapid.T) {
	if len(m.tokens) == 0 {
		t.Skip("there is nothing to lose yet")
	}
	if m.model.evicts && rapid.IntRange(0, 3).Draw(t, "eviction") < 3 {
		m.evictKey(t)
	} else {
		m.flush(t)
	}
	m.actions()[rapid.SampledFrom([]string{"renew", "acquire", "release", "evict"}).Draw(t, "next")](t)
	m.rig.status(t)
}

func (m *lockMachine) flush(t *rapid.T) {
	mustSucceed(t, m.rig.rdb.FlushAll(t.Context()).Err())
	m.rig.setClock(t, m.model.now)
	m.model.flush()
}

// evictKey takes any of the keys that say who holds the lock.
func (m *lockMachine) evictKey(t *rapid.T) {
	keys := []string{machineKey}
	if len(m.model.grants) > 0 && m.model.grants[0].Mode != store.Exclusive {
		keys = append(keys, SideKey(machineKey, "holders"), SideKey(machineKey, "shares"))
	}
	mustSucceed(t, m.rig.rdb.Del(t.Context(), rapid.SampledFrom(keys).Draw(t, "key")).Err())
	m.model.loseLock()
}

// unlist is for an exclusive grant that has run out. The list goes by its key's TTL, which runs on the real clock.
func (m *lockMachine) unlist(t *rapid.T, id string) {
	mustSucceed(t, m.rig.rdb.ZRem(t.Context(), m.rig.server.marker, machineKey, id).Err())
}
