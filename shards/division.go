package shards

import (
	"hash/fnv"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// The arithmetic of who is due what. Workers that see the same members come to the same answers.

// A member is one grant of the group's read lock. It stands for one list: a worker whose list changes joins anew.
type member struct {
	fence int64
	announcement
}

// precedes orders the members for the remainder of the division. It goes to those that have the most names
// already, so that a change of the list moves no name that evenness does not need, and then to the oldest.
func (m member) precedes(other member) bool {
	if m.kept != other.kept {
		return m.kept > other.kept
	}
	return m.fence < other.fence
}

// agreement is what a worker knows of the lists of the group.
type agreement int

const (
	unknown   agreement = iota // it cannot see itself in the group
	same                       // all are the same, so the shares add up to the names
	different                  // some differ, so the shares may leave names over, and it must guard those
)

// A portion is what is due to one worker.
type portion struct {
	// It takes free names until it has least, and gives up those beyond most.
	least, most int
	lists       agreement
	// own and peers are the fences of the worker, and of the others that have its list.
	own   int64
	peers []int64
}

// unknownPortion is for a worker that cannot see itself in the group. It keeps what it has.
func unknownPortion() portion { return portion{most: math.MaxInt} }

// portionOf divides a list among the members, and returns the part of one.
func portionOf(members []member, own int64, names int, digest string) portion {
	at := slices.IndexFunc(members, func(m member) bool { return m.fence == own })
	if at < 0 {
		return unknownPortion()
	}
	self := members[at]
	p := portion{lists: same, own: own}
	rank := 0
	for _, m := range members {
		if m.digest != digest {
			p.lists = different
		}
		if m.fence != own && m.digest == self.digest {
			p.peers = append(p.peers, m.fence)
			if m.precedes(self) {
				rank++
			}
		}
	}
	if self.digest != digest {
		rank = 0 // it has yet to join with its new list, and may then have any rank
	}

	// While the lists differ, this is no less than it will be due if the others come to its list.
	p.most = share(names, len(members), rank)
	p.least = p.most
	if p.lists == different {
		p.least = names / len(members)
	}
	return p
}

// guards says that the worker must watch for names that are left over.
func (p portion) guards() bool { return p.lists == different }

// share is how many of the names are due to the worker of some rank. The first get the remainder, and a newcomer
// ranks last. So no share grows when a worker joins, and none shrinks when one leaves.
func share(names, workers, rank int) int {
	if rank < names%workers {
		return names/workers + 1
	}
	return names / workers
}

// isGuardOf reports whether it is this worker, of those with its list, that sees to it that a name is served. Each
// draws a lot for the name, and the highest wins. So a peer that comes or goes changes the guard of its own names only.
func (p portion) isGuardOf(name string) bool {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	lot := func(fence int64) uint64 { return rand.NewPCG(hash.Sum64(), uint64(fence)).Uint64() }
	own := lot(p.own)
	return !slices.ContainsFunc(p.peers, func(peer int64) bool { return lot(peer) > own })
}

// lookGap is the pause between two looks at a list, some time after the last change. It grows to a second. If the
// list is long it goes on growing, slowly, until the looks cost 200 reads a second.
func lookGap(sinceChange time.Duration, names int) time.Duration {
	const gapPerName = 5 * time.Millisecond
	if sinceChange < time.Second {
		return max(sinceChange, minLookGap)
	}
	return max(min(sinceChange/16, time.Duration(names)*gapPerName), time.Second)
}
