package protocol

import (
	"cmp"
	"strconv"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
	"github.com/holdfast-go/holdfast/internal/validity"
)

// Renew is part of [store.Claim]. Its script is lua/renew.lua. That of a lease tries a lean
// script before that (batch.go).
func (c *Claim) Renew(renewal store.Renewal, done func(store.Standing, *store.Fault)) {
	c.server.transport.Send(&renewCall{Claim: c, Renewal: renewal, done: done})
}

type renewCall struct {
	*Claim
	store.Renewal
	done func(store.Standing, *store.Fault)
	// keyCount is set once the slot has turned out to be migrating, and only the keys that the grant has can be named.
	keyCount int
	// general says that the lean script has not done it, or cannot.
	general  bool
	flight   flight
	departed bool
}

func (c *renewCall) Class() transport.Class {
	return transport.Class{Renewal: true, Replicas: c.Replicas, Urgent: c.departed}
}

func (c *renewCall) isFromLease() bool { return !c.ValidUntil.IsZero() }

// isLean is false where replicas are to confirm a write, since the lean script may make none.
func (c *renewCall) isLean() bool {
	return !c.general && c.Replicas == 0 && !c.Revoked && c.isFromLease() && c.resumedFor() == 0
}

// resumedFor is for how long the server is to know that the grant has this handle beside its first.
func (c *renewCall) resumedFor() time.Duration {
	if !c.Resumed {
		return 0
	}
	return c.server.endedFor(c.TTL)
}

// Depart counts the call as one that can take the lock if it can put the grant back.
func (c *renewCall) Depart(transport.Route) bool {
	hasRunOut := c.isFromLease() && validity.Reached(time.Now(), c.ValidUntil)
	if c.hasEnded() || hasRunOut || c.Wanted != nil && !c.Wanted() {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.general = c.general || c.watches() // decided here, since it must not change between a merge and its command
	if !c.departed {
		c.departed = true
		c.renewing++
	}
	restores := c.server.Recovery > 0 && c.isFromLease()
	return !restores || c.depart(&c.flight)
}

func (c *renewCall) Command(route transport.Route) transport.Command {
	if c.isLean() {
		return c.server.renewalsCommand(route, []*renewCall{c})
	}
	keyCount, watch := c.keyCount, c.watchArg()
	if keyCount == 0 && c.server.Recovery == 0 && c.resumedFor() == 0 && watch == "" {
		keyCount = c.grantsKeys()
	}
	args := []string{
		c.server.recoveryArg(route, c.isFromLease()), c.id, strconv.FormatInt(c.Token.Fence, 10), millis(c.TTL), optionalMillis(c.resumedFor()),
		yesOrNo(c.Revoked), watch, route.Inbox.Channel,
	}
	if c.isFromLease() {
		args = append(args, c.describe(c.Token)...)
	}
	return transport.Command{Script: renewScript, Keys: c.server.scriptKeys(c.Key(), route.Slotted, cmp.Or(keyCount, allKeys)), Args: args}
}

func (c *renewCall) grantsKeys() int {
	if c.Token.Share {
		return shareKeys
	}
	return exclusiveKeys
}

func (c *renewCall) Finish(result transport.Result) { c.server.finish(c, result) }

func (c *renewCall) turnGeneral() { c.general = true }

func (c *renewCall) finishSlowly(result transport.Result) {
	result = c.server.followUp(c, result)
	if result.Fault != nil && result.Fault.Migrating {
		c.general, c.keyCount = true, c.grantsKeys()
		result = c.server.do(c).After(result)
	}
	c.report(result)
}

func (c *renewCall) report(result transport.Result) {
	result.Reply = c.takeWanted(result.Reply)
	standing, fault := parseStanding(result)
	c.mu.Lock()
	c.settle(&c.flight, result, standing == store.Restored)
	if c.departed {
		c.renewing--
	}
	if traceOf(result, standing == store.Held || standing == store.Restored) != noTrace {
		c.mayLastFor(c.TTL, result.Ended)
	}
	c.mu.Unlock()
	if standing == store.Restored {
		at := result.Ended
		c.server.restoredAt.Store(&at)
	}
	if fault == nil {
		c.server.noteMarker(result, c.Key())
	}
	c.done(standing, fault)
}

// describe returns what a script needs to restore the claim's grant, beside its id and fence.
func (c *Claim) describe(token store.Token) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return []string{formatTerms(token.Terms), string(c.request.Mode), strconv.Itoa(c.request.Permits), strconv.Itoa(c.limit)}
}

// Adopt writes a quorum's token and fence over this server's version of the grant. With a ttl it also makes the
// key where that is absent. Its script is lua/adopt.lua.
func (c *Claim) Adopt(token store.Token, ttl time.Duration, done func(store.Standing, *store.Fault)) {
	c.server.transport.Send(&adoptCall{Claim: c, token: token, ttl: ttl, done: done})
}

type adoptCall struct {
	*Claim
	token  store.Token
	ttl    time.Duration
	done   func(store.Standing, *store.Fault)
	flight flight
}

func (*adoptCall) Class() transport.Class { return transport.Class{Urgent: true} }

// Depart counts the call as one that can take the lock only if it can.
func (c *adoptCall) Depart(transport.Route) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ttl == 0 || c.depart(&c.flight)
}

func (c *adoptCall) Command(route transport.Route) transport.Command {
	return transport.Command{
		Script: adoptScript,
		Keys:   c.server.scriptKeys(c.Key(), route.Slotted, allKeys),
		Args:   []string{c.server.recoveryArg(route, true), c.id, strconv.FormatInt(c.token.Fence, 10), formatTerms(c.token.Terms), optionalMillis(c.ttl)},
	}
}

func (c *adoptCall) Finish(result transport.Result) {
	standing, fault := parseStanding(result)
	c.mu.Lock()
	c.settle(&c.flight, result, standing == store.Held)
	if traceOf(result, standing == store.Held) != noTrace {
		c.mayLastFor(c.ttl, result.Ended)
	}
	c.mu.Unlock()
	c.done(standing, fault)
}
