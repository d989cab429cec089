package protocol

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// Ask is part of [store.Claim]. Its script is lua/acquire.lua. A first request that is likely to find the lock free tries
// the usual step before that (step.go).
func (c *Claim) Ask(ask store.Ask, listener store.Listener) {
	c.mu.Lock()
	c.limit = ask.Limit
	if c.unsent != nil {
		// The earlier request has yet to leave, and goes as this one.
		c.unsent.ask = ask
		if c.unsent.usual != nil {
			c.unsent.usual.share.limit = ask.Limit
		}
		c.mu.Unlock()
		return
	}
	call := &c.firstAsk
	if call.Claim != nil {
		call = new(askCall)
	}
	*call = askCall{Claim: c, ask: ask, asker: listener}
	c.unsent = call
	first := c.first
	c.first = nil
	isLean := call == &c.firstAsk && isPlain(&c.request) && (first != nil || !c.server.contended.has(c.Key()))
	if isLean {
		call.usual = new(c.server.takeStep(c.id, c.places, &c.request))
		call.usual.share.limit = ask.Limit
	}
	c.mu.Unlock()
	if first != nil {
		first.passTo(call)
	} else {
		c.server.transport.Send(call)
	}
}

type askCall struct {
	*Claim
	flight   flight
	ask      store.Ask // fixed once the call is no longer the claim's unsent one
	asker    store.Listener
	sentWith transport.Subscription
	usual    *step // until a lean script has left it undone
}

func (c *askCall) step() *step { return c.usual }

func (c *askCall) Class() transport.Class { return transport.Class{Replicas: c.request.Replicas} }

// Deadline makes the call [transport.Perishable].
func (c *askCall) Deadline() time.Time { return c.request.Deadline }

func (c *askCall) Depart(transport.Route) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.leaveLane()
	c.flight.asks = true
	return c.depart(&c.flight)
}

// leaveLane is called with c.mu held.
func (c *askCall) leaveLane() {
	if c.unsent == c {
		c.unsent = nil
	}
}

func (c *askCall) Command(route transport.Route) transport.Command {
	if c.usual != nil {
		return c.server.commandOf(c.usual, route)
	}
	r := &c.request
	keyCount := usualKeys
	var number, headStart, maxWaiters, window, awaitedRun string

	c.mu.Lock()
	if r.Queue {
		number = strconv.Itoa(c.ask.Number)
	}
	if r.Queue && c.state == asking {
		c.setListener(c.asker) // before the request goes, since a hand-off can overtake its reply
		c.inbox = route.Inbox
	}
	if r.Job {
		keyCount = withRecord
		window = millis(r.Window)
		awaitedRun = c.awaitedRun
	}
	c.mu.Unlock()

	if r.HeadStart > 0 {
		headStart = strconv.FormatInt(r.HeadStart.Microseconds(), 10)
	}
	if r.MaxWaiters > 0 && !c.ask.Admitted {
		maxWaiters = strconv.Itoa(r.MaxWaiters)
	}
	c.sentWith = route.Inbox
	return transport.Command{Script: acquireScript, Keys: c.server.scriptKeys(r.Key, route.Slotted, keyCount), Args: []string{
		c.server.recoveryArg(route, false), c.id, c.server.textOf(r.Terms).text, millis(r.Terms.TTL), string(r.Mode), strconv.Itoa(r.Permits), strconv.Itoa(c.ask.Limit),
		number, route.Inbox.Channel, yesOrNo(!route.Inbox.Proven), cmp.Or(c.ask.Beside, yesOrNo(r.Nested)), headStart, maxWaiters, window, awaitedRun,
	}}
}

func (c *askCall) Finish(result transport.Result) { c.server.finish(c, result) }

func (c *askCall) turnGeneral() { c.usual = nil }

func (c *askCall) finishSlowly(result transport.Result) { c.report(c.server.followUp(c, result)) }

func (c *askCall) report(result transport.Result) {
	reply := parseAcquireReply(result)
	answer := reply.Answer
	answer.ID = c.id

	c.mu.Lock()
	c.leaveLane()
	answer.Number = c.ask.Number
	tookPlace := answer.Verdict == store.Locked && c.request.Queue && !answer.Refusal.Full
	took := answer.Verdict == store.Granted || tookPlace
	c.settle(&c.flight, result, took)
	switch traceOf(result, took) {
	case knownTrace:
		c.mayLastFor(c.request.Terms.TTL, result.Ended)
	case unknownTrace:
		c.mayLastFor(c.request.Terms.TTL, result.Ended.Add(store.MaxPlace)) // it may be as late as a bar allows for
	case noTrace:
	}
	if answer.Verdict == store.Granted {
		c.fence = answer.Fence
		if c.usual != nil {
			c.grantedUnwanted = result.Ended
		}
	}
	if c.awaitedRun == "" {
		c.awaitedRun = reply.awaitedRun
	}
	c.mu.Unlock()

	if isLeanRefusal := c.usual != nil && answer.Verdict == store.Locked; answer.Fault == nil && !isLeanRefusal {
		c.server.noteMarker(result, c.Key())
	}
	if c == &c.firstAsk && c.usual == nil && answer.Fault == nil && isPlain(&c.request) {
		c.server.contended.note(c.Key(), answer.Verdict == store.Locked && (c.request.Queue || answer.Refusal.Waiters > 0))
	}
	switch {
	case !reply.lacksInbox:
	case c.sentWith.Channel != "":
		c.sentWith.Drop()
	default:
		c.CheckInbox()
	}
	c.asker.Hear(answer)
}

// An acquireReply is an answer, with what only the claim needs to know.
type acquireReply struct {
	store.Answer
	awaitedRun string
	lacksInbox bool // the server sees no subscription
}

func parseAcquireReply(result transport.Result) (parsed acquireReply) {
	switch reply := result.Reply; {
	case result.Fault != nil:
		parsed.Fault = result.Fault
	case len(reply) == 2 && slices.Contains([]string{"granted", "unlisted", "jumped", "beside"}, reply[0]):
		parsed.Verdict = store.Granted
		parsed.OutOfTurn = reply[0] == "jumped" || reply[0] == "beside"
		parsed.Beside = reply[0] == "beside"
		parsed.Fence = parseInt(reply[1])
	case len(reply) == 1 && reply[0] == "done":
		parsed.Verdict = store.Done
	case len(reply) == 1 && reply[0] == "void":
		parsed.Verdict = store.Void
	case len(reply) == 9 && slices.Contains([]string{"locked", "recovering", "full"}, reply[0]):
		return parseRefusal(reply)
	default:
		parsed.Fault = unexpected(reply)
	}
	return parsed
}

func parseRefusal(reply []string) acquireReply {
	kind, terms, remaining, change, position, delivery, awaitedRun := reply[0], reply[1], reply[2], reply[3], reply[4], reply[5], reply[6]
	refusal := &store.Refusal{
		Recovering: kind == "recovering",
		Owner:      parseTerms(terms).Owner,
		Remaining:  parseMillis(remaining),
		Change:     parseMillis(change),
		Position:   int(parseInt(position)),
		Notified:   delivery == "push",
		Full:       kind == "full",
		Holders:    int(parseInt(reply[7])),
		Waiters:    int(parseInt(reply[8])),
	}
	refusal.Silent = kind == "locked" && terms == "" && refusal.Holders < 0
	return acquireReply{store.Answer{Verdict: store.Locked, Refusal: refusal}, awaitedRun, delivery == "missing" && !refusal.Full}
}
