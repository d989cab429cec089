package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/embedded"
)

// A program is all that a seed decides before it runs.
type program struct {
	seed           uint64
	quorum         bool
	recovery       recoveryKind
	policy         embedded.Policy
	prefix, suffix string
	// observers says how each host's clients are watched.
	observers [hostCount]observerKind
	// shaky hosts have one fault after another.
	shaky [hostCount]bool
	// A calm program has no fault on any link. In the others, steps bring some on at their own moments.
	calm bool
	// A troubled program is calm but for troubles with its connections, which must cost it nothing.
	troubled bool
	// losesData and setnx add a goroutine that makes servers lose data, and a SETNX client.
	losesData, setnx bool
	// A few programs run beside a fleet or a burst, and are shorter.
	fleet  *fleet
	burst  *burst
	length time.Duration
	// callers run at once, on one host after another.
	callers [][]*step
	dice    dice
}

// A recoveryKind says what the clients are told of recovery.
type recoveryKind int

const (
	defaultRecovery recoveryKind = iota // nothing
	givenRecovery
	noRecovery
)

func (k recoveryKind) window() time.Duration {
	return [...]time.Duration{defaultRecovery: window, givenRecovery: ttl, noRecovery: 0}[k]
}

// ttls are those that a step may choose. A fleet would take too long to settle after a long one.
func (p *program) ttls() []time.Duration {
	if p.recovery == givenRecovery || p.fleet != nil {
		return []time.Duration{ttl / 2, ttl}
	}
	return []time.Duration{ttl / 2, ttl, longTTL, longTTL}
}

type observerKind int

const (
	noObserver observerKind = iota
	quickObserver
	slowObserver
	logObserver
)

// A step is one use of the API.
type step struct {
	verb  *verb
	names []string
	terms terms
	// body runs under the lease that the step gets.
	body []*step

	pause time.Duration // before it
	// cancelAfter, if set, ends its context. An unbound context does not end with that of the step around it.
	cancelAfter time.Duration
	unbound     bool
	// A rival has nothing of the context around it. It is another caller, who comes at just that time.
	rival  bool
	manner manner
	// hop moves the step that many hosts on.
	hop  int
	seed uint64 // for what the verb decides as it goes
}

// A manner is how a step runs among the others of its list.
type manner int

const (
	inTurn    manner = iota
	alongside        // the list goes on, and waits for it at its end
	outliving        // nothing waits for it, so it may use a lease that has ended
)

// terms are a call's options, and what the checks need to know of them.
type terms struct {
	options []holdfast.Option
	used    []string // their names, and values

	mode                    holdfast.Mode
	permits, limit          int
	ttl, wait, maxHold      time.Duration
	fixed, polls, reentrant bool
	headStart               time.Duration
	maxWaiters              int
	// limits are what a SemaphoreFunc gives in turn, each for limitLasts. limit is then the greatest that it may give.
	limits     []int
	replicated bool
}

func (t *terms) add(option holdfast.Option, name string, value ...fmt.Stringer) {
	for _, v := range value {
		name += " " + v.String()
	}
	t.options, t.used = append(t.options, option), append(t.used, name)
}

func (t *terms) waitFor(wait time.Duration) {
	t.wait = wait
	t.add(holdfast.WithWait(wait), "WithWait", wait)
}

const limitLasts = 2 * time.Second

func (t *terms) limitAt(moment time.Time) int {
	if t.limits == nil {
		return t.limit
	}
	return t.limits[moment.UnixNano()/int64(limitLasts)%int64(len(t.limits))]
}

func (t *terms) poll(d dice) {
	t.polls = true
	t.add(holdfast.WithPolling(time.Second+d.upTo(time.Second)), "WithPolling")
}

// optionDraws each add an option, if it suits those before it.
var optionDraws = []func(*terms, *author){
	func(t *terms, a *author) {
		t.ttl = pick(a.dice, a.ttls()...)
		t.add(holdfast.WithTTL(t.ttl), "WithTTL", t.ttl)
	},
	func(t *terms, a *author) {
		t.waitFor(pick(a.dice, 0, a.upToOneOf(5*time.Millisecond, time.Second, ttl)))
	},
	func(t *terms, _ *author) {
		t.fixed = true
		t.add(holdfast.WithAutoRenew(false), "WithAutoRenew")
	},
	func(t *terms, a *author) {
		grace := a.upTo(ttl / 8)
		t.add(holdfast.WithGrace(grace), "WithGrace", grace)
	},
	func(t *terms, a *author) {
		t.maxHold = a.upToOneOf(time.Second, ttl/2)
		t.add(holdfast.WithMaxHold(t.maxHold), "WithMaxHold", t.maxHold)
	},
	func(t *terms, a *author) {
		if hold := a.upTo(2 * time.Second); t.mode == holdfast.ModeExclusive {
			t.add(holdfast.WithMinHold(hold), "WithMinHold", hold)
		}
	},
	func(t *terms, a *author) { t.poll(a.dice) },
	func(t *terms, a *author) {
		if !a.quorum && !t.polls {
			t.headStart = a.upToOneOf(time.Second, ttl/2, time.Hour)
			t.add(holdfast.WithHeadStart(t.headStart), "WithHeadStart", t.headStart)
		}
	},
	func(t *terms, a *author) {
		if !a.quorum && !t.polls {
			t.maxWaiters = 1 + a.IntN(3)
			t.add(holdfast.WithMaxWaiters(t.maxWaiters), fmt.Sprint("WithMaxWaiters ", t.maxWaiters))
		}
	},
	func(t *terms, a *author) {
		if t.mode == holdfast.ModeSemaphore {
			t.limit, t.limits = 3, []int{3, a.IntN(4), 2, a.IntN(4), 3}
			changing := *t
			t.add(holdfast.SemaphoreFunc(func() int { return changing.limitAt(time.Now()) }), fmt.Sprint("SemaphoreFunc ", t.limits))
		}
	},
	func(t *terms, a *author) {
		// The server has no replica, so this call must get nothing, and undo each grant.
		if !a.quorum && a.oneIn(4) {
			t.replicated = true
			t.add(holdfast.WithReplicas(1), "WithReplicas")
			t.waitFor(a.upTo(100 * time.Millisecond))
		}
	},
}

// An author draws a program. Each has only some of the verbs, options and modes, and so uses those often enough for
// them to meet.
type author struct {
	dice
	*program
	verbs   []*verb
	options []func(*terms, *author)
	modes   []holdfast.Mode
	names   []string
	// left is how many more steps the present caller may have.
	left int
}

const (
	callerCount = 2 * hostCount
	// stepsPerCaller sets the cost of a seed. A quorum, a fleet or a burst leaves room for few.
	stepsPerCaller, fewSteps = 16, 6
	maxDepth                 = 3
)

// drawProgram gives three seeds in five the default settings, and one in four a quorum.
func drawProgram(seed uint64) *program {
	d := newDice(seed)
	p := &program{seed: seed, quorum: seed%8 >= 6, length: runTime, dice: d.fork()}
	p.recovery = [...]recoveryKind{defaultRecovery, defaultRecovery, givenRecovery, noRecovery, defaultRecovery}[seed%5]
	p.policy = pick(d, embedded.NoEviction, embedded.VolatileLRU, embedded.VolatileLRU, embedded.AllKeysLRU)
	p.prefix, p.suffix = pick(d, "", "app:"), pick(d, "", "", ":lock")
	p.calm = d.oneIn(3)
	steps := stepsPerCaller
	switch seed % 32 {
	case 4, 11, 20, 27:
		p.fleet, p.length, steps = drawFleet(d), fleetTime, fewSteps
	case 5, 28:
		p.burst, p.length, steps = drawBurst(d), ttl, fewSteps
		p.calm = true
	case 2, 3, 17, 19, 22:
		p.troubled, p.calm = true, true
	}
	if p.quorum {
		steps = fewSteps
	}
	long := p.length == runTime
	for i := range hostCount {
		p.observers[i] = pick(d, noObserver, noObserver, noObserver, quickObserver, slowObserver, slowObserver, logObserver)
		p.shaky[i] = long && !p.calm && d.oneIn(3)
	}
	p.losesData = long && !p.troubled && p.recovery != noRecovery && !d.oneIn(3)
	p.setnx = long && p.recovery == noRecovery && !p.quorum // it knows nothing of either

	a := newAuthor(p, d)
	for range callerCount {
		var list []*step
		for a.left = steps; a.left > 0; {
			list = append(list, a.drawStep(nil, 0))
		}
		p.callers = append(p.callers, list)
	}
	return p
}

func newAuthor(p *program, d dice) *author {
	a := &author{dice: d, program: p, names: []string{"a", "b", "c"}[:1+d.IntN(3)]}
	rarity := 2 + d.IntN(3)
	for _, v := range verbs {
		supported := !v.is(oneServerOnly) || !p.quorum
		upsetsFleet := p.fleet != nil && v.is(evicts)
		if supported && (v.is(staple) || upsetsFleet || d.oneIn(rarity)) {
			a.verbs = append(a.verbs, slices.Repeat([]*verb{v}, v.weight)...)
		}
	}
	a.options = where(optionDraws, func(func(*terms, *author)) bool { return d.oneIn(rarity) })
	a.modes = []holdfast.Mode{holdfast.ModeExclusive}
	if !p.quorum {
		shared, semaphore := holdfast.ModeShared, holdfast.ModeSemaphore
		a.modes = append(a.modes, pick(d, nil, []holdfast.Mode{shared, shared}, []holdfast.Mode{semaphore, semaphore}, []holdfast.Mode{shared, semaphore})...)
	}
	return a
}

// drawStep draws a step for the body of outer, or for a caller's own list if that is nil.
func (a *author) drawStep(outer *step, depth int) *step {
	a.left--
	suits := func(v *verb) bool {
		if outer == nil {
			return !v.is(needsLease)
		}
		return depth < maxDepth || !v.is(hasBody)
	}
	s := &step{verb: pick(a.dice, where(a.verbs, suits)...), seed: a.Uint64()}
	s.names = a.drawNames(s.verb, outer)
	if outer == nil {
		s.pause = a.upToOneOf(5*time.Millisecond, time.Second, ttl/2, ttl/2)
		s.manner = pick(a.dice, inTurn, inTurn, inTurn, alongside)
	} else {
		s.pause = a.upToOneOf(5*time.Millisecond, 50*time.Millisecond, time.Second)
		s.manner = pick(a.dice, inTurn, inTurn, inTurn, inTurn, alongside, outliving)
		s.unbound = a.oneIn(6)
		s.rival = s.verb.is(asks) && a.oneIn(3)
		if s.rival {
			s.manner = alongside
		}
		if a.oneIn(8) || s.verb.is(travels) || s.rival {
			s.hop = a.IntN(hostCount)
		}
	}
	if s.rival {
		s.terms = a.drawTerms(s.verb, nil)
	} else if s.verb.is(asks) {
		s.terms = a.drawTerms(s.verb, outer)
	} else if outer != nil {
		s.terms = outer.terms
	}
	switch {
	case a.oneIn(4):
		s.cancelAfter = a.upToOneOf(5*time.Millisecond, time.Second, ttl/2)
	case outer != nil && s.verb.is(asks), s.unbound:
		s.cancelAfter = time.Second + a.upTo(ttl/2) // callers that nest may wait for each other
	}
	if s.verb.is(hasBody) {
		for n := a.IntN(5 - depth); n > 0 && a.left > 0; n-- {
			s.body = append(s.body, a.drawStep(s, depth+1))
		}
	}
	return s
}

func (a *author) drawNames(v *verb, outer *step) []string {
	name := pick(a.dice, a.names...)
	if outer != nil && (v.is(needsLease) || !a.oneIn(3)) {
		name = outer.names[0]
	}
	if !v.is(manyNames) {
		return []string{name}
	}
	others := where([]string{"a", "b", "c", "d"}, func(other string) bool { return other != name && !a.oneIn(3) })
	return append([]string{name}, others...)
}

func (a *author) drawTerms(v *verb, outer *step) terms {
	t := terms{mode: pick(a.dice, a.modes...), permits: 1, ttl: ttl, wait: never}
	switch {
	case v.is(exclusiveOnly):
		t.mode = holdfast.ModeExclusive
	case outer != nil && !a.oneIn(4):
		t.mode = outer.terms.mode
	}
	switch t.mode {
	case holdfast.ModeShared:
		t.add(holdfast.Shared(), "Shared")
	case holdfast.ModeSemaphore:
		t.permits, t.limit = pick(a.dice, 1, 1, 2), pick(a.dice, 2, 3, 3, 3)
		t.add(holdfast.Semaphore(t.limit), fmt.Sprint("Semaphore ", t.limit))
		t.add(holdfast.WithPermits(t.permits), fmt.Sprint("WithPermits ", t.permits))
	default:
	}
	for _, draw := range a.options {
		if a.oneIn(4) {
			draw(&t, a)
		}
	}
	if v.is(mayReenter) && outer != nil && a.oneIn(3) {
		t.reentrant = true
		t.add(holdfast.Reentrant(), "Reentrant")
	}
	// A quorum's waiters ask all the time, which is slow to simulate.
	if a.quorum && !t.polls && t.wait > 100*time.Millisecond {
		t.poll(a.dice)
	}
	return t
}
