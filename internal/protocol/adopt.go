package protocol

import (
	"strconv"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// Adopt writes a quorum's token and fence over this server's version of the grant. With a ttl it also makes the
// key where that is absent.
func (c *Claim) Adopt(token store.Token, ttl time.Duration, done func(store.Standing, *store.Fault)) {
	c.server.transport.Send(transport.Class{}, &adoptCall{taker{Claim: c}, token, ttl, done})
}

type adoptCall struct {
	taker
	token store.Token
	ttl   time.Duration
	done  func(store.Standing, *store.Fault)
}

// Depart counts the call as one that can take the lock only if it can.
func (c *adoptCall) Depart() bool { return c.ttl == 0 || c.taker.Depart() }

func (c *adoptCall) Command(route transport.Route) transport.Command {
	var ttl string
	if c.ttl > 0 {
		ttl = millis(c.ttl)
	}
	return transport.Command{
		Script: adoptScript,
		Keys:   []string{c.Key(), c.server.fenceKey(c.Key(), route.Slotted), SideKey(c.Key(), "requests")},
		Args:   []string{c.id, strconv.FormatInt(c.token.Fence, 10), FormatToken(c.token), ttl},
	}
}

func (c *adoptCall) Finish(_ transport.Route, result transport.Result) {
	c.settle(result, result.Fault == nil)
	c.done(parseStanding(result))
}
