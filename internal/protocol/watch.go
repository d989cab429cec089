package protocol

import (
	"slices"

	"github.com/holdfast-go/holdfast/internal/transport"
)

// How a holder learns that it is wanted: its renewals ask whether it keeps a waiter out. If not, they leave word with
// the queue (lua/lib/watch.lua). The first waiter to be kept out takes that word away and nudges the holder, whose next
// renewal gets the answer. So a message that is late, or meant for another, cannot mislead it.

// Watch is part of [store.Claim].
func (c *Claim) Watch(wanted func()) bool {
	c.wanted.Store(&wanted)
	return true
}

func (c *Claim) watches() bool { return c.wanted.Load() != nil }

// watchersMark stands for a lock in a message to those of its holders that watch.
func watchersMark(key string) string { return keyMark(key) + " wanted" }

// watchArg is the word that reaches all who watch the lock, or empty if the claim does not.
func (c *Claim) watchArg() string {
	if !c.watches() {
		return ""
	}
	return transport.Everybody + " " + watchersMark(c.Key()) + "|" + c.server.transport.CommonChannel()
}

// takeWanted tells the watcher if a renewal's reply says so, and returns the rest of that.
func (c *Claim) takeWanted(reply []string) []string {
	if !slices.Contains(reply, "wanted") {
		return reply
	}
	if wanted := c.wanted.Swap(nil); wanted != nil {
		(*wanted)()
	}
	return reply[:1]
}

func (g *plainGrant) Watch(wanted func()) bool { return g.whole().Watch(wanted) }
