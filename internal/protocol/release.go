package protocol

import (
	"strconv"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// A releaseCall is one try at ending a claim. Its script is lua/release.lua.
type releaseCall struct {
	*Claim
	ending  store.Ending
	barring bool
	done    func(store.Standing, *store.Fault)

	// migration is set once the slot has turned out to be migrating.
	migration *store.Fault
	repeated  bool
}

func (*releaseCall) Depart() bool { return true }

func (c *releaseCall) worked() bool { return c.ending.Token.ID != "" }

// isDeletion reports whether, with nobody waiting, deleting the token is all there is to do.
func (c *releaseCall) isDeletion() bool {
	token := &c.ending.Token
	return c.worked() && !token.Share && token.Terms.MinHold == 0 && !c.ending.Succeeded && !c.barring && c.migration == nil
}

func (c *releaseCall) Command(route transport.Route) transport.Command {
	key := c.Key()
	var token, window string
	if c.isDeletion() {
		if token = FormatToken(c.ending.Token); !c.server.contention.recent() {
			return transport.Command{Script: releaseBriefScript, Keys: []string{key, c.places}, Args: []string{token}}
		}
	}
	fence, anyFence, worked := strconv.FormatInt(c.ending.Token.Fence, 10), yesOrNo(c.ending.AnyFence || !c.worked()), yesOrNo(c.worked())
	if c.migration != nil {
		return transport.Command{Script: releaseMigratingScript, Keys: []string{key}, Args: []string{c.id, fence, anyFence, worked}}
	}
	keys := c.server.scriptKeys(key, route.Slotted)
	if c.ending.Succeeded {
		keys, window = append(keys, SideKey(key, recordKind)), millis(c.request.Window)
	}
	primary, opens := c.server.guard(route)
	args := []string{token, c.id, fence, anyFence, worked, yesOrNo(c.barring), window, primary, opens}
	if primary != "" && c.ending.Valid {
		args = append(args, c.describe(c.ending.Token)...)
	}
	return transport.Command{Script: releaseScript, Keys: keys, Args: args}
}

func (c *releaseCall) Finish(route transport.Route, result transport.Result) {
	if c.server.resendsIfStale(c, transport.Class{}, route, result) {
		return
	}
	c.repeated = c.repeated || result.Repeated
	switch fault := result.Fault; {
	case needsMore(result):
		c.server.contention.note()
		c.server.transport.Send(transport.Class{}, c)
	case fault != nil && fault.Migrating && c.migration == nil && !c.ending.Token.Share && !c.ending.Succeeded:
		c.migration = fault
		c.server.transport.Send(transport.Class{}, c)
	case fault != nil:
		c.server.explain(c.Key(), fault, func(fault *store.Fault) { c.done("", fault) })
	case c.migration != nil && !c.worked():
		c.done("", c.migration) // a place or a share may be left
	default:
		standing, fault := parseStanding(c.server.sweepIfAsked(c.Key(), result))
		if standing == store.Gone && c.repeated {
			standing = store.GoneOnResend
		}
		c.done(standing, fault)
	}
}

func (c *releaseCall) served(int64) { c.done(store.Held, nil) }
