package simulation

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/embedded"
)

// An audit is what the servers have had, as read by the stored format after each command. So the checks need no
// observer, and do not take the client's word.
type audit struct {
	prefix, suffix string
	stays          []*stay
	open           map[stored]*stay
	// immortal are the keys that were seen with no TTL.
	immortal map[string]time.Duration
}

// A storedKind says what a server has. A grant's is the letter of its state.
type storedKind string

const (
	storedHeld    storedKind = "h"
	storedRevoked storedKind = "r"
	storedCooling storedKind = "c"
	storedPlace   storedKind = "place"
	storedSuccess storedKind = "success" // of Once
	storedData    storedKind = "data"    // which a transaction wrote. Its fence is its value
	storedMarker  storedKind = "marker"
	storedWindow  storedKind = "window" // of recovery, for all locks if it has no name. Its fence is its end, in ms
)

// A stored is one thing on one server.
type stored struct {
	server int
	kind   storedKind
	grantID
	id, owner      string
	mode           holdfast.Mode
	permits, limit int
}

// A stay is a time for which a server had something.
type stay struct {
	period
	stored
	expires time.Duration
}

func (s *stay) String() string {
	return fmt.Sprintf("%v   server %d has %s %s/%d of %s %.4s", s.period, s.server, s.kind, s.name, s.fence%1e9, s.owner, s.id)
}

// takes reports whether it is a grant that has not been released.
func (s *stay) takes() bool { return s.kind == storedHeld || s.kind == storedRevoked }

func (s *stay) isGrant() bool { return s.takes() || s.kind == storedCooling }

// auditLag puts the audit at an instant of its own, when nothing else runs. It is far below any link's latency.
const auditLag = 137 * time.Nanosecond

// startAudit returns the function that audits until its context ends. It comes before the first host.
func (l *ledger) startAudit() func(context.Context) {
	l.open, l.immortal = map[stored]*stay{}, map[string]time.Duration{}
	due := make(chan struct{}, 1)
	l.answered = func() {
		select {
		case due <- struct{}{}:
		default:
		}
	}
	return func(ctx context.Context) {
		for ctx.Err() == nil {
			select {
			case <-due:
			case <-ctx.Done():
			}
			time.Sleep(auditLag)
			select {
			case <-due:
			default:
			}
			l.auditServers()
		}
	}
}

func (l *ledger) auditServers() {
	now, found := l.now(), map[stored]time.Duration{}
	for i, server := range l.servers {
		l.readServer(server, func(thing stored, left time.Duration) {
			thing.server = i
			found[thing] = now + left
		})
	}
	for thing, s := range l.open {
		if _, remains := found[thing]; !remains {
			s.to = min(now, s.expires)
			delete(l.open, thing)
		}
	}
	for thing, expires := range found {
		if l.open[thing] == nil {
			l.open[thing] = &stay{period: period{now, never}, stored: thing}
			l.stays = append(l.stays, l.open[thing])
		}
		l.open[thing].expires = expires
	}
}

// dataPrefix starts the keys that transactions write.
const dataPrefix = "data:"

func (l *ledger) readServer(server *embedded.Server, found func(stored, time.Duration)) {
	keys := server.Keys()
	for _, key := range keys {
		left := server.TTL(key)
		value, _ := server.Get(key)
		lockKey, side, _ := strings.Cut(key, ":~hf:")
		name := l.nameOf(lockKey)
		kind, _, _ := strings.Cut(side, ":")
		if left <= 0 && (kind != "marker" || !l.serversEvict) && server.Exists(key) {
			l.immortal[key] = l.now()
		}
		switch {
		case kind == "marker":
			l.readMarker(server, key, found)
		case strings.HasPrefix(key, dataPrefix):
			found(stored{kind: storedData, grantID: grantID{key, number(value)}}, left)
		case kind == "done":
			found(stored{kind: storedSuccess, grantID: grantID{name, number(value)}}, left)
		case kind == "requests":
			readPlaces(server, key, name, found)
		case kind == "shares":
			holders := slices.IndexFunc(keys, func(other string) bool { return strings.HasPrefix(other, lockKey+":~hf:holders") })
			if marker, _ := server.Get(lockKey); holders >= 0 {
				readShares(server, key, keys[holders], name, marker, found)
			}
		case kind == "" && strings.Count(value, ":") > 3:
			f := strings.Split(value, ":") // hf1 STATE ID FENCE TERMS
			grant := grantID{name, number(f[3])}
			found(stored{kind: storedKind(f[1]), grantID: grant, id: f[2], owner: ownerIn(value), mode: holdfast.ModeExclusive}, left)
		}
	}
}

func (l *ledger) nameOf(lockKey string) string {
	return strings.TrimSuffix(strings.TrimPrefix(lockKey, l.prefix), l.suffix)
}

func (l *ledger) readMarker(server *embedded.Server, key string, found func(stored, time.Duration)) {
	foundWindow := func(name string, end int64) {
		if left := time.Until(time.UnixMilli(end)); left > 0 {
			found(stored{kind: storedWindow, grantID: grantID{name, end}}, left)
		}
	}
	found(stored{kind: storedMarker}, never)
	members, _ := server.ZMembers(key) // SortedSet would share the server's map
	for _, member := range members {
		score, _ := server.ZScore(key, member) // 0 if it has just gone
		if lockKey, isLost := strings.CutSuffix(member, ":~hf:lost"); isLost {
			foundWindow(l.nameOf(lockKey), int64(score))
		} else if fields := strings.Fields(member); score == 0 && len(fields) > 1 {
			since := number(fields[1]) // PRIMARY SINCE ...
			foundWindow("", since+l.recoveryWindow.Milliseconds()+1)
		}
	}
}

func readPlaces(server *embedded.Server, key, name string, found func(stored, time.Duration)) {
	ids, _ := server.HKeys(key)
	for _, id := range ids {
		f := strings.Fields(server.HGet(key, id)) // ARRIVAL END NUMBER MODE PERMITS LIMIT TERMS CHANNEL
		if len(f) < 7 {
			continue
		}
		if left := time.Until(time.UnixMilli(number(f[1]))); left > 0 {
			found(stored{kind: storedPlace, grantID: grantID{name: name}, id: id, owner: ownerIn(f[6])}, left)
		}
	}
}

func readShares(server *embedded.Server, key, holdersKey, name, marker string, found func(stored, time.Duration)) {
	mode := holdfast.Mode(strings.TrimPrefix(marker, "hf1:"))
	if mode != holdfast.ModeShared && mode != holdfast.ModeSemaphore {
		return
	}
	ids, _ := server.ZMembers(holdersKey)
	for _, id := range ids {
		end, _ := server.ZScore(holdersKey, id)
		f := strings.Fields(server.HGet(key, id)) // STATE FENCE PERMITS LIMIT TERMS
		if left := time.Until(time.UnixMilli(int64(end))); left > 0 && len(f) >= 5 {
			found(stored{
				kind: storedKind(f[0]), grantID: grantID{name, number(f[1])}, id: id, owner: ownerIn(f[4]),
				mode: mode, permits: int(number(f[2])), limit: int(number(f[3])),
			}, left)
		}
	}
}

// ownerIn leaves out what a worker of shards announces after its label and an escaped space.
func ownerIn(terms string) string {
	owner, _, _ := strings.Cut(terms[strings.LastIndex(terms, ":")+1:], "+")
	return owner
}

func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

// staysOf returns the stays of a grant that had not been released.
func (l *ledger) staysOf(grant grantID) []*stay {
	return where(l.stays, func(s *stay) bool { return s.grantID == grant && s.takes() })
}

// stands reports whether a grant holds at some instant: on the server, or on most of a quorum's.
func (l *ledger) stands(grant grantID, at time.Duration) bool {
	having := where(l.staysOf(grant), func(s *stay) bool { return s.from <= at && at < s.to })
	return len(having) > len(l.servers)/2
}

// grantedAt reads a fence as the time of its grant.
func (l *ledger) grantedAt(grant grantID) time.Duration {
	return time.UnixMicro(grant.fence).Sub(l.began)
}
