package protocol

import (
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-go/holdfast/internal/transport"
)

// The modes, as they are stored.
const (
	Exclusive = "exclusive"
	Shared    = "shared"
	Semaphore = "semaphore"
)

// A Request asks for a lock. Requests with one ID are idempotent.
type Request struct {
	Key, ID        string
	Terms          Terms
	Mode           string
	Permits, Limit int
	Replicas       int
	// Queue takes a place if the lock is held.
	Queue bool
	// Number counts this caller's requests from 1. A hand-off names the request that it was made under.
	Number int
	// Window is set for a run-once job. LastSuccess is then that of the first refusal, or empty.
	Window      time.Duration
	LastSuccess string
}

// Verdict is the kind of an Answer.
type Verdict string

// The verdicts, as the script spells them.
const (
	Granted Verdict = "granted"
	Locked  Verdict = "locked"
	// Done says that the run-once job needs no run.
	Done Verdict = "done"
	// RevokedUnseen says that the request was granted, and revoked before its caller heard.
	RevokedUnseen Verdict = "revoked"
)

// An Answer is the reply to a Request.
type Answer struct {
	Verdict Verdict
	Fence   int64
	// Spent says that the ID has been undone and must not be used again. It is set with an error too.
	Spent bool

	// The rest is for Locked.

	// Owner is empty for a foreign holder.
	Owner string
	// Remaining is how long the lock is held for, and Change how long until one of its holders runs out.
	// Both are negative for a key with no TTL.
	Remaining, Change time.Duration
	// Position is how many waiters are ahead.
	Position int
	// Notified says that a notice will announce the waiter's turn, so it need not poll.
	Notified    bool
	LastSuccess string
	// Pause, if set, is how long to stay away in place of polling: quorum contenders have collided.
	Pause time.Duration
}

// Acquire sends one request.
func (s *Server) Acquire(request Request, done func(Answer, error)) {
	s.transport.Send(transport.Class{Replicas: request.Replicas}, &acquireCall{s, request, done})
}

type acquireCall struct {
	server  *Server
	request Request
	done    func(Answer, error)
}

func (c *acquireCall) Key() string { return c.request.Key }

// isPlain reports whether, with nobody in the way, setting the key is all there is to do.
func (c *acquireCall) isPlain() bool {
	return c.request.Mode == Exclusive && c.request.Number == 1 && c.request.Window == 0 && c.request.Replicas == 0
}

func (c *acquireCall) Command(route transport.Route) transport.Command {
	r, terms := &c.request, c.request.Terms.encoded()
	if c.isPlain() && !c.server.contention.recent() {
		keys := []string{r.Key, placesKey(r.Key), c.server.fenceKey(r.Key, route.Slotted)}
		return transport.Command{Script: acquireScript, Keys: keys, Args: []string{r.ID, terms.text, terms.ttl}}
	}
	var number string
	if r.Queue {
		number = strconv.Itoa(r.Number)
	}
	keys := c.server.scriptKeys(r.Key, route.Slotted)
	args := []string{r.ID, terms.text, terms.ttl, r.Mode, strconv.Itoa(r.Permits), strconv.Itoa(r.Limit),
		number, route.Inbox.Channel, boolArg(!route.Inbox.Proven)}
	if r.Window > 0 {
		keys = append(keys, sideKey(r.Key, recordKind))
		args = append(args, millis(r.Window), r.LastSuccess)
	}
	return transport.Command{Script: acquireScript, Keys: keys, Args: args}
}

func (c *acquireCall) Finish(route transport.Route, reply []string, err error) {
	switch {
	case err != nil:
		c.done(Answer{}, err)
	case needsMore(reply):
		c.server.contention.note()
		c.server.transport.Send(transport.Class{}, c)
	case len(reply) == 2 && Verdict(reply[0]) == Granted:
		c.done(Answer{Verdict: Granted, Fence: parseInt(reply[1])}, nil)
	case len(reply) == 1 && (Verdict(reply[0]) == Done || Verdict(reply[0]) == RevokedUnseen):
		c.done(Answer{Verdict: Verdict(reply[0])}, nil)
	case len(reply) == 7 && Verdict(reply[0]) == Locked:
		c.server.contention.note()
		terms, delivery := reply[1], reply[5]
		if delivery == "missing" {
			route.Inbox.Missing()
		}
		c.done(Answer{
			Verdict:   Locked,
			Owner:     parseTerms(terms).Owner,
			Remaining: parseMillis(reply[2]),
			Change:    parseMillis(reply[3]),
			Position:  int(parseInt(reply[4])),
			// A foreign holder's release is silent.
			Notified:    delivery == "push" && terms != "",
			LastSuccess: reply[6],
		}, nil)
	default:
		c.done(Answer{}, unexpected(reply))
	}
}

// ParseHandOff reads a notice. If it is a hand-off, the lock was granted under the request with that number,
// for the rest of that request's place. Any other notice only says to ask again.
func ParseHandOff(notice string) (number int, fence int64, ok bool) {
	numberText, fenceText, _ := strings.Cut(notice, " ")
	fence = parseInt(fenceText)
	return int(parseInt(numberText)), fence, fence > 0
}
