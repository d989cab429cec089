package protocol

import (
	"strings"

	"github.com/holdfast-go/holdfast/internal/store"
)

// listen has the notices for the claim's id passed on, until the claim ends.
func (c *Claim) listen(listener store.Listener) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return
	}
	if c.listener == nil {
		c.server.transport.Listen(c.id, c)
	}
	c.listener = listener
}

// stopListening is called with c.mu held.
func (c *Claim) stopListening() {
	if c.listener != nil {
		c.server.transport.Unlisten(c.id)
		c.listener = nil
	}
}

// Receive takes a message from the inbox.
func (c *Claim) Receive(message string) {
	c.mu.Lock()
	listener := c.listener
	c.mu.Unlock()
	if listener != nil {
		listener.Hear(parseNotice(c.id, message))
	}
}

// parseNotice reads "NUMBER FENCE" as a hand-off under the request with that number.
func parseNotice(id, message string) store.Answer {
	number, fenceText, _ := strings.Cut(message, " ")
	if fence := parseInt(fenceText); fence > 0 {
		return store.Answer{Verdict: store.HandedOff, Number: int(parseInt(number)), ID: id, Fence: fence}
	}
	return store.Answer{Verdict: store.Nudged}
}
