package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

// dice make the seeded choices of one goroutine.
type dice struct{ *rand.Rand }

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 0))} }

func (d dice) fork() dice { return newDice(d.Uint64()) }

func (d dice) upTo(limit time.Duration) time.Duration { return time.Duration(d.Int64N(int64(limit))) }

// upToOneOf is as likely to be short by the first limit as by the last, which upTo is not.
func (d dice) upToOneOf(limits ...time.Duration) time.Duration { return 1 + d.upTo(pick(d, limits...)) }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// A linkFault befalls some of a host's links for a while.
type linkFault struct {
	name string
	// cutsOff says that the server may be out of reach. The others strike a few requests, and the next gets through.
	cutsOff bool
	// begin returns the rule to lift, if there is one.
	begin func(*testenv.Proxy, dice) *testenv.Rule
}

func aFew(d dice) testenv.Match { return testenv.First(1+d.IntN(2), testenv.Script) }

var proxyErrors = []string{"ERR Connection refused", "ERR Connection timed out", "upstream failure", "no upstream host"}

var linkFaults = []linkFault{
	{"down", true, func(p *testenv.Proxy, _ dice) *testenv.Rule {
		defer p.Cut()
		return p.Refuse()
	}},
	{"black hole", true, func(p *testenv.Proxy, _ dice) *testenv.Rule { return p.BlackHole() }},
	{"slow", true, func(p *testenv.Proxy, d dice) *testenv.Rule { return p.Delay(d.upTo(time.Second)) }},
	{"loading", true, func(p *testenv.Proxy, _ dice) *testenv.Rule {
		return p.Reject(testenv.Script, "LOADING Redis is loading the dataset in memory")
	}},
	{"connections cut", false, func(p *testenv.Proxy, _ dice) *testenv.Rule {
		p.Cut()
		return nil
	}},
	{"reply dropped", false, func(p *testenv.Proxy, _ dice) *testenv.Rule { return p.DropReply(testenv.Script) }},
	{"requests held", false, func(p *testenv.Proxy, d dice) *testenv.Rule { return p.HoldRequests(aFew(d)) }},
	{"replies held", false, func(p *testenv.Proxy, d dice) *testenv.Rule { return p.HoldReplies(aFew(d)) }},
	{"messages held", false, func(p *testenv.Proxy, _ dice) *testenv.Rule { return p.HoldSubscribers() }},
	{"reset, and delivered late", false, func(p *testenv.Proxy, d dice) *testenv.Rule { return p.Strand(aFew(d), "") }},
	{"proxy error, and delivered late", false, func(p *testenv.Proxy, d dice) *testenv.Rule {
		return p.Strand(aFew(d), pick(d, proxyErrors...))
	}},
}

// commitFaults strike a transaction at its last step.
var commitFaults = []linkFault{
	{"EXEC held", false, func(p *testenv.Proxy, _ dice) *testenv.Rule { return p.HoldRequests(firstCommit()) }},
	{"EXEC's reply held", false, func(p *testenv.Proxy, _ dice) *testenv.Rule { return p.HoldReplies(testenv.Command("exec")) }},
	{"EXEC's reply dropped", false, func(p *testenv.Proxy, _ dice) *testenv.Rule {
		return p.DropReply(secondOf(testenv.Command("exec"))) // the first is that of an empty transaction
	}},
}

func firstCommit() testenv.Match { return testenv.First(1, testenv.Commit()) }

func secondOf(match testenv.Match) testenv.Match {
	first := testenv.First(1, match)
	return func(args []string) bool { return match(args) && !first(args) }
}

// serverFull is the one fault that gives ErrRejected.
var serverFull = linkFault{"server full", true, func(p *testenv.Proxy, _ dice) *testenv.Rule {
	return p.Reject(testenv.Script, "OOM command not allowed when used memory > 'maxmemory'.")
}}

// An episode is one fault. It has no host if it befalls a server.
type episode struct {
	period
	name    string
	host    *host
	cutsOff bool
	// kept is the time of the last write that the server has kept.
	kept time.Duration
}

func (e episode) String() string { return fmt.Sprintf("%v %s", e.period, e.name) }

// episodes are recorded when they begin. They are safe for concurrent use.
type episodes struct {
	mu   sync.Mutex
	list []episode
}

func (e *episodes) add(one episode) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.list = append(e.list, one)
}

// touching returns those that affected the host at some time in the period. With no host those are the servers'.
func (e *episodes) touching(h *host, p period) (found []episode) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, one := range e.list {
		if (one.host == h || one.host == nil) && one.touches(p) {
			found = append(found, one)
		}
	}
	return found
}

func (e *episodes) spared(h *host, p period) bool { return len(e.touching(h, p)) == 0 }

func (e *episodes) struck(h *host, fault linkFault, p period) bool {
	return slices.ContainsFunc(e.touching(h, p), func(one episode) bool { return one.name == fault.name })
}

// cutOff is for how much of the period the host may have had no server.
func (e *episodes) cutOff(h *host, p period) (total time.Duration) {
	for _, one := range e.touching(h, p) {
		if one.cutsOff {
			total += min(one.to, p.to) - max(one.from, p.from) + 1
		}
	}
	return total
}

// mayHaveLost reports whether a server has, by some time, lost a write that it made in the period.
func (e *episodes) mayHaveLost(written period, by time.Duration) bool {
	losses := e.touching(nil, period{written.from, by})
	return slices.ContainsFunc(losses, func(loss episode) bool { return loss.kept < min(written.to, loss.from) })
}

// wantStrikes returns a tally for all the seeds of a test, which fails if some kind of fault struck in none.
func wantStrikes(t *testing.T) *testenv.Tally {
	strikes := new(testenv.Tally)
	t.Cleanup(func() {
		if missed := strikes.Missed(); len(missed) > 0 {
			t.Errorf("these faults never struck: %q", missed)
		}
	})
	return strikes
}

// strike begins a fault on all of the host's links or on one, and returns how long it will last.
func (r *run) strike(h *host, fault linkFault, d dice) time.Duration {
	length := d.upToOneOf(ttl/12, ttl/4, ttl, 3*ttl/2)
	r.strikeFor(length, h, fault, d)
	return length
}

func (r *run) strikeFor(length time.Duration, h *host, fault linkFault, d dice) {
	r.faults.add(episode{period: period{r.now(), r.now() + length}, name: fault.name, host: h, cutsOff: fault.cutsOff})
	for _, link := range pick(d, h.links, h.links, []*testenv.Proxy{pick(d, h.links...)}) {
		link.CountIn(r.strikes)
		if rule := fault.begin(link, d); rule != nil {
			time.AfterFunc(length, rule.Lift)
		}
	}
}

// breakLinks injects one fault after another until the run's time is up.
func (r *run) breakLinks(h *host, d dice) {
	for time.Sleep(d.upTo(ttl)); r.now() < runTime; time.Sleep(d.upTo(3 * ttl / 2)) {
		time.Sleep(r.strike(h, pick(d, linkFaults...), d))
	}
}
