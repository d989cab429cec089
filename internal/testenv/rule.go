package testenv

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// Match chooses requests by their arguments, the command's name first. The proxy calls it for one
// request at a time, so it may keep state, but it must not block or call the proxy.
// Where a Match is asked for, nil chooses everything.
type Match func(args []string) bool

// Command matches requests for any of the named commands, in any case.
func Command(names ...string) Match {
	return func(args []string) bool {
		return len(args) > 0 && slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, args[0]) })
	}
}

// Script matches requests that run a script.
func Script(args []string) bool { return Command("eval", "evalsha", "eval_ro", "evalsha_ro")(args) }

// Commit matches the EXEC of a guarded transaction, which begins with EXISTS, and not that of the empty one before it.
// Other connections may renew or subscribe meanwhile, but must run no transaction.
func Commit() Match {
	var begun bool
	return func(args []string) bool {
		commits := begun && Command("exec")(args)
		begun = Command("exists")(args) || begun && !Command("multi", "exec")(args)
		return commits
	}
}

// First matches only the first n requests that match does.
func First(n int, match Match) Match {
	var seen atomic.Int64
	return func(args []string) bool { return (match == nil || match(args)) && seen.Add(1) <= int64(n) }
}

type effect int

const (
	record effect = iota
	reject
	refuse
	delay
	distance
	blackHole
	holdRequest
	holdReply
	dropReply
	strand
)

// Rule is a fault, or a recording, that applies to present and future connections until it is lifted.
// A fault that has not struck by the end of its test fails that test, but see [Rule.MayMiss] and [Tally].
type Rule struct {
	proxy           *Proxy
	effect          effect
	match           Match
	subscribersOnly bool
	latency, spread time.Duration
	links           []*link // if set, the only ones that it applies to
	bytesPerSecond  int
	errorText       string
	lifted          chan struct{}
	strikes         *atomic.Int64
	caught          [][]string // guarded by proxy.mu
}

func (r *Rule) isFault() bool { return r.effect != record && r.effect != distance }

// Record changes nothing, and keeps the matching requests for Count and Requests.
func (p *Proxy) Record(match Match) *Rule { return p.add(&Rule{effect: record, match: match}) }

// Reject answers matching requests with an error, such as "CROSSSLOT Keys don't hash to the same
// slot". The server never sees them.
func (p *Proxy) Reject(match Match, errorText string) *Rule {
	return p.add(&Rule{effect: reject, match: match, errorText: errorText})
}

// Refuse closes the proxy's port. Open connections live on, unless Cut follows.
// It strikes when it turns away a client that was made from Options, or when that Cut closes a connection.
func (p *Proxy) Refuse() *Rule { return p.add(&Rule{effect: refuse}) }

// Delay adds latency in each direction, so twice to a round trip, without limiting throughput.
// An idle Go process may oversleep by a millisecond.
func (p *Proxy) Delay(oneWay time.Duration) *Rule {
	return p.add(&Rule{effect: delay, latency: oneWay})
}

// Vary is a Delay that changes every few milliseconds, to anything between least and most.
func (p *Proxy) Vary(least, most time.Duration) *Rule {
	return p.add(&Rule{effect: delay, latency: least, spread: most - least})
}

// latencyAt goes by the clock alone, so that it is the same in every run on virtual time.
func (r *Rule) latencyAt(moment time.Time) time.Duration {
	const steady = 5 * time.Millisecond
	if r.spread == 0 {
		return r.latency
	}
	dice := rand.New(rand.NewPCG(uint64(moment.UnixNano()/int64(steady)), uint64(r.spread)))
	return r.latency + time.Duration(dice.Int64N(int64(r.spread)))
}

// Distance is a Delay that is no fault, so that Heal leaves it.
func (p *Proxy) Distance(oneWay time.Duration) *Rule {
	return p.add(&Rule{effect: distance, latency: oneWay})
}

// Throttle limits how fast requests pass, on all connections together.
func (p *Proxy) Throttle(bytesPerSecond int) *Rule {
	return p.add(&Rule{effect: delay, bytesPerSecond: bytesPerSecond})
}

// Strand tells the client that matching requests have failed, and yet delivers them when the rule is lifted.
// The failure is an error such as a proxy sends or, if errorText is empty, a broken connection.
func (p *Proxy) Strand(match Match, errorText string) *Rule {
	return p.add(&Rule{effect: strand, match: match, errorText: errorText})
}

// BlackHole swallows all traffic both ways, even the closing of a connection. Lifting it cuts the
// connections that lost something, as TCP never leaves a gap in a stream.
func (p *Proxy) BlackHole() *Rule { return p.add(&Rule{effect: blackHole}) }

// Silence is BlackHole for the connections that are open now, as when a gateway has forgotten them. New ones work.
func (p *Proxy) Silence() *Rule {
	return p.add(&Rule{effect: blackHole, links: append([]*link{}, p.openLinks(false)...)})
}

// BlackHoleSubscribers is BlackHole for each connection from its first SUBSCRIBE on.
func (p *Proxy) BlackHoleSubscribers() *Rule {
	return p.add(&Rule{effect: blackHole, subscribersOnly: true})
}

// HoldRequests holds back matching requests, and what follows them on their connections. Lifting
// the rule delivers them, even if the client has hung up since.
func (p *Proxy) HoldRequests(match Match) *Rule {
	return p.add(&Rule{effect: holdRequest, match: match})
}

// HoldReplies lets the server run matching requests, and holds back their replies, and what follows
// on their connections, until the rule is lifted. A NOSCRIPT reply passes, since nothing ran.
// A nil match holds published messages too.
func (p *Proxy) HoldReplies(match Match) *Rule { return p.add(&Rule{effect: holdReply, match: match}) }

// HoldSubscribers holds back all that the server sends to subscribers: acknowledgements and messages.
func (p *Proxy) HoldSubscribers() *Rule {
	return p.add(&Rule{effect: holdReply, subscribersOnly: true})
}

// DropReply lets the server run the next matching request, then cuts its connection in place of
// the reply. It does so once. A NOSCRIPT reply passes, since nothing ran.
func (p *Proxy) DropReply(match Match) *Rule { return p.add(&Rule{effect: dropReply, match: match}) }

// Lift ends the rule and delivers what it held back. It is safe to call twice.
func (r *Rule) Lift() { r.proxy.lift(func(other *Rule) bool { return other == r }) }

// Requests returns the requests that the rule has caught, or whose replies it has caught.
// A published message has an empty entry.
func (r *Rule) Requests() [][]string {
	r.proxy.mu.Lock()
	defer r.proxy.mu.Unlock()
	return slices.Clone(r.caught)
}

// Count is the number of Requests.
func (r *Rule) Count() int { return len(r.Requests()) }

// Wait returns once the rule has caught something.
func (r *Rule) Wait() {
	r.proxy.t.Helper()
	Eventually(r.proxy.t, "the proxy's rule to catch something", func() bool { return r.Count() > 0 })
}

// catches is called with proxy.mu held.
func (r *Rule) catches(request []string, on *link) bool {
	subscriber := on != nil && on.subscriber.Load()
	if r.links != nil && !slices.Contains(r.links, on) {
		return false
	}
	spent := r.effect == dropReply && len(r.caught) > 0
	if spent || r.subscribersOnly && !subscriber || r.match != nil && (len(request) == 0 || !r.match(request)) {
		return false
	}
	r.caught = append(r.caught, request)
	r.strike()
	return true
}
