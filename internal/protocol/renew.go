package protocol

import (
	"slices"
	"strconv"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
	"github.com/holdfast-go/holdfast/internal/validity"
)

// Renew is part of [store.Claim].
func (c *Claim) Renew(renewal store.Renewal, done func(store.Standing, *store.Fault)) {
	call := &renewCall{c, renewal, done}
	c.server.transport.Send(call.class(), call)
}

type renewCall struct {
	*Claim
	store.Renewal
	done func(store.Standing, *store.Fault)
}

func (c *renewCall) class() transport.Class {
	return transport.Class{Renewal: true, Replicas: c.Replicas}
}

func (c *renewCall) Depart() bool { return !c.hasEnded() && (c.Wanted == nil || c.Wanted()) }

// isGuarded reports whether the script has to look at the recovery window.
func (c *renewCall) isGuarded() bool { return c.server.Recovery > 0 && c.ValidUntil.IsZero() }

func (c *renewCall) args() []string {
	return []string{c.id, strconv.FormatInt(c.Token.Fence, 10), millis(c.TTL)}
}

func (c *renewCall) Command(route transport.Route) transport.Command {
	key, args := c.Key(), c.args()
	if c.isGuarded() {
		primary, opens := c.server.guard(route)
		args = append(args, primary, opens)
	}
	if c.Token.Share {
		return transport.Command{Script: renewShareScript, Keys: []string{key, SideKey(key, "holders"), SideKey(key, "shares")}, Args: args}
	}
	return transport.Command{Script: renewScript, Keys: []string{key}, Args: args}
}

func (c *renewCall) Finish(route transport.Route, result transport.Result) {
	if c.server.resendsIfStale(c, c.class(), route, result) {
		return
	}
	standing, fault := parseStanding(result)
	if standing == store.Gone && c.server.Recovery > 0 && !c.ValidUntil.IsZero() {
		c.server.transport.Send(c.class(), &restoreCall{taker{Claim: c.Claim}, c})
		return
	}
	c.report(standing, fault)
}

func (c *renewCall) served(int64) { c.done(store.Held, nil) }

func (c *renewCall) report(standing store.Standing, fault *store.Fault) {
	if fault == nil {
		c.done(standing, nil)
	} else {
		c.server.explain(c.Key(), fault, func(fault *store.Fault) { c.done("", fault) })
	}
}

// A restoreCall follows a renewal that found its grant gone. Its script is lua/restore.lua.
type restoreCall struct {
	taker
	renewal *renewCall
}

func (c *restoreCall) Depart() bool {
	return !validity.Reached(time.Now(), c.renewal.ValidUntil) && c.taker.Depart()
}

func (c *restoreCall) Command(route transport.Route) transport.Command {
	primary, opens := c.server.guard(route)
	args := slices.Concat(c.renewal.args(), []string{primary, opens}, c.describe(c.renewal.Token))
	return transport.Command{Script: restoreScript, Keys: c.server.scriptKeys(c.Key(), route.Slotted), Args: args}
}

func (c *restoreCall) Finish(route transport.Route, result transport.Result) {
	if !c.server.resendsIfStale(c, c.renewal.class(), route, result) {
		c.settle(result, result.Fault == nil)
		c.renewal.report(parseStanding(result))
	}
}

// describe returns what a script needs to restore the claim's grant, beside its id and fence.
func (c *Claim) describe(token store.Token) []string {
	return []string{encode(token.Terms).text, string(c.request.Mode), strconv.Itoa(c.request.Permits), strconv.Itoa(c.request.Limit)}
}
