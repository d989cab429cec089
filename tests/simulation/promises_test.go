package simulation

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/embedded"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

var (
	seeds    = flag.Uint64("sim.seeds", defaultSeeds, "how many seeds to try")
	fromSeed = flag.Uint64("sim.from", 1, "the first seed to try")
	onlySeed = flag.Uint64("sim.seed", 0, "try only this seed")
)

const (
	ttl       = 12 * time.Second
	longTTL   = 6 * ttl // whose renewals are more than the default window apart
	runTime   = 5 * ttl
	hostCount = 3

	// shortReadTimeout, unlike go-redis's own, can pass between two renewals.
	shortReadTimeout = 1500 * time.Millisecond

	defaultSeeds = 8
)

func TestPromisesHoldUnderSeededFaults(t *testing.T) {
	first, last := *fromSeed, *fromSeed+*seeds-1
	if *onlySeed > 0 {
		first, last = *onlySeed, *onlySeed
	}
	strikes := new(testenv.Tally)
	if enoughForEveryFault := last-first >= 99; enoughForEveryFault {
		strikes = wantStrikes(t)
	}
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			defer func() {
				if t.Failed() {
					t.Logf("repeat with -sim.seed %d", seed)
				}
			}()
			p, servers := drawProgram(seed), 1
			if !p.troubled { // see world.fillsPools
				t.Parallel()
			}
			if p.quorum {
				servers = 3
			}
			simulate(t, servers, func(w *world) { play(w, p, strikes) })
		})
	}
}

// A run is a program that is being played.
type run struct {
	ledger
	*program
	strikes    *testenv.Tally
	whole      context.Context // ends when the time is up
	fleetOver  <-chan struct{}
	goroutines sync.WaitGroup
	owners     atomic.Int64
	// running is the latest process on each host. The ledger's mutex guards both lists.
	running, processes []*process
}

func play(w *world, p *program, strikes *testenv.Tally) {
	r := &run{ledger: ledger{world: w, audit: audit{prefix: p.prefix, suffix: p.suffix}}, program: p, strikes: strikes}
	r.recoveryWindow, r.serversEvict = p.recovery.window(), p.policy != embedded.NoEviction
	for _, server := range w.servers {
		server.SetPolicy(p.policy)
	}
	auditing, endAudit := context.WithCancel(w.Context())
	defer endAudit()
	go r.startAudit()(auditing)

	ctx, cancel := context.WithTimeout(w.Context(), p.length)
	defer cancel()
	r.whole = ctx
	r.addHosts()
	r.startFaults()
	settle := func() {}
	if p.fleet != nil {
		settle = r.startFleet()
	}
	if p.troubled {
		r.startSteadyCallers()
	}
	if p.burst != nil {
		r.startBurst()
	}
	for i, steps := range p.callers {
		s := scope{run: r, ctx: ctx, process: r.processOn(i)}
		r.goroutines.Go(func() { s.performAll(steps) })
	}
	r.awaitCallers()
	settle()

	w.pass(2 * ttl) // for the faults to end, and what they held back to arrive
	for _, process := range r.processes {
		w.must(process.Close())
	}
	w.pass(time.Minute)
	endAudit()
	w.pass(time.Second)
	r.judge(slices.Concat(promises, contracts, habits))
	if p.troubled {
		r.judge(troubleRules)
	}
	r.checkAftermath()
}

func (r *run) addHosts() {
	for i := range hostCount {
		latency := 100*time.Microsecond + r.dice.upTo(2*time.Millisecond)
		r.readTimeout = pick(r.dice, 0, shortReadTimeout)
		r.newHost(r.clientOptions()...).onEveryLink(func(p *testenv.Proxy) *testenv.Rule { return p.Distance(latency) })
		r.running = append(r.running, r.newProcess(i))
	}
}

func (r *run) startFaults() {
	for i, h := range r.hosts {
		if d := r.dice.fork(); r.shaky[i] {
			r.goroutines.Go(func() { r.breakLinks(h, d) })
		} else if r.troubled {
			r.goroutines.Go(func() { r.troubleConnections(h, d) })
		}
	}
	if d := r.dice.fork(); r.losesData {
		r.goroutines.Go(func() { r.keepLosingData(r.lossKinds(), d) })
	}
	if d := r.dice.fork(); r.setnx {
		r.goroutines.Go(func() { r.useSETNX(d) })
	}
}

func (r *run) awaitCallers() {
	done := make(chan struct{})
	go func() {
		r.goroutines.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(10 * runTime):
		r.Fatalf("these calls have not returned: %v", where(r.acts, func(a *act) bool { return a.to == never }))
	}
}

func (p *program) clientOptions() []holdfast.ClientOption {
	opts := []holdfast.ClientOption{holdfast.WithTTL(ttl), holdfast.WithPrefix(p.prefix), holdfast.WithSuffix(p.suffix)}
	if p.recovery != defaultRecovery {
		opts = append(opts, holdfast.WithRecovery(p.recovery.window()))
	}
	return opts
}

// newProcess is called with the ledger's mutex held, or before there are callers.
func (r *run) newProcess(host int) *process {
	opts := r.clientOptions()
	switch r.observers[host] {
	case quickObserver:
		opts = append(opts, holdfast.WithObserver(func(holdfast.Event) {}))
	case slowObserver:
		opts = append(opts, holdfast.WithObserver(r.newSlowObserver(newDice(r.seed+uint64(len(r.processes))))))
	case logObserver:
		opts = append(opts, holdfast.WithLogger(slog.New(slog.DiscardHandler)))
	case noObserver:
	}
	h, name := r.hosts[host], fmt.Sprintf("client %d.%d", host, len(r.processes))
	p := &process{Client: r.newClientOn(h, opts...), host: h, name: name, stopping: never}
	r.processes = append(r.processes, p)
	return p
}

func (r *run) processOn(host int) *process {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.running[host%hostCount]
}

// replace starts the successor of a process that is about to stop. It reports false if it has one already.
func (r *run) replace(p *process) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	host := slices.Index(r.running, p)
	if host < 0 {
		return false
	}
	p.stopping = r.now()
	r.running[host] = r.newProcess(host)
	return true
}

// newSlowObserver takes its time over some events, and now and then longer than a lease lasts.
func (r *run) newSlowObserver(d dice) func(holdfast.Event) {
	return func(event holdfast.Event) {
		a, _ := event.Context.Value(attemptKey{}).(*attempt)
		r.mu.Lock()
		slow, length := d.oneIn(4), d.upToOneOf(10*time.Millisecond, time.Second, time.Second, 3*ttl/2)
		r.mu.Unlock()
		if slow && a != nil && r.whole.Err() == nil {
			enter(&r.ledger, &r.stalls, stall{period{r.now(), r.now() + length}, a, event.Kind})
			time.Sleep(length)
		}
	}
}

func (r *run) useSETNX(d dice) {
	const name, hold = "a", 200 * time.Millisecond
	rdb := testenv.NewVirtualProxy(r.world, 1, r.servers[0].Dial).Client()
	for ; r.whole.Err() == nil; time.Sleep(d.upTo(ttl / 2)) {
		if rdb.SetNX(r.Context(), r.prefix+name+r.suffix, "foreign", hold).Val() {
			enter(&r.ledger, &r.foreign, foreignHold{period{r.now(), r.now() + hold}, name})
		}
	}
}

// checkAftermath checks that nothing has piled up, and that every host can lock again and leave no key.
func (r *run) checkAftermath() {
	for _, h := range r.hosts {
		// Waiting uses up the connections that were cut.
		r.must(h.Do(r.Context(), "a", nothing, holdfast.WithWait(2*window))) // the first to ask may begin a window
		r.pass(time.Second)
	}
	r.pass(time.Minute)
	for _, h := range r.hosts {
		r.must(h.Do(r.Context(), "a", nothing, holdfast.WithWait(0)))
		r.pass(time.Second)
	}
	for _, server := range r.servers {
		if left := where(server.Keys(), func(key string) bool { return !strings.HasPrefix(key, r.prefix+":~hf:") }); len(left) > 0 {
			r.Errorf("left behind: %q", left)
		}
	}
}
