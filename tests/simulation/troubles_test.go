package simulation

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// A trouble befalls a host's connections for some time, while the server is well and a new connection reaches it. It
// is a fault that cuts nothing off, and so excuses a delay, but no lost lease and no lock that is left.
type trouble struct {
	name  string
	begin func(r *run, h *host, length time.Duration, d dice)
}

var troubles = []trouble{
	{"the application fills the pools", func(r *run, h *host, length time.Duration, _ dice) {
		for _, rdb := range h.rdbs {
			r.occupyPools(rdb.(*redis.Client), length)
		}
	}},
	{"connections go silent", func(_ *run, h *host, length time.Duration, _ dice) {
		time.AfterFunc(length+afterEffect, h.onEveryLink((*testenv.Proxy).Silence))
	}},
	{"the latency steps", func(_ *run, h *host, length time.Duration, d dice) {
		oneWay := 30*time.Millisecond + d.upTo(100*time.Millisecond)
		time.AfterFunc(length, h.onEveryLink(func(link *testenv.Proxy) *testenv.Rule { return link.Delay(oneWay) }))
	}},
	{"the latency varies", func(_ *run, h *host, length time.Duration, _ dice) {
		vary := func(link *testenv.Proxy) *testenv.Rule { return link.Vary(10*time.Millisecond, 125*time.Millisecond) }
		time.AfterFunc(length, h.onEveryLink(vary))
	}},
}

// troubleConnections brings on one trouble after another until the run's time is up.
func (r *run) troubleConnections(h *host, d dice) {
	for _, link := range h.links {
		link.CountIn(r.strikes)
	}
	for time.Sleep(d.upTo(ttl / 2)); r.now() < runTime; time.Sleep(afterEffect + d.upTo(ttl/4)) {
		// Whole seconds, as BLPOP takes them. The longest outlast a lease.
		one, length := pick(d, troubles...), pick(d, time.Second, ttl/4, 3*ttl/2)
		r.faults.add(episode{period: period{r.now(), r.now() + length + afterEffect}, name: one.name, host: h})
		one.begin(r, h, length, d)
		time.Sleep(length)
	}
}

// startSteadyCallers makes sure that every trouble of the first host meets a lease, and calls that cannot wait it out.
func (r *run) startSteadyCallers() {
	holder := r.burstScope(context.Background())
	r.goroutines.Go(func() { holder.holdThrough(runTime, false) })
	r.goroutines.Go(func() {
		for ; r.now() < runTime; time.Sleep(2 * time.Second) {
			s := r.burstScope(context.Background())
			s.terms.waitFor(0)
			s.ask(func(ctx context.Context, a *attempt, opts []holdfast.Option) error {
				return s.process.Do(ctx, s.names[0], func(context.Context, *holdfast.Lease) error {
					a.answered = s.now()
					return nil
				}, opts...)
			})
		}
	})
}

var troubleRules = []rule{{"no call fails while the server is in reach", (*ledger).checkNoCallFails}}

func (l *ledger) checkNoCallFails() {
	for _, a := range l.acts {
		replicated := a.attempt != nil && a.attempt.replicated
		// A transaction whose connection goes silent under its EXEC cannot be sent again.
		inDoubt := errors.Is(a.err, holdfast.ErrInDoubt)
		unavailable := errors.Is(a.err, holdfast.ErrUnavailable) && !l.mayRecover(a.period) // some steps strike a server
		if unavailable && a.ctxErr == nil && !errors.Is(a.err, errWork) && !replicated && !inDoubt {
			l.breach(a.to, append(a.names, "")[0], "%v", a)
		}
	}
}
