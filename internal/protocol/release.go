package protocol

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

const releaseLimit = 5 * time.Second

// End is part of [store.Claim]. Its script is lua/release.lua, unless the usual step will do (step.go).
func (c *Claim) End(ending store.Ending) (store.Standing, *store.Fault) { return c.end(ending, nil) }

// end takes over the first call, if one has left already.
func (c *Claim) end(ending store.Ending, first *firstCall) (store.Standing, *store.Fault) {
	again, settled := c.stop()
	again = again && first == nil
	if settled != nil && !ending.Worked() {
		c.server.bars.awaitAnswers(settled)
	}

	c.mu.Lock()
	overtakes := c.inFlight > 0
	leftNothing := c.trace == noTrace && !overtakes
	c.mu.Unlock()
	if leftNothing {
		return store.Gone, nil
	}

	standing, resent, fault := c.release(ending, first)
	if overtakes && !again {
		c.releaseAgainIfNeeded(ending)
	}
	if standing == store.Gone && (resent || again) {
		standing = store.GoneOnResend
	}
	return standing, fault
}

// stop ends the claim's requests and notices. If some are in flight, the channel is closed once they have settled.
func (c *Claim) stop() (again bool, settled <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	again = c.state == ended
	c.state = ended
	c.setListener(nil)
	if c.inFlight > 0 && c.settled == nil {
		c.settled = make(chan struct{})
	}
	return again, c.settled
}

// releaseAgainIfNeeded follows a release that overtook a request. A request that had settled
// by now either ran before the release, or met its bar. One that takes something later may have outlasted the bar, and
// is undone. A holder also lifts a bar that is no longer needed, so that a clean release leaves no key.
func (c *Claim) releaseAgainIfNeeded(ending store.Ending) {
	c.mu.Lock()
	takesBefore := c.takes
	c.mu.Unlock()
	ending.Valid = false
	c.server.Tasks.Go(func() {
		<-c.settled
		c.mu.Lock()
		tookLate := c.takes > takesBefore
		liftsBar := ending.Worked() && c.trace != unknownTrace
		c.mu.Unlock()
		if tookLate || liftsBar {
			_, _, _ = c.release(ending, nil)
		}
	})
}

func (c *Claim) release(ending store.Ending, first *firstCall) (standing store.Standing, resent bool, fault *store.Fault) {
	policy := retry.Policy{Limit: releaseLimit, Persist: true, Patience: time.Second, Pulse: &c.server.pulse, Lane: c}
	if first != nil {
		policy.Limit -= retry.PulseGap // for which it may have waited
	}
	return retry.Do(context.Background(), policy, func(try *retry.Try[store.Standing]) {
		call := &releaseCall{Claim: c, ending: ending, try: try}
		if first == nil {
			c.server.transport.Send(call)
			return
		}
		first.passTo(call)
		first = nil
	})
}

// LastMoved is for [retry.Policy]. Releases leave first, so one that waits in a lane that moves is behind other releases.
func (c *Claim) LastMoved() time.Time { return c.server.transport.LastReply(c.Key()) }

// A releaseCall is one try at ending a claim.
type releaseCall struct {
	*Claim
	ending store.Ending
	try    *retry.Try[store.Standing]

	// These are set when it departs.
	barring bool
	usual   *step
	// general says that a lean script has left it undone.
	general bool
	// lockKeyOnly is set once the slot has turned out to be migrating.
	lockKeyOnly bool
}

func (*releaseCall) Class() transport.Class { return transport.Class{Urgent: true} }

// Depart lets the claim's first release go even if its caller has given up on it.
func (c *releaseCall) Depart(route transport.Route) bool {
	isWanted := c.try.DepartAt(route.Now)
	c.mu.Lock()
	defer c.mu.Unlock()
	if !isWanted && c.releaseSent && !c.general {
		return false
	}
	c.releaseSent = true
	c.barring = c.trace == unknownTrace || c.inFlight > 0
	fence := c.ending.Token.Fence
	if !c.ending.Worked() && c.request.Mode == store.Exclusive {
		fence = c.fence
	}
	c.usual = nil
	isContended := c.server.contended.has(c.Key())
	isBusyShare := c.ending.Token.Share && isContended
	if fence != 0 && !c.general && !isBusyShare && !c.barring && !c.lockKeyOnly && !c.server.leavesSomething(&c.ending) {
		terms := cmp.Or(c.ending.Token.Terms, c.request.Terms)
		c.usual = &step{key: c.Key(), places: c.places, id: c.id, terms: c.server.textOf(terms), fence: fence, granted: c.grantedUnwanted}
		if c.ending.Token.Share {
			c.usual.share.mode = store.Shared // to free one, either will do
		}
		c.usual.passes = isContended
	}
	return true
}

func (c *releaseCall) step() *step { return c.usual }

// leavesSomething reports whether the release of a lock that nobody wants has more to do than to remove its grant.
func (s *Server) leavesSomething(ending *store.Ending) bool {
	return ending.Token.Terms.MinHold > 0 || ending.Succeeded || s.handles(ending) != ""
}

// handles tells the script whether another handle might put the grant back.
func (s *Server) handles(ending *store.Ending) string {
	switch handles := ending.Handles; {
	case handles == store.OneHandle, s.endedFor(0) == 0:
		return ""
	case handles == store.SeveralHandles, s.InQuorum: // whose other handle may have left word on other servers only
		return "several"
	}
	return "unknown"
}

func (c *releaseCall) Command(route transport.Route) transport.Command {
	if c.usual != nil {
		return c.server.commandOf(c.usual, route)
	}
	ending := &c.ending
	var fence, success string
	if ending.Worked() && !ending.AnyFence {
		fence = strconv.FormatInt(ending.Token.Fence, 10)
	}
	worked := yesOrNo(ending.Worked())
	recovery := c.server.recoveryArg(route, ending.Valid)
	if c.lockKeyOnly {
		return transport.Command{Script: releaseMigratingScript, Keys: []string{c.Key()}, Args: []string{recovery, c.id, fence, worked}}
	}

	keyCount := usualKeys
	if ending.Succeeded {
		keyCount = withRecord
		success = millis(c.request.Window) + " " + keyMark(c.Key()) + " " + c.server.transport.CommonChannel()
	}
	endedFor := optionalMillis(c.server.endedFor(ending.Token.Terms.TTL))
	args := []string{recovery, c.id, fence, worked, yesOrNo(c.barring), success, endedFor, c.server.handles(&c.ending)}
	if mayRestore := recovery != "" && ending.Valid; mayRestore {
		keyCount = allKeys
		args = append(args, c.describe(ending.Token)...)
		args = append(args, strconv.FormatInt(ending.Token.Fence, 10))
	}
	return transport.Command{Script: releaseScript, Keys: c.server.scriptKeys(c.Key(), route.Slotted, keyCount), Args: args}
}

func (c *releaseCall) Finish(result transport.Result) { c.server.finish(c, result) }

func (c *releaseCall) turnGeneral() { c.general = true }

func (c *releaseCall) finishSlowly(result transport.Result) {
	result = c.server.followUp(c, result)
	fault := result.Fault
	fitsLockKey := !c.ending.Token.Share && !c.ending.Succeeded
	if fault != nil && fault.Migrating && fitsLockKey {
		// A script cannot have all of the lock's keys until the slot has moved, but it can free an exclusive lock.
		c.lockKeyOnly = true
		result = c.server.do(c).After(result)
		if result.Fault == nil && (!c.ending.Worked() || c.endsForGood()) {
			result.Fault = fault // a place or a share may be left, or the grant may be put back
		}
	}
	c.report(result)
}

func (c *releaseCall) endsForGood() bool { return c.server.handles(&c.ending) == "several" }

func (c *releaseCall) report(result transport.Result) {
	standing, fault := parseStanding(result)
	if standing == store.Gone && result.Repeated {
		standing = store.GoneOnResend
	}
	c.try.Done(standing, fault)
}
