package protocol

import (
	"strconv"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// Renew is part of [store.Claim].
func (c *Claim) Renew(renewal store.Renewal, done func(store.Standing, *store.Fault)) {
	c.server.transport.Send(transport.Class{Renewal: true, Replicas: renewal.Replicas}, &renewCall{c, renewal, done})
}

type renewCall struct {
	*Claim
	store.Renewal
	done func(store.Standing, *store.Fault)
}

func (c *renewCall) Depart() bool { return !c.hasEnded() && (c.Wanted == nil || c.Wanted()) }

func (c *renewCall) Command(route transport.Route) transport.Command {
	args := []string{c.id, strconv.FormatInt(c.Token.Fence, 10), millis(c.TTL)}
	if c.Token.Share {
		return transport.Command{Script: renewShareScript, Keys: c.server.scriptKeys(c.Key(), route.Slotted), Args: args}
	}
	return transport.Command{Script: renewScript, Keys: []string{c.Key()}, Args: args}
}

func (c *renewCall) Finish(_ transport.Route, result transport.Result) {
	standing, fault := parseStanding(result)
	c.server.explain(c.Key(), fault, func(fault *store.Fault) { c.done(standing, fault) })
}
