package protocol

import (
	"slices"
	"strings"
	"time"

	"github.com/holdfast-go/holdfast/internal/transport"
)

// A Snapshot is a lock's state at one moment.
type Snapshot struct {
	Holders []Holder
	// Waiters are in the order of the queue.
	Waiters []Waiter
	// Grants identify what Evict would have to act on.
	Grants []string
}

// Holder is one grant in a Snapshot.
type Holder struct {
	Owner, Mode               string
	Permits                   int
	Fence                     int64
	Remaining                 time.Duration
	Foreign, Revoked, Cooling bool
}

// Waiter is one place in a Snapshot.
type Waiter struct {
	Owner, Mode string
	Permits     int
	Waited      time.Duration
}

// Status reads a lock.
func (s *Server) Status(key string, done func(Snapshot, error)) {
	command := func(route transport.Route) transport.Command {
		return transport.Command{Script: statusScript, Keys: s.scriptKeys(key, route.Slotted)}
	}
	s.transport.Send(transport.Class{}, call[Snapshot]{key, command, parseSnapshot, done})
}

func parseSnapshot(reply []string) (Snapshot, error) {
	const rowLength = 6
	if len(reply)%rowLength != 0 {
		return Snapshot{}, unexpected(reply)
	}
	var snapshot Snapshot
	for row := range slices.Chunk(reply, rowLength) {
		state, mode, identity := row[0], row[1], row[2]
		permits, owner, span := int(parseInt(row[3])), parseTerms(row[4]).Owner, parseMillis(row[5])
		if state == "w" {
			snapshot.Waiters = append(snapshot.Waiters, Waiter{Owner: owner, Mode: mode, Permits: permits, Waited: span})
			continue
		}
		_, fence, _ := strings.Cut(identity, ":")
		snapshot.Grants = append(snapshot.Grants, identity)
		snapshot.Holders = append(snapshot.Holders, Holder{
			Owner: owner, Mode: mode, Permits: permits, Fence: parseInt(fence), Remaining: span,
			Foreign: state == "f", Revoked: state == "r", Cooling: state == "c",
		})
	}
	return snapshot, nil
}

// An Eviction revokes the grants of a Snapshot or, with Force, frees them.
type Eviction struct {
	Key    string
	Grants []string
	Force  bool
}

// Evict sends one eviction.
func (s *Server) Evict(e Eviction, done func(struct{}, error)) {
	command := func(route transport.Route) transport.Command {
		kind := "revoke"
		if e.Force {
			kind = "force"
		}
		return transport.Command{Script: evictScript, Keys: s.scriptKeys(e.Key, route.Slotted), Args: append([]string{kind}, e.Grants...)}
	}
	ignore := func([]string) (struct{}, error) { return struct{}{}, nil }
	s.transport.Send(transport.Class{}, call[struct{}]{e.Key, command, ignore, done})
}
