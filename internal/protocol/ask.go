package protocol

import (
	"strconv"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// Ask is part of [store.Claim]. Its script is lua/acquire.lua. A first request, which usually finds the lock free,
// tries a cheaper one before that: lua/acquire_brief.lua if it travels alone, else a batch script (batch.go).
func (c *Claim) Ask(number int, listener store.Listener) {
	(&askCall{taker: taker{Claim: c}, number: number, listener: listener}).send()
}

type askCall struct {
	taker
	number   int
	listener store.Listener
	brief    bool // the form in which it was last sent
}

func (c *askCall) class() transport.Class { return transport.Class{Replicas: c.request.Replicas} }

func (c *askCall) send() { c.server.transport.Send(c.class(), c) }

// isPlain reports whether, with nobody in the way, setting the key is all there is to do.
func (c *askCall) isPlain() bool {
	return c.request.Mode == store.Exclusive && c.number == 1 && !c.request.Job && c.request.Replicas == 0
}

func (c *askCall) Command(route transport.Route) transport.Command {
	r, terms := &c.request, encode(c.request.Terms)
	primary, opens := c.server.guard(route)
	if c.brief = c.isPlain() && !c.server.contention.recent() && isOpen(opens); c.brief {
		keys, args := []string{r.Key, c.places, c.server.fenceKey(r.Key, route.Slotted)}, []string{c.id, terms.text, terms.ttl, primary}
		if primary == "" {
			args = args[:3]
		}
		return transport.Command{Script: acquireBriefScript, Keys: keys, Args: args}
	}
	keys := c.server.scriptKeys(r.Key, route.Slotted)
	var number, window, lastSuccess string
	if r.Queue {
		c.expectNotices(c.listener) // before the request goes, since a hand-off can overtake its reply
		number = strconv.Itoa(c.number)
	}
	if r.Job {
		keys, window, lastSuccess = append(keys, SideKey(r.Key, recordKind)), millis(r.Window), c.firstSuccessSeen("")
	}
	return transport.Command{Script: acquireScript, Keys: keys, Args: []string{
		c.id, terms.text, terms.ttl, string(r.Mode), strconv.Itoa(r.Permits), strconv.Itoa(r.Limit),
		number, route.Inbox.Channel, yesOrNo(!route.Inbox.Proven), window, lastSuccess, primary, opens,
	}}
}

func (c *askCall) Finish(route transport.Route, result transport.Result) {
	if c.server.resendsIfStale(c, c.class(), route, result) {
		return
	}
	if needsMore(result) {
		c.settle(result, c.request.Queue && !c.brief)
		c.server.contention.note()
		c.send()
		return
	}
	answer := c.parse(route, c.server.sweepIfAsked(c.Key(), result))
	// Only a refusal that took no place is sure to have left nothing.
	c.settle(result, result.Fault == nil && (answer.Verdict != store.Locked || c.request.Queue))
	if answer.Fault == nil {
		c.listener.Hear(answer)
		return
	}
	c.server.explain(c.Key(), answer.Fault, func(fault *store.Fault) {
		c.listener.Hear(store.Answer{Number: c.number, Fault: fault})
	})
}

func (c *askCall) served(fence int64) {
	c.settle(transport.Result{}, true)
	c.listener.Hear(store.Answer{Verdict: store.Granted, Number: c.number, ID: c.id, Fence: fence})
}

func (c *askCall) parse(route transport.Route, result transport.Result) store.Answer {
	answer := store.Answer{Number: c.number, ID: c.id, Fault: result.Fault}
	switch reply := result.Reply; {
	case result.Fault != nil:
	case len(reply) == 2 && reply[0] == "granted":
		answer.Verdict, answer.Fence = store.Granted, parseInt(reply[1])
	case len(reply) == 1 && reply[0] == "done":
		answer.Verdict = store.Done
	case len(reply) == 1 && reply[0] == "void":
		answer.Verdict = store.Void
	case len(reply) == 7 && (reply[0] == "locked" || reply[0] == "recovering"):
		terms, remaining, change, position, delivery, lastSuccess := reply[1], reply[2], reply[3], reply[4], reply[5], reply[6]
		recovering := reply[0] == "recovering"
		c.server.contention.note()
		c.firstSuccessSeen(lastSuccess)
		if delivery == "missing" {
			route.Inbox.Reopen()
		}
		answer.Verdict, answer.Refusal = store.Locked, &store.Refusal{
			Owner: parseTerms(terms).Owner, Remaining: parseMillis(remaining), Change: parseMillis(change),
			Position: int(parseInt(position)), Recovering: recovering,
			Notified: delivery == "push", Silent: terms == "" && !recovering,
		}
	default:
		answer.Fault = unexpected(reply)
	}
	return answer
}

// firstSuccessSeen keeps the first record of a run-once job that it is given, and returns that.
func (c *Claim) firstSuccessSeen(record string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lastSuccess == "" {
		c.lastSuccess = record
	}
	return c.lastSuccess
}
