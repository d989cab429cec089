package protocol

import (
	"sync/atomic"
	"time"

	"github.com/holdfast-go/holdfast/internal/transport"
)

// The acquire and release scripts have a brief form for a lock that nobody else wants. It saves the server a
// quarter of its work, and costs a second round trip if the guess was wrong. So a client uses it only while it
// has met no contention for a minute.

type contention struct {
	lastUnix atomic.Int64
}

func (c *contention) note() { c.lastUnix.Store(time.Now().Unix()) }

func (c *contention) recent() bool {
	const memorySeconds = 60
	last := c.lastUnix.Load()
	return last != 0 && time.Now().Unix()-last < memorySeconds
}

// needsMore reports whether a call has to be sent again: in full after the brief form, or to finish its work.
func needsMore(result transport.Result) bool {
	return result.Fault == nil && len(result.Reply) == 1 && result.Reply[0] == "more"
}
