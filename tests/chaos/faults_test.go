//go:build unix

package chaos

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

// A fault breaks something, lets some time pass, and mends it.
type fault struct {
	name   string
	damage damage
	victim string
	// beginsWindow says that the server grants nothing for a while afterwards.
	beginsWindow bool
	// prepare, if set, begins the time that the server will forget.
	prepare, inject func(dice)
	strikes         *testenv.Tally // of a fault on links
}

func (f fault) hasStruck() bool { return f.strikes == nil || len(f.strikes.Missed()) == 0 }

// play injects the faults one at a time in shuffled rounds, until enough says so. Unless the run has a set length,
// each has a turn first.
func play(faults []fault, d dice, h *history, after func(), enough func() bool) {
	faults = slices.Clone(faults)
	for round := 0; ; round++ {
		d.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
		for _, f := range faults {
			if (round > 0 || *duration > 0) && enough() {
				return
			}
			time.Sleep(pace()/4 + d.upTo(pace()/2))
			e := episode{fault: f.name, victim: f.victim, damage: f.damage, begin: now()}
			if f.prepare != nil {
				f.prepare(d)
			}
			e.struck = now()
			f.inject(d)
			h.addEpisode(e)
			if f.beginsWindow && d.IntN(3) > 0 {
				time.Sleep(ttl) // or a server would be recovering for most of the run
			}
			after()
		}
	}
}

// repeatUntilStruck makes up for the faults that have so far met only idle links.
func (m *member) repeatUntilStruck(faults []fault, d dice) {
	const maxRepeats = 50
	for _, f := range faults {
		for i := 0; i < maxRepeats && !f.hasStruck(); i++ {
			play([]fault{f}, d, m.history, func() {}, func() bool { return true })
		}
		if !f.hasStruck() {
			m.t.Errorf("%q never struck %s", f.name, f.victim)
		}
	}
}

// outage lasts longer than a lease about as often as not.
func outage(d dice) { time.Sleep(d.upTo(2 * ttl)) }

// faults are what can befall a worker and its links.
func (m *member) faults() []fault {
	onLinks := func(name string, begin func(*testenv.Proxy, dice), last func(dice)) fault {
		strikes := new(testenv.Tally)
		return fault{name: name, strikes: strikes, inject: func(d dice) {
			links := pick(d, m.links, m.links, []*testenv.Proxy{pick(d, m.links...)})
			for _, link := range links {
				link.CountIn(strikes)
				begin(link, d)
			}
			last(d)
			for _, link := range links {
				link.Heal()
			}
		}}
	}
	aWhile := func(d dice) { time.Sleep(d.upTo(ttl / 2)) }
	check := func(err error) {
		if err != nil {
			m.t.Errorf("worker %d: %v", m.config.Worker, err)
		}
	}
	faults := []fault{
		{name: "kill worker", inject: func(dice) {
			m.kill()
			check(m.start())
		}},
		{name: "stop worker", inject: func(d dice) {
			check(testenv.Freeze(m.process.Process))
			outage(d)
			check(testenv.Thaw(m.process.Process))
		}},
		onLinks("cut links", func(p *testenv.Proxy, _ dice) { p.Refuse(); p.Cut() }, aWhile),
		onLinks("delay links", func(p *testenv.Proxy, d dice) { p.Delay(d.upTo(ttl / 4)) }, outage),
		onLinks("black-hole links", func(p *testenv.Proxy, _ dice) { p.BlackHole() }, outage),
		onLinks("black-hole hand-offs", func(p *testenv.Proxy, _ dice) { p.BlackHoleSubscribers() }, aWhile),
		onLinks("hold back hand-offs", func(p *testenv.Proxy, _ dice) { p.HoldSubscribers() }, outage),
		onLinks("hold back requests", func(p *testenv.Proxy, d dice) { p.HoldRequests(testenv.First(1+d.IntN(8), testenv.Script)) }, outage),
		onLinks("hold back replies", func(p *testenv.Proxy, d dice) { p.HoldReplies(testenv.First(1+d.IntN(8), testenv.Script)) }, outage),
		onLinks("fail requests and deliver them late", func(p *testenv.Proxy, d dice) {
			p.Strand(testenv.First(1+d.IntN(8), testenv.Script), pick(d, "", "upstream failure"))
		}, outage),
		onLinks("drop replies", func(p *testenv.Proxy, d dice) {
			for range 1 + d.IntN(8) {
				p.DropReply(testenv.Script)
			}
		}, aWhile),
	}
	for i := range faults {
		faults[i].victim = fmt.Sprint("worker ", m.config.Worker)
	}
	if m.config.Kind == quorumClient { // which has no hand-offs
		faults = slices.DeleteFunc(faults, func(f fault) bool { return strings.HasSuffix(f.name, "hand-offs") })
	}
	return faults
}
