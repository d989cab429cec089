package protocol

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/holdfast-go/holdfast/internal/store"
)

var modelSeeds = flag.Int("model.seeds", 2, "from how many seeds the scripts' model test searches")

// For a longer search: go test -run Model -model.seeds 20 -rapid.steps 200. To repeat a failure, give its -rapid.seed.
func TestScriptsFollowTheModel(t *testing.T) {
	t.Run("without recovery", func(t *testing.T) { searchModel(t, newModelRig(t, 0)) })
	t.Run("with recovery", func(t *testing.T) { searchModel(t, newModelRig(t, modelWindow)) })
}

func searchModel(t *testing.T, rig *modelRig) {
	search := func(t *testing.T) {
		rapid.Check(t, func(t *rapid.T) {
			m := newLockMachine(t, rig)
			t.Repeat(m.actions())
			m.windDown(t)
		})
	}

	rapidSeed := flag.Lookup("rapid.seed").Value
	if rapidSeed.String() != "0" {
		search(t)
		return
	}
	defer func() { mustSucceed(t, rapidSeed.Set("0")) }()
	for i := range *modelSeeds {
		// rapid counts up from a seed for each case, so seeds that are close would share cases.
		seed := fmt.Sprint(1 + uint64(i)<<32)
		mustSucceed(t, rapidSeed.Set(seed))
		t.Run("seed "+seed, search)
	}
}

const machineKey = "s"

// A lockMachine takes each step on the server and in the model, and compares them.
type lockMachine struct {
	rig   *modelRig
	model lockModel
	// usualMode is drawn more often than the others, so that shares pile up.
	usualMode store.Mode
	channels  []string // of the clients that listen, or think so
	serial    int
	requests  []*modelRequest
	tokens    []store.Token
	sent      []func(*rapid.T) // every request so far, to send again
}

func newLockMachine(t *rapid.T, rig *modelRig) *lockMachine {
	// The clock runs a day ahead, so that the server expires nothing by itself.
	start := time.Now().Add(24 * time.Hour).Truncate(time.Second)
	m := &lockMachine{rig: rig, model: lockModel{now: start, listening: map[string]bool{}, barred: map[string]time.Time{}}}
	m.usualMode = rapid.SampledFrom([]store.Mode{store.Semaphore, store.Shared, store.Exclusive}).Draw(t, "usual mode")
	m.model.modelRecovery = modelRecovery{recovers: rig.server.Recovery > 0, ended: map[string]bool{}}
	m.model.evicts = m.model.recovers && rapid.IntRange(0, 2).Draw(t, "policy") < 2
	policy := "noeviction"
	if m.model.evicts {
		policy = "volatile-lru"
	}
	mustSucceed(t, rig.rdb.ConfigSet(t.Context(), "maxmemory-policy", policy).Err())
	m.flush(t)
	rig.status(t) // which begins the window
	m.advance(t, 2*modelWindow)
	mustSucceed(t, rig.subscriber.Unsubscribe(t.Context()))
	m.channels = []string{m.listen(t), m.listen(t)}
	rig.handOffs(t)
	return m
}

func (m *lockMachine) actions() map[string]func(*rapid.T) {
	actions := map[string]func(*rapid.T){
		"":             m.check,
		"acquire":      m.acquire,
		"acquire more": m.acquire,
		"acquire too":  m.acquire,
		"ask again":    m.askAgain,
		"cancel":       m.cancel,
		"evict":        m.evict,
		"release":      m.release,
		"renew":        m.renew,
		"resend":       m.resend,
		"upset":        m.upset,
	}
	if m.model.recovers {
		actions["lose data"], actions["renew too"], actions["upset too"] = m.loseData, m.renew, m.upset
	}
	return actions
}

func (m *lockMachine) newName(kind string) string {
	m.serial++
	return fmt.Sprint(kind, m.serial)
}

func (m *lockMachine) send(t *rapid.T, request func(*rapid.T)) {
	m.sent = append(m.sent, request)
	request(t)
}

// drawRecent prefers the latest of items, which are likelier to be live.
func drawRecent[T any](t *rapid.T, items []T, label string) T {
	if len(items) == 0 {
		t.Skip("no " + label + " yet")
	}
	return items[len(items)-1-rapid.IntRange(0, len(items)-1).Draw(t, label)]
}

func drawTTL(t *rapid.T) time.Duration {
	return rapid.SampledFrom([]time.Duration{time.Hour, 3 * time.Hour}).Draw(t, "ttl")
}

func (m *lockMachine) acquire(t *rapid.T) {
	id := m.newName("id")
	request := &modelRequest{ID: id, Request: store.Request{
		Key: machineKey, Terms: store.Terms{TTL: drawTTL(t), Owner: id}, Permits: 1,
		Mode:  rapid.SampledFrom([]store.Mode{m.usualMode, m.usualMode, m.usualMode, store.Exclusive, store.Shared, store.Semaphore}).Draw(t, "mode"),
		Queue: rapid.IntRange(0, 3).Draw(t, "queue") < 3,
	}}
	switch request.Mode {
	case store.Semaphore:
		request.Limit = rapid.SampledFrom([]int{3, 4, 2, 1}).Draw(t, "limit")
		request.Permits = rapid.IntRange(1, request.Limit).Draw(t, "permits")
	case store.Exclusive:
		request.Terms.MinHold = rapid.SampledFrom([]time.Duration{0, 0, 0, time.Hour}).Draw(t, "minimum hold")
	case store.Shared:
	}
	switch rapid.IntRange(0, 7).Draw(t, "queue option") {
	case 5:
		request.Nested = true
	case 6:
		// No step falls on such a fraction of a millisecond, so no two waiters come out equal.
		request.HeadStart = rapid.SampledFrom([]time.Duration{3500 * time.Microsecond, time.Hour + 250*time.Microsecond}).Draw(t, "head start")
	case 7:
		request.MaxWaiters = rapid.IntRange(1, 2).Draw(t, "bound")
	}
	m.requests = append(m.requests, request)
	m.ask(t, request)
}

func (m *lockMachine) askAgain(t *rapid.T) { m.ask(t, drawRecent(t, m.requests, "request")) }

func (m *lockMachine) ask(t *rapid.T, next *modelRequest) {
	next.Number++
	request := *next
	channel := rapid.SampledFrom([]string{m.channels[0], "", m.channels[1]}).Draw(t, "channel")
	m.send(t, func(t *rapid.T) {
		if m.barMayBeGone(request.ID) {
			return
		}
		got := m.rig.acquire(t, request, channel)
		turnedAway := got.Refusal != nil && got.Refusal.Full
		isBound := request.Queue && request.MaxWaiters > 0 && m.model.placeIndex(request.ID) < 0
		verdict, fence := m.model.acquire(request, channel, turnedAway)
		if got.Verdict != verdict || got.Fence != fence {
			t.Fatalf("%s got %v with fence %d, want %v with %d", request.ID, got.Verdict, got.Fence, verdict, fence)
		}
		least, most := m.model.ahead(request)
		mustTurnAway := isBound && verdict == store.Locked && least >= request.MaxWaiters
		mayTurnAway := isBound && most >= request.MaxWaiters
		if turnedAway && !mayTurnAway || !turnedAway && mustTurnAway {
			t.Fatalf("%s was turned away: %t, behind %d to %d waiters", request.ID, turnedAway, least, most)
		}
	})
}

// barMayBeGone is for a bar that has lapsed, and goes whenever it is next swept up.
func (m *lockMachine) barMayBeGone(id string) bool {
	since, barred := m.model.barred[id]
	return barred && m.model.now.Sub(since) >= store.MaxPlace
}

// drawLease returns the request that a token's lease was made by, or nothing for a bare token.
func (m *lockMachine) drawLease(t *rapid.T, token store.Token) *modelRequest {
	if rapid.IntRange(0, 3).Draw(t, "bare token") == 3 {
		return nil
	}
	return m.requests[slices.IndexFunc(m.requests, func(r *modelRequest) bool { return r.ID == token.ID })]
}

func (m *lockMachine) renew(t *rapid.T) {
	renewal := store.Renewal{Token: drawRecent(t, m.tokens, "token"), TTL: drawTTL(t)}
	lease := m.drawLease(t, renewal.Token)
	m.send(t, func(t *rapid.T) {
		if m.barMayBeGone(renewal.Token.ID) {
			return
		}
		got := m.rig.renew(t, renewal, lease)
		if want := m.model.renew(renewal.Token, lease, renewal.TTL); got != want {
			t.Fatalf("renewing %v: got %s, want %s", renewal.Token, got, want)
		}
	})
}

func (m *lockMachine) release(t *rapid.T) {
	token := drawRecent(t, m.tokens, "token")
	m.giveUp(t, token, m.drawLease(t, token), false)
}

func (m *lockMachine) cancel(t *rapid.T) {
	m.giveUp(t, store.Token{ID: drawRecent(t, m.requests, "request").ID}, nil, rapid.Bool().Draw(t, "bar"))
}

func (m *lockMachine) giveUp(t *rapid.T, token store.Token, lease *modelRequest, barring bool) {
	m.send(t, func(t *rapid.T) {
		if m.model.recovers && m.barMayBeGone(token.ID) {
			return
		}
		got := m.rig.release(t, token, lease, barring)
		if want := m.model.release(token, lease, barring); got != want {
			t.Fatalf("giving up %v: got %s, want %s", token, got, want)
		}
	})
}

func (m *lockMachine) evict(t *rapid.T) { m.evictHolders(t, rapid.Bool().Draw(t, "force")) }

func (m *lockMachine) evictHolders(t *rapid.T, force bool) {
	eviction, seen := store.Eviction{Key: machineKey, Force: force}, slices.Clone(m.model.grants)
	for _, holder := range m.rig.status(t).Holders {
		eviction.Grants = append(eviction.Grants, holder.Grant)
	}
	if len(eviction.Grants) == 0 {
		return
	}
	m.send(t, func(t *rapid.T) {
		m.rig.evict(t, eviction)
		m.model.evict(seen, force)
	})
}

func (m *lockMachine) resend(t *rapid.T) { drawRecent(t, m.sent, "sent request")(t) }

// upset is what happens to a lock other than through the scripts.
func (m *lockMachine) upset(t *rapid.T) {
	switch rapid.SampledFrom([]string{"time passes", "listener vanishes", "time passes", "SETNX", "DEL"}).Draw(t, "upset") {
	case "time passes":
		spans := []time.Duration{1500 * time.Millisecond, 3 * time.Second, 12 * time.Second, 2 * time.Hour}
		m.advance(t, rapid.SampledFrom(spans).Draw(t, "span"))
	case "listener vanishes":
		client := rapid.IntRange(0, 1).Draw(t, "client")
		mustSucceed(t, m.rig.subscriber.Unsubscribe(t.Context(), m.channels[client]))
		delete(m.model.listening, m.channels[client])
		m.channels[client] = m.listen(t)
	case "SETNX":
		if m.model.lockOpens.After(m.model.now) {
			return // such a client knows nothing of the window, which then protects nobody
		}
		const ttl = time.Hour
		value := m.newName("foreign")
		taken, err := m.rig.rdb.SetNX(t.Context(), machineKey, value, ttl).Result()
		mustSucceed(t, err)
		if taken != (len(m.model.grants) == 0) {
			t.Fatalf("SETNX gave %t with %d holders", taken, len(m.model.grants))
		}
		if taken {
			foreigner := modelRequest{ID: value, Request: store.Request{Mode: store.Exclusive, Permits: 1}}
			m.model.grants = []*modelGrant{{modelRequest: foreigner, ends: m.model.now.Add(ttl), foreign: true}}
		}
	case "DEL":
		mustSucceed(t, m.rig.rdb.Del(t.Context(), machineKey).Err())
		m.model.loseLock()
		m.rig.status(t) // which begins the window, if there is to be one
	}
}

func (m *lockMachine) listen(t *rapid.T) string {
	channel := m.newName("inbox")
	mustSucceed(t, m.rig.subscriber.Subscribe(t.Context(), channel))
	m.model.listening[channel] = true
	return channel
}

// advance moves the clock, and expires the lock's keys as the server would.
func (m *lockMachine) advance(t *rapid.T, d time.Duration) {
	before := slices.Clone(m.model.grants)
	m.model.advance(d)
	m.rig.setClock(t, m.model.now)
	if len(before) > 0 && len(m.model.grants) == 0 {
		if before[0].Mode == store.Exclusive {
			m.unlist(t, before[0].ID)
		}
		mustSucceed(t, m.rig.rdb.Del(t.Context(), machineKey, SideKey(machineKey, "holders"), SideKey(machineKey, "shares")).Err())
	}
}

// check runs between the steps.
func (m *lockMachine) check(t *rapid.T) {
	m.advance(t, time.Millisecond)
	snapshot := m.rig.status(t)
	if want := m.model.recovering(); snapshot.Recovering != want {
		t.Fatalf("the window has %s left, want %s", snapshot.Recovering, want)
	}
	m.checkHolders(t, snapshot.Holders)
	m.checkLockKey(t)
	m.checkWaiters(t, snapshot.Waiters)
	if got := m.rig.handOffs(t); !slices.Equal(got, m.model.handOffs) {
		t.Fatalf("hand-offs are %q, want %q", got, m.model.handOffs)
	}
	m.model.handOffs = nil

	for _, grant := range m.model.grants {
		token := store.Token{ID: grant.ID, Fence: grant.fence, Share: grant.Mode != store.Exclusive, Terms: grant.Terms}
		if !grant.foreign && !slices.Contains(m.tokens, token) {
			m.tokens = append(m.tokens, token)
		}
		// Whichever script wrote it, the lock's value is the token.
		if !token.Share && !grant.foreign && !grant.revoked && !grant.cooling {
			if value := m.rig.rdb.Get(t.Context(), machineKey).Val(); value != FormatToken(token) {
				t.Fatalf("the key holds %q, and the token is %q", value, FormatToken(token))
			}
		}
	}
}

func (m *lockMachine) checkHolders(t *rapid.T, got []store.Holder) {
	slices.SortFunc(got, func(a, b store.Holder) int { return int(a.Fence - b.Fence) })
	want := make([]store.Holder, len(m.model.grants))
	for i, g := range m.model.grants {
		want[i] = store.Holder{
			Owner: g.Terms.Owner, Mode: g.Mode, Permits: g.Permits, Fence: g.fence, Remaining: g.ends.Sub(m.model.now),
			Foreign: g.foreign, Revoked: g.revoked, Cooling: g.cooling,
		}
		if i < len(got) {
			want[i].Grant, want[i].Limit, want[i].Held = got[i].Grant, got[i].Limit, got[i].Held
		}
		// An exclusive lock's time is its key's TTL, which runs on the real clock.
		if g.Mode == store.Exclusive && i < len(got) && got[i].Remaining > 0 {
			want[i].Remaining = got[i].Remaining
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("holders are\n%+v, want\n%+v", got, want)
	}
}

// checkLockKey checks that the lock key lasts as long as the longest share. The slack is for reading its TTL.
func (m *lockMachine) checkLockKey(t *rapid.T) {
	if len(m.model.grants) == 0 || m.model.grants[0].Mode == store.Exclusive {
		return
	}
	longest := slices.MaxFunc(m.model.grants, func(a, b *modelGrant) int { return a.ends.Compare(b.ends) })
	if off := m.rig.rdb.PTTL(t.Context(), machineKey).Val() - time.Until(longest.ends); off.Abs() > time.Minute {
		t.Fatalf("the lock key ends %s after its longest share", off)
	}
}

// checkWaiters allows an unreachable waiter, which is listed until it is passed over.
func (m *lockMachine) checkWaiters(t *rapid.T, listed []store.Waiter) {
	var got, want []string
	for _, waiter := range listed {
		if i := m.model.placeIndex(waiter.Owner); i < 0 || m.model.isReachable(m.model.places[i]) {
			got = append(got, fmt.Sprint(waiter.Owner, " ", waiter.Mode, " ", waiter.Permits))
		}
	}
	for _, place := range m.model.reachable() {
		want = append(want, fmt.Sprint(place.ID, " ", place.Mode, " ", place.Permits))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("waiters are %q, want %q", got, want)
	}
}

// windDown checks that every key expires, and that none of the queue's outlives its callers.
func (m *lockMachine) windDown(t *rapid.T) {
	for _, key := range m.keys(t) {
		if ttl := m.rig.rdb.PTTL(t.Context(), key).Val(); ttl <= 0 {
			t.Fatalf("%s has no TTL", key)
		}
	}
	m.advance(t, m.model.recovering())
	for _, request := range m.requests {
		m.giveUp(t, store.Token{ID: request.ID}, nil, false)
	}
	m.evictHolders(t, true)
	m.check(t)

	// One more reader sweeps up the shares of a lock key that was deleted.
	reader := modelRequest{ID: "last", Request: store.Request{Key: machineKey, Terms: store.Terms{TTL: time.Hour}, Mode: store.Shared, Permits: 1}}
	m.ask(t, &reader)
	m.giveUp(t, store.Token{ID: reader.ID}, nil, false)
	mayStay := func(key string) bool {
		hasBars := key == SideKey(machineKey, "places") || key == SideKey(machineKey, "requests")
		return strings.HasSuffix(key, "fence") || hasBars && len(m.model.barred) > 0
	}
	if left := slices.DeleteFunc(m.keys(t), mayStay); len(left) > 0 {
		t.Fatalf("left behind: %q", left)
	}
}

func (m *lockMachine) keys(t *rapid.T) []string {
	keys, err := m.rig.rdb.Keys(t.Context(), "*").Result()
	mustSucceed(t, err)
	return slices.DeleteFunc(keys, func(key string) bool { return key == modelClockKey || key == m.rig.server.marker })
}
