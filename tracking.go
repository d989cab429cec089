package holdfast

import (
	"maps"
	"slices"
	"time"
)

// clockCheckGap is how soon after the machine wakes from a suspend its leases are looked at. Their own timers
// stood still meanwhile.
const clockCheckGap = 250 * time.Millisecond

// track reports false if the client is closed.
func (c *Client) track(lease *Lease) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isClosed() {
		return false
	}
	c.leases[lease] = struct{}{}
	c.work.Begin()
	if !c.watchingClock {
		c.watchingClock = true
		c.checkClockLater(time.Now())
	}
	return true
}

func (c *Client) untrack(lease *Lease) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.leases, lease)
}

func (c *Client) heldLeases() []*Lease {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.leases))
}

func (c *Client) checkClockLater(from time.Time) {
	time.AfterFunc(clockCheckGap, func() {
		now := time.Now()
		c.checkClock(now, now.Round(0).Sub(from.Round(0))-now.Sub(from))
	})
}

// checkClock is told how far the wall clock has run ahead of the monotonic one since the last check.
func (c *Client) checkClock(now time.Time, slept time.Duration) {
	if slept > time.Millisecond {
		for _, lease := range c.heldLeases() {
			go lease.tick() // its observers may take their time
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watchingClock = len(c.leases) > 0; c.watchingClock {
		c.checkClockLater(now)
	}
}
