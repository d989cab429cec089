package protocol

import (
	"strings"

	"github.com/holdfast-go/holdfast/internal/store"
)

// How a waiter comes to be told of its turn: its first refusal says that the server sees no subscription, which
// makes the transport open the client's inbox. Once that is open, every waiter is nudged. It asks again, now
// naming the inbox, and the server keeps that with its place. The holder's release publishes the hand-off there.

// expectNotices has the notices for a waiter's id passed on.
func (c *Claim) expectNotices(listener store.Listener) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended && !c.granted {
		c.startListening(listener)
	}
}

// Listen is part of [store.Claim].
func (c *Claim) Listen(listener store.Listener) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.granted = true; listener == nil || c.ended {
		c.stopListening()
		return
	}
	c.startListening(listener)
	c.server.transport.OpenInbox(c.Key())
}

// startListening is called with c.mu held.
func (c *Claim) startListening(listener store.Listener) {
	if c.listener == nil {
		c.server.transport.Listen(c.id, c)
	}
	c.listener = listener
}

// stopListening is called with c.mu held.
func (c *Claim) stopListening() {
	if c.listener != nil {
		c.server.transport.Unlisten(c.id, c)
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

// parseNotice reads "NUMBER FENCE" as a hand-off under the request with that number, and "revoked FENCE" or
// "gone FENCE" as an eviction.
func parseNotice(id, message string) store.Answer {
	word, fenceText, _ := strings.Cut(message, " ")
	switch fence, standing := parseInt(fenceText), store.Standing(word); {
	case fence <= 0:
		return store.Answer{Verdict: store.Nudged}
	case standing == store.Revoked || standing == store.Gone:
		return store.Answer{Verdict: store.Evicted, ID: id, Fence: fence, Standing: standing}
	default:
		return store.Answer{Verdict: store.HandedOff, Number: int(parseInt(word)), ID: id, Fence: fence}
	}
}
