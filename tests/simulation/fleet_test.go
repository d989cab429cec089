package simulation

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/shards"
)

// A fleet is a worker of shards on each host, beside a short program whose steps use the shards' names too.
type fleet [hostCount]workerPlan

// A workerPlan is when a worker joins, and the lists that it is given.
type workerPlan struct {
	joins  time.Duration
	lists  [][]string
	leaves bool
}

// fleetTime is how long a fleet is disturbed. Its workers poll, which is slow to simulate.
const fleetTime = ttl

var fleetNames = []string{"a", "b", "c", "d", "e", "f", "g"}

func drawFleet(d dice) *fleet {
	drawList := func() []string { return where(fleetNames, func(string) bool { return !d.oneIn(4) }) }
	f, agreed, agrees := new(fleet), drawList(), d.oneIn(2)
	for i := range f {
		f[i] = workerPlan{joins: d.upToOneOf(time.Millisecond, fleetTime/2), leaves: d.oneIn(6)}
		for range 1 + d.IntN(2) {
			f[i].lists = append(f[i].lists, pick(d, drawList(), drawList(), agreed, nil))
		}
		if agrees {
			f[i].lists = append(f[i].lists, agreed)
		}
	}
	return f
}

// follows is the verb of a fleet's workers, whose functions run until they are told to stop.
var follows = &verb{calls: uses("shards.Follow"), traits: endless}

// runWorker starts the worker again whenever it has ended, as a service manager would.
func (s scope) runWorker(host int, plan workerPlan) {
	s.rest(plan.joins)
	if plan.leaves {
		ctx, cancel := context.WithTimeout(s.ctx, s.upTo(fleetTime/2))
		defer cancel()
		s.ctx = ctx
	}
	s.step = &step{verb: follows, names: fleetNames, terms: terms{mode: holdfast.ModeExclusive, permits: 1, ttl: ttl, wait: never}}
	for changes := plan.lists; s.ctx.Err() == nil; changes = plan.lists[len(plan.lists)-1:] {
		s.process = s.processOn(host)
		s.followOnce(changes)
		s.rest(time.Second)
	}
}

func (s scope) followOnce(changes [][]string) {
	lists, gap := make(chan []string, len(changes)), s.upTo(fleetTime/4)
	go func() {
		defer close(lists)
		for _, list := range changes {
			lists <- list
			time.Sleep(gap)
		}
	}()
	s.dice = s.fork()
	s.ask(func(ctx context.Context, a *attempt, opts []holdfast.Option) error {
		a.lists = changes[len(changes)-1]
		return shards.Follow(ctx, s.process.Client, "fleet", lists, s.work(a), opts...)
	})
}

// serve is a shard's function. It may be slow to stop, and may hang once its lease is lost.
func (s scope) serve() {
	<-s.ctx.Done()
	if s.whole.Err() != nil {
		return
	}
	if s.held[0].lease.Err() != nil && s.oneIn(3) {
		<-s.fleetOver
	} else if s.oneIn(3) {
		time.Sleep(s.upTo(time.Second))
	}
}

// startFleet returns what waits for the fleet to settle once the callers are done, and then stops it.
func (r *run) startFleet() (settle func()) {
	ctx, stop := context.WithCancel(r.Context())
	r.fleetOver = ctx.Done()
	var workers []*call[struct{}]
	for host, plan := range r.fleet {
		if d := r.dice.fork(); !r.calm && d.oneIn(2) {
			fault := pick(d, serverFull, pick(d, linkFaults...))
			time.AfterFunc(d.upTo(fleetTime/2), func() { r.strike(r.hosts[host], fault, d) })
		}
		s := scope{run: r, ctx: ctx, dice: r.dice.fork()}
		workers = append(workers, start(r.world, func() (struct{}, error) {
			s.runWorker(host, plan)
			return struct{}{}, nil
		}))
	}
	return func() {
		// A lock whose holder has gone lasts a TTL, and a loss of data a window. The rest is "a few seconds".
		settling, staying := max(ttl, r.recoveryWindow)+7*time.Second, 4*time.Second
		time.Sleep(fleetTime + time.Second - r.now())
		quiet := r.now()
		for _, h := range r.hosts {
			for _, fault := range r.faults.touching(h, period{0, never}) {
				quiet = max(quiet, fault.to)
			}
		}
		r.mu.Lock()
		for _, s := range r.stalls {
			quiet = max(quiet, s.to)
		}
		r.mu.Unlock()
		r.settled = period{quiet + settling, quiet + settling + staying}
		r.pass(r.settled.to + time.Millisecond - r.now())
		stop()
		for _, worker := range workers {
			worker.succeeded(r.world)
		}
	}
}

// checkShardsSettle looks at the time in which a fleet should have settled.
func (l *ledger) checkShardsSettle() {
	live := func(a *attempt) bool {
		return a.call == "shards.Follow" && len(a.lists) > 0 && a.covers(l.settled) && min(a.cancelled, a.process.stopping) >= l.settled.to
	}
	workers := where(l.attempts, live)
	shares, wanted, even := map[*attempt]int{}, map[string]bool{}, true
	for _, worker := range workers {
		shares[worker] = 0
		even = even && slices.Equal(worker.lists, workers[0].lists)
		for _, name := range worker.lists {
			hung := slices.ContainsFunc(l.turns, func(t *turn) bool {
				return t.attempt == worker && t.handles[0].name == name && t.covers(l.settled) && t.handles[0].to < l.settled.from
			})
			wanted[name] = wanted[name] || !hung
			even = even && !hung
		}
	}
	for _, t := range l.turns {
		h := t.handles[0]
		if t.covers(l.settled) && errors.Is(h.cause, holdfast.ErrRevoked) {
			delete(wanted, h.name) // a revoked function keeps its lock until it returns
		}
		if !live(t.attempt) || !h.touches(l.settled) {
			continue
		}
		if !h.covers(l.settled) || !slices.Contains(t.attempt.lists, h.name) {
			l.breach(min(h.to, l.settled.to), h.name, "in %v a worker with the list %v moves or serves this: %v", l.settled, t.attempt.lists, h)
		}
		shares[t.attempt]++
		delete(wanted, h.name)
	}
	for name, listed := range wanted {
		if listed {
			l.breach(l.settled.from, name, "nobody serves %q in %v", name, l.settled)
		}
	}
	if counts := slices.Sorted(maps.Values(shares)); even && len(counts) > 0 && counts[len(counts)-1] > counts[0]+1 {
		l.breach(l.settled.from, "fleet", "the lists agree, and the shares are %v", counts)
	}
}
