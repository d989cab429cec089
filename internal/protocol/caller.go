package protocol

import (
	"context"
	"errors"

	"github.com/holdfast-go/holdfast/internal/store"
)

// These make the requests [transport.Traced].

func (c *askCall) Caller() context.Context     { return c.request.Caller }
func (c *renewCall) Caller() context.Context   { return c.Renewal.Caller }
func (c *releaseCall) Caller() context.Context { return c.ending.Caller }
func (q query) Caller() context.Context        { return q.caller }

var errOvertaken = errors.New("the request got no answer, though the server answers on a new connection")

// Overtaken makes the call [transport.Impatient]. It has the waiter ask again, whose time might otherwise be over before
// its own patience is. That is only for a first request, so that a server which is slow to write is not pressed. A quorum
// takes one answer from each server, and has the others to go by.
func (c *askCall) Overtaken() {
	c.mu.Lock()
	isUnanswered := c == &c.firstAsk && c.flight.departed
	answer := store.Answer{ID: c.id, Number: c.ask.Number, Fault: &store.Fault{Err: errOvertaken}}
	c.mu.Unlock()
	if isUnanswered && !c.server.InQuorum {
		c.asker.Hear(answer)
	}
}
