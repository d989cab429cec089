package simulation

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func (w *world) acquireAny(h *host, names []string, opts ...holdfast.Option) *call[*holdfast.Lease] {
	return start(w, func() (*holdfast.Lease, error) { return h.AcquireAny(w.Context(), names, opts...) })
}

func TestCallersWhoComeTogetherEachGetAFreeName(t *testing.T) {
	onEachTopology(t, func(w *world) {
		names := numbered(5)
		var calls []*call[*holdfast.Lease]
		for i := range names {
			h := w.newHost()
			h.onEveryLink(func(p *testenv.Proxy) *testenv.Rule { return p.Distance(time.Millisecond + time.Duration(i)) })
			calls = append(calls, w.acquireAny(h, names, holdfast.WithWait(0)))
		}
		taken := map[string]bool{}
		for _, c := range calls {
			taken[c.succeeded(w).Name()] = true
		}
		if len(taken) != len(names) {
			w.Errorf("they took %v", taken)
		}
		w.wantError(errOf(w.acquireAny(w.newHost(), names, holdfast.WithWait(0)).result(w)), holdfast.ErrLocked, names[0])
		w.wantError(errOf(w.acquireAny(w.newHost(), names, holdfast.WithWait(time.Second)).result(w)), holdfast.ErrLocked, names[0])
	})
}

func TestPoolServesItsCallersInOrderAndUndoesExtraGrants(t *testing.T) {
	simulate(t, 1, func(w *world) {
		names := numbered(3)
		all, err := w.newHost().AcquireAll(w.Context(), names)
		w.must(err)
		var waiters []*call[*holdfast.Lease]
		h, events := w.newObservedHost()
		for range 5 {
			waiters = append(waiters, w.acquireAny(h, names, holdfast.WithMinHold(time.Second)))
			w.pass(time.Millisecond)
		}
		w.must(all.Release(w.Context())) // the first waiter is handed all three
		for i, waiter := range waiters {
			if waiter.returned() != (i < 3) {
				w.Fatalf("waiter %d has returned: %t", i, waiter.returned())
			}
		}
		if granted, waited := events.timesOf(holdfast.EventGranted), events.timesOf(holdfast.EventWaiting); len(granted) != 3 || len(waited) != 5 {
			w.Errorf("grants at %v, and waits at %v", granted, waited)
		}
		events.want(holdfast.EventReleased)
		events.want(holdfast.EventGaveUp)

		freed := waiters[1].succeeded(w)
		w.pass(time.Second)
		w.must(freed.Release(w.Context()))
		if got := waiters[3].succeeded(w).Name(); got != freed.Name() || waiters[4].returned() {
			w.Errorf("the next waiter took %s", got)
		}
		for _, name := range names {
			if status, _ := h.Status(w.Context(), name); len(status.Waiters) != 1 {
				w.Errorf("%s has %d waiters", name, len(status.Waiters))
			}
		}
	})
}

func TestPoolOfSemaphoresFillsEachBeforeItWaits(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, count := w.newHost(), map[string]int{}
		for range 6 {
			count[w.acquireAny(h, numbered(3), holdfast.Semaphore(2)).succeeded(w).Name()]++
		}
		if len(count) != 3 || w.acquireAny(h, numbered(3), holdfast.Semaphore(2)).returned() {
			w.Errorf("the permits went to %v, or a seventh was given", count)
		}
	})
}

func TestLastFreeNameOfAThousandTakesAFewRoundTrips(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, names := w.newHost(), numbered(1000)
		for _, name := range names[:999] {
			w.must(w.servers[0].Set(name, "foreign"))
		}
		h.link.Distance(500 * time.Microsecond)
		if got := w.acquireAny(h, names).succeeded(w).Name(); got != names[999] || w.now() > 12*time.Millisecond {
			w.Errorf("it took %s after %s", got, w.now())
		}
	})
}

func TestJobOnAThousandNamesOfWhichHalfAreHeldTakesAFewCalls(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h, names := w.newHost(), numbered(1000)
		for _, server := range w.servers {
			for _, name := range names[:500] {
				w.must(server.Set(name, "foreign"))
			}
		}
		w.warmUp(h) // a script that the server lacks costs a call more
		calls := countScripts(h)
		w.must(h.DoAny(w.Context(), names, func(_ context.Context, lease *holdfast.Lease) error {
			if lease.Name() != names[500] {
				w.Errorf("it took %s", lease.Name())
			}
			return nil
		}))
		if w.pass(0); calls() > 10 {
			w.Errorf("it took %d calls", calls())
		}
	})
}

func TestPoolFindsTheSemaphoreThatHasRoomWithoutAskingTheRest(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, other, names := w.newHost(), w.newHost(), numbered(6)
		w.hold(other, names[0], holdfast.Shared())
		w.hold(other, names[1], holdfast.Semaphore(4), holdfast.WithPermits(3))
		w.hold(other, names[2], holdfast.Semaphore(2)) // the smallest limit counts
		w.hold(other, names[3], holdfast.Semaphore(4))
		w.acquire(other, names[3])
		w.hold(other, names[4], holdfast.Semaphore(4), holdfast.WithPermits(2))
		asked := h.link.Record(func(args []string) bool { return testenv.Script(args) && !slices.Contains(args, names[4]) })
		got := w.acquireAny(h, names, holdfast.Semaphore(4), holdfast.WithPermits(2)).succeeded(w).Name()
		if got != names[4] || asked.Count() > 0 {
			w.Errorf("it took %s, and sent %q", got, asked.Requests())
		}
	})
}

func TestPoolWorksWhereItsNamesCannotBeRead(t *testing.T) {
	for _, refusal := range []string{"NOPERM this user has no permissions to run the 'mget' command", "a proxy's own error"} {
		simulate(t, 1, func(w *world) {
			h, names := w.newHost(), numbered(40)
			w.holdAll(names[:38])
			h.link.Reject(testenv.Command("mget"), refusal)
			w.acquireAny(h, names, holdfast.WithWait(0)).succeeded(w)
			w.acquireAny(h, names, holdfast.WithWait(time.Millisecond)).succeeded(w)
			w.wantError(errOf(h.AcquireAny(w.Context(), names, holdfast.WithWait(0))), holdfast.ErrLocked, names[0])
		})
	}
}

func TestPoolWithRoomTurnsNobodyAway(t *testing.T) {
	for _, fullAtFirst := range []bool{false, true} {
		simulate(t, 1, func(w *world) {
			h, names, roomy := w.newHost(), numbered(2), holdfast.Semaphore(1000)
			h.link.Distance(20 * time.Millisecond)
			ctx, stop := context.WithCancel(w.Context())
			defer stop()
			if fullAtFirst { // so that the line has places when the bounded callers come
				all := w.holdAll(names)
				w.takeTurns(ctx, []*host{h}, 20, names, time.Millisecond, roomy)
				w.pass(time.Second)
				w.must(all.Release(w.Context()))
				w.pass(70 * time.Millisecond)
			}
			var callers []*call[struct{}]
			for range 50 {
				callers = append(callers, w.run(func() (err error) {
					for job := 0; job < 10 && err == nil; job++ {
						err = h.DoAny(ctx, names, nothing, roomy, holdfast.WithMaxWaiters(3))
					}
					return err
				}))
				w.pass(3 * time.Millisecond)
			}
			for _, caller := range callers {
				caller.succeeded(w)
			}
		})
	}
}

func TestBusyCallersOfALargePoolLeaveItsOtherNamesFree(t *testing.T) {
	simulate(t, 1, func(w *world) {
		busy, other, names := w.newHost(), w.newHost(), numbered(80)
		busy.link.Distance(time.Millisecond)
		ctx, stop := context.WithCancel(w.Context())
		defer stop()
		beyond := busy.link.Record(func(args []string) bool { return testenv.Script(args) && slices.Contains(args, names[79]) })
		for i := range 4 {
			w.takeTurns(ctx, []*host{busy}, 5, names, time.Duration(1+3*i)*time.Millisecond)
		}
		for range 100 {
			w.pass(1700 * time.Microsecond)
			w.must(other.DoAny(w.Context(), names, nothing, holdfast.WithWait(0)))
		}
		if beyond.Count() > 0 {
			w.Errorf("they asked for the last name %d times", beyond.Count())
		}
	})
}

func TestPoolReportsWhatStopsIt(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h, names := w.newHost(holdfast.WithRecovery(time.Minute)), numbered(3)
		lift := h.onEveryLink((*testenv.Proxy).BlackHole)
		w.wantError(errOf(h.AcquireAny(w.Context(), names, holdfast.WithWait(0))), holdfast.ErrUnavailable, "no answer")
		if w.now() > 5*time.Second {
			w.Errorf("a silent server took %s", w.now())
		}
		lift()
		w.wipeAll()
		w.wantError(errOf(h.AcquireAny(w.Context(), names, holdfast.WithWait(0))), holdfast.ErrRecovering, "more")
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		w.wantError(errOf(h.AcquireAny(ctx, names)), context.DeadlineExceeded, "recovering")
		w.acquireAny(h, names).succeeded(w)
	})
}

func TestBadListsAndIntervalsAreRefusedWithNothingSent(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, ctx := w.newHost(), w.Context()
		sent := h.link.Record(nil)
		all := func(context.Context, *holdfast.Group) error { return nil }
		for cause, names := range map[string][]string{"0 names": nil, "1001 names": numbered(1001), "given twice": {"a", "b", "a"}, "empty": {"a", ""}} {
			w.wantError(errOf(h.AcquireAny(ctx, names)), holdfast.ErrInvalid, cause)
			w.wantError(h.DoAny(ctx, names, nothing), holdfast.ErrInvalid, cause)
			w.wantError(h.DoAll(ctx, names, all), holdfast.ErrInvalid, cause)
		}
		w.wantError(h.DoAny(ctx, []string{"a"}, nil), holdfast.ErrInvalid, "nil")
		w.wantError(h.DoAll(ctx, []string{"a"}, nil), holdfast.ErrInvalid, "nil")
		for _, interval := range []time.Duration{0, -1, 1 << 62} {
			w.wantError(h.Do(ctx, "a", nothing, holdfast.WithPolling(interval)), holdfast.ErrInvalid, "polling interval")
		}
		w.wantError(errOf(h.Once(ctx, "a", -1, nothing)), holdfast.ErrInvalid, "window")
		w.wantError(h.Forget(ctx, ""), holdfast.ErrInvalid, "empty")
		if sent.Count() > 0 {
			w.Errorf("sent %q", sent.Requests())
		}
	})
}

func TestDoAllEndsWithItsFirstLossAndReleasesTheRest(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h := w.newHost()
		err := h.DoAll(w.Context(), []string{"b", "a"}, func(ctx context.Context, g *holdfast.Group) error {
			if lease, _ := holdfast.FromContext(ctx, "b"); lease == nil || g.Lease("b") != lease || g.Lease("c") != nil {
				w.Error("the group or its context does not have the right leases")
			}
			w.must(h.Revoke(ctx, "b"))
			<-ctx.Done()
			return g.Lease("a").Err()
		})
		w.wantError(err, holdfast.ErrRevoked, `"b"`)
		w.pass(0)
		w.wantFree("a")
		w.wantFree("b")
	})
}

func TestPollerTakesNoPlaceAndKeepsToItsInterval(t *testing.T) {
	simulate(t, 1, func(w *world) {
		holder, h := w.newHost(), w.newHost(holdfast.WithPolling(time.Minute))
		lease := w.hold(holder, "job")
		waiter := w.acquire(h, "job")
		polls := w.scriptTimes(h)
		w.pass(5*time.Minute + 30*time.Second)
		if status, _ := holder.Status(w.Context(), "job"); len(status.Waiters) > 0 || len(polls()) < 5 || len(polls()) > 12 || h.link.Subscribers() > 0 {
			w.Errorf("the queue is %v, after polls at %v", status.Waiters, polls())
		}
		w.must(lease.Release(w.Context()))
		waiter.succeeded(w)
	})
}

func TestPoolKeepsANameThroughItsOutage(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, other := w.newHost(), w.newHost()
		w.hold(other, "a")
		b := w.hold(other, "b")
		waiter := w.acquireAny(h, []string{"a", "b"})
		down := h.link.Reject(func(args []string) bool { return slices.Contains(args, "b") }, "CLUSTERDOWN Hash slot not served")
		w.pass(30 * time.Second)
		down.Lift()
		w.must(b.Release(w.Context()))
		if w.pass(5 * time.Minute); !waiter.returned() {
			w.Error("b has been free for five minutes, and AcquireAny has neither taken it nor failed")
		}
	})
}

func TestPoolGivesUpWhenNoNameIsAnswered(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, other := w.newHost(), w.newHost()
		w.hold(other, "a")
		w.hold(other, "b")
		waiter := w.acquireAny(h, []string{"a", "b"})
		h.link.Reject(testenv.Script, "CLUSTERDOWN Hash slot not served")
		if w.pass(30 * time.Second); !waiter.returned() {
			w.Fatal("it still waits")
		}
		w.wantError(errOf(waiter.result(w)), holdfast.ErrUnavailable, "CLUSTERDOWN")
	})
}

// takeTurns has callers run jobs on a pool, one after another, and returns a count of those that each has begun.
func (w *world) takeTurns(ctx context.Context, hosts []*host, callers int, names []string, job time.Duration, opts ...holdfast.Option) func() []int {
	counts := make([]atomic.Int64, callers)
	for i := range callers {
		w.run(func() (err error) {
			for err == nil {
				err = hosts[i%len(hosts)].DoAny(ctx, names, func(context.Context, *holdfast.Lease) error {
					counts[i].Add(1)
					time.Sleep(job + time.Duration(i)*time.Microsecond)
					return nil
				}, opts...)
			}
			return err
		})
	}
	return func() (jobs []int) {
		for i := range counts {
			jobs = append(jobs, int(counts[i].Load()))
		}
		return jobs
	}
}

// countScripts returns how many scripts the hosts have called since.
func countScripts(hosts ...*host) func() int {
	var rules []*testenv.Rule
	for _, h := range hosts {
		rules = append(rules, h.link.Record(testenv.Script))
	}
	return func() (calls int) {
		for _, rule := range rules {
			calls += rule.Count()
		}
		return calls
	}
}

func (w *world) wantQueueLengths(h *host, names []string, want int) {
	w.Helper()
	for _, name := range names {
		status, err := h.Status(w.Context(), name)
		if err != nil || len(status.Waiters) != want {
			w.Errorf("%s has %d waiters, want %d (%v)", name, len(status.Waiters), want, err)
		}
	}
}

func (w *world) holdAll(names []string, opts ...holdfast.Option) *holdfast.Group {
	w.Helper()
	all, err := w.newHost().AcquireAll(w.Context(), names, opts...)
	w.must(err)
	return all
}

func TestPoolCostsNamesPlusCallers(t *testing.T) {
	simulate(t, 1, func(w *world) {
		const callers = 200
		h, names := w.newHost(), numbered(40)
		w.holdAll(names)
		h.link.Distance(time.Millisecond)
		calls, goroutines := countScripts(h), runtime.NumGoroutine()
		for i := range callers {
			// Neither the order of the names nor the wait keeps callers apart.
			turned := slices.Concat(names[i%len(names):], names[:i%len(names)])
			w.acquireAny(h, turned, holdfast.WithWait(time.Minute+time.Duration(i)))
		}
		w.pass(time.Second)
		if got := runtime.NumGoroutine() - goroutines; got > 2*(len(names)+callers) || calls() > 6*len(names) {
			w.Errorf("they take %d goroutines, and have made %d calls", got, calls())
		}
		w.wantQueueLengths(h, names, 1)
	})
}

func TestJobOnAPoolCostsAFewCalls(t *testing.T) {
	const names, job, rounds = 20, 100 * time.Millisecond, 6
	// With names to spare each job searches, and how many it reads depends on which callers run together.
	for _, test := range []struct{ clients, callers, calls int }{{1, 40, 3}, {1, 15, 6}, {10, 40, 20}} {
		t.Run(fmt.Sprint(test.callers, " callers on ", test.clients), func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				for range test.clients {
					w.newHost().link.Distance(100 * time.Microsecond)
				}
				ctx, stop := context.WithCancel(w.Context())
				defer stop()
				counts := w.takeTurns(ctx, w.hosts, test.callers, numbered(names), job)
				w.pass(job + job/2)
				before, calls := counts(), countScripts(w.hosts...)
				w.pass(rounds * job)

				jobs := 0
				for i, count := range counts() {
					jobs += count - before[i]
					if count-before[i] < rounds/3 {
						w.Errorf("caller %d has had %d turns", i, count-before[i])
					}
				}
				if possible := rounds * min(names, test.callers); jobs < possible*9/10 || calls() > test.calls*jobs {
					w.Errorf("%d of %d possible jobs took %d calls", jobs, possible, calls())
				}
				w.Logf("%d jobs took %d calls", jobs, calls())
			})
		})
	}
}

func TestSharedPlacesServeTheOldestAndOutlastThoseWhoLeave(t *testing.T) {
	kinds := map[string][]holdfast.Option{
		"exclusive": nil,
		"semaphore": {holdfast.Semaphore(1)},
		"polling":   {holdfast.WithPolling(50 * time.Millisecond)},
		"fixed":     {holdfast.WithAutoRenew(false)},
		"quorum":    nil,
	}
	for kind, opts := range kinds {
		t.Run(kind, func(t *testing.T) {
			servers := 1
			if kind == "quorum" {
				servers = 3
			}
			simulate(t, servers, func(w *world) {
				h, names := w.newHost(), numbered(2)
				all := w.holdAll(names)
				ctx, cancel := context.WithCancel(w.Context())
				first := start(w, func() (*holdfast.Lease, error) { return h.AcquireAny(ctx, names, opts...) })
				impatient := w.acquireAny(h, names, append(opts, holdfast.WithWait(100*time.Millisecond))...)
				var callers []*call[*holdfast.Lease]
				for range 3 {
					w.pass(time.Millisecond)
					callers = append(callers, w.acquireAny(h, names, opts...))
				}
				w.wantError(errOf(impatient.result(w)), holdfast.ErrLocked, names[0])
				w.wantNow(100 * time.Millisecond)
				cancel()
				w.wantError(errOf(first.result(w)), context.Canceled, "held")

				held := all.Lease(names[1])
				for _, caller := range callers {
					if caller.returned() {
						w.Fatal("a caller was served before its turn")
					}
					w.must(held.Release(w.Context()))
					held = caller.succeeded(w)
				}
				w.wantQueueLengths(h, names, 0)
			})
		})
	}
}

func TestReadersOfAPoolEnterTogether(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, names := w.newHost(), numbered(2)
		all := w.holdAll(names)
		h.link.Distance(time.Millisecond)
		var readers []*call[*holdfast.Lease]
		for range 60 {
			readers = append(readers, w.acquireAny(h, names, holdfast.Shared()))
		}
		w.pass(time.Second)
		w.must(all.Lease(names[1]).Release(w.Context()))
		for _, reader := range readers {
			reader.succeeded(w)
		}
		if took := w.now() - time.Second; took > 25*time.Millisecond {
			w.Errorf("they took %s, with round trips of 2ms", took)
		}
		if status, _ := h.Status(w.Context(), names[1]); len(status.Holders) != len(readers) {
			w.Errorf("there are %d grants", len(status.Holders))
		}
	})
}

func TestCallersOfOnePoolTakeFreeNamesInOrder(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, other, names := w.newHost(), w.newHost(), numbered(12)
		w.hold(other, names[0])
		w.acquire(other, names[0])
		for _, name := range names[1:3] {
			if got := w.acquireAny(h, names).succeeded(w).Name(); got != name {
				w.Errorf("it took %s, want %s", got, name)
			}
		}
		names = names[1:]
		for _, name := range names[2:] {
			if got := w.acquireAny(w.newHost(), names).succeeded(w).Name(); got != name {
				w.Errorf("it took %s, want %s", got, name)
			}
		}
	})
}

func TestNestedCallerOfAPoolKeepsItsRightToItself(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, names := w.newHost(), numbered(2)
		w.hold(w.newHost(), names[0])
		outer := w.hold(h, names[1], holdfast.Shared())
		w.acquire(w.newHost(), names[1])
		stranger := w.acquireAny(h, names, holdfast.Shared())
		inner, err := h.AcquireAny(outer.Context(), names, holdfast.Shared(), holdfast.WithWait(time.Second))
		w.must(err)
		if inner.Name() != names[1] || stranger.returned() {
			w.Errorf("the nested call has %s, and the other has returned: %t", inner.Name(), stranger.returned())
		}
	})
}

func TestPoolKeepsToOneDeadline(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, writer, names := w.newHost(), w.newHost(), numbered(60)
		w.holdAll(names, holdfast.Shared())
		for _, name := range names {
			w.acquire(writer, name)
		}
		h.link.Distance(10 * time.Millisecond)
		w.wantError(errOf(h.AcquireAny(w.Context(), names, holdfast.Shared(), holdfast.WithWait(100*time.Millisecond))), holdfast.ErrLocked, names[0])
		if w.now() > 250*time.Millisecond {
			w.Errorf("it took %s", w.now())
		}

		h.link.BlackHole()
		began := w.now()
		w.wantError(errOf(h.AcquireAny(w.Context(), names, holdfast.WithWait(100*time.Millisecond))), holdfast.ErrUnavailable, "no answer")
		if took := w.now() - began; took < time.Second || took > 1200*time.Millisecond {
			w.Errorf("a silent server was given %s", took)
		}
	})
}

func TestTryOfAPoolSucceedsOnASlowLink(t *testing.T) {
	for _, held := range []int{0, 2} {
		simulate(t, 1, func(w *world) {
			h, names := w.newHost(), numbered(3)
			w.must(w.hold(h, "warm-up").Release(w.Context()))
			for _, name := range names[:held] {
				w.hold(w.newHost(), name)
			}
			h.link.Distance(1100 * time.Millisecond) // about the most that a try for one name bears
			// The read is too slow to choose by, so any free name will do.
			got := w.acquireAny(h, names, holdfast.WithWait(0)).succeeded(w).Name()
			if w.pass(10 * time.Second); !slices.Contains(names[held:], got) || w.taken(names) != held+1 {
				w.Errorf("it took %s, and %d are taken", got, w.taken(names))
			}
		})
	}
}

func TestLateCallerOfAPoolBearsAnOutageForItsOwnTime(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, names := w.newHost(), numbered(2)
		down := h.link.Reject(testenv.Script, "LOADING Redis is loading the dataset in memory")
		early := w.acquireAny(h, names)
		w.pass(15 * time.Second)
		late := w.acquireAny(h, names)
		w.wantError(errOf(early.result(w)), holdfast.ErrUnavailable, "LOADING")
		w.pass(5 * time.Second)
		down.Lift()
		late.succeeded(w)
	})
}

func TestGrantThatASlowObserverLetRunOutIsNotReturned(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithObserver(func(event holdfast.Event) {
			if event.Kind == holdfast.EventWaiting {
				time.Sleep(time.Minute)
			}
		}))
		names := numbered(2)
		all := w.holdAll(names)
		caller := w.acquireAny(h, names)
		w.must(all.Release(w.Context()))
		w.must(caller.succeeded(w).Renew(w.Context()))
	})
}

func TestShutdownSendsAwayAllTheCallersOfAPool(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, names := w.newHost(), numbered(3)
		w.holdAll(names)
		h.link.Distance(time.Millisecond)
		callers := []*call[*holdfast.Lease]{w.acquireAny(h, names), w.acquireAny(h, names), w.acquireAny(h, names)}
		w.pass(time.Second)
		w.must(h.Shutdown(w.Context()))
		w.wantQueueLengths(w.newHost(), names, 0)
		for _, caller := range callers {
			w.wantError(errOf(caller.result(w)), holdfast.ErrClosed, "closed")
		}
	})
}

func TestClientWithManyCallersOvertakesAWaiterOnceOnEachNameAtMost(t *testing.T) {
	simulate(t, 1, func(w *world) {
		many, lone, names := w.newHost(), w.newHost(), numbered(2)
		all := w.holdAll(names)
		turns := make(chan string, 8)
		arrive := func(h *host, label string) {
			w.run(func() error {
				return h.DoAny(w.Context(), names, func(context.Context, *holdfast.Lease) error {
					turns <- label
					time.Sleep(time.Second)
					return nil
				})
			})
			w.pass(time.Millisecond)
		}
		for _, label := range []string{"a1", "a2", "a3"} {
			arrive(many, label)
		}
		arrive(lone, "b")
		for _, label := range []string{"a4", "a5", "a6", "a7"} {
			arrive(many, label)
		}
		for _, lease := range all.Leases() {
			w.must(lease.Release(w.Context()))
			w.pass(100 * time.Millisecond)
		}
		w.pass(5 * time.Second)
		var served []string
		for len(turns) > 0 {
			served = append(served, <-turns)
		}
		// New places stand where their oldest caller would: a3's is ahead of b, and a5's is not.
		if want := []string{"a1", "a2", "a3", "a4", "b", "a5", "a6", "a7"}; !slices.Equal(served, want) {
			w.Errorf("the order was %v, want %v", served, want)
		}
	})
}

func TestMaxWaitersCountsAllTheCallersOfAPool(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, other, names, three := w.newHost(), w.newHost(), numbered(2), holdfast.WithMaxWaiters(3)
		all := w.holdAll(names)
		wantWaiting := func(c *call[*holdfast.Lease]) {
			w.Helper()
			if c.returned() {
				w.Fatalf("it returned with %v", c.err)
			}
		}
		wantFull := func(c *call[*holdfast.Lease]) {
			w.Helper()
			w.wantError(errOf(c.result(w)), holdfast.ErrQueueFull, "ahead: 3")
			w.wantNow(0)
		}
		ctx, cancel := context.WithCancel(w.Context())
		start(w, func() (*holdfast.Lease, error) { return other.AcquireAny(ctx, names) })
		first := w.acquireAny(h, names, three)
		wantWaiting(w.acquireAny(h, names, three))
		wantFull(w.acquireAny(h, names, three))

		cancel()
		w.pass(0)
		wantWaiting(w.acquireAny(h, names, three))
		wantFull(w.acquireAny(h, names, three))
		wantWaiting(w.acquireAny(h, names))

		// One short queue is enough, and a caller that is turned away leaves no place.
		w.acquire(other, names[0])
		w.acquire(other, names[0])
		wantWaiting(w.acquireAny(w.newHost(), names, three))
		w.acquire(other, names[1])
		wantFull(w.acquireAny(w.newHost(), names, three))
		w.wantQueueLengths(h, names[1:], 3)

		w.must(all.Release(w.Context()))
		first.succeeded(w)
	})
}

func TestHeadStartWorksInAPool(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, names := w.newHost(), numbered(2)
		all := w.holdAll(names)
		oldest := w.acquireAny(h, names)
		w.pass(3 * time.Second)
		plain := w.acquireAny(w.newHost(), names)
		w.pass(time.Second)
		urgent := w.acquireAny(h, names, holdfast.WithHeadStart(2*time.Second))
		held := all.Lease(names[0])
		for _, next := range []*call[*holdfast.Lease]{oldest, urgent, plain} {
			w.must(held.Release(w.Context()))
			held = next.succeeded(w)
		}
	})
}

func TestChangingLimitReachesThePlacesOfAPool(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, names := w.newHost(), numbered(2)
		var limit atomic.Int64
		var callers []*call[*holdfast.Lease]
		for i := range 5 {
			limit.Store(int64(i % 2)) // too low for anybody, and never the same twice in a row
			changing := holdfast.SemaphoreFunc(func() int { return int(limit.Load()) })
			callers = append(callers, w.acquireAny(h, names, changing, holdfast.WithPermits(2)))
		}
		w.wantQueueLengths(h, names, 1)
		apart := w.acquireAny(h, names, holdfast.SemaphoreFunc(func() int { return 1 }), holdfast.WithPermits(2))

		limit.Store(4)
		w.pass(7 * time.Second)
		for i, caller := range callers {
			if caller.returned() != (i < 4) {
				w.Errorf("caller %d has returned: %t", i, caller.returned())
			}
		}
		limit.Store(100)
		for _, caller := range callers {
			w.must(caller.succeeded(w).Release(w.Context()))
		}
		if apart.returned() {
			w.Error("a caller got in under another's limit")
		}
	})
}

func TestTriesOfAPoolThatCloseCutsShortSaySo(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		h.link.Distance(time.Second)
		var tries []*call[*holdfast.Lease]
		for range 50 {
			tries = append(tries, w.acquireAny(h, numbered(2), holdfast.WithWait(0)))
		}
		w.pass(1500 * time.Millisecond)
		w.must(h.Close())
		for _, try := range tries {
			w.wantError(errOf(try.result(w)), holdfast.ErrClosed, "closed")
		}
	})
}

func TestMaxWaitersFindsTheShortQueueOfAPoolWhereverItsPlacesStand(t *testing.T) {
	for long := range 6 {
		simulate(t, 1, func(w *world) {
			h, other, names := w.newHost(), w.newHost(), numbered(2)
			w.holdAll(names)
			w.acquireAny(h, names)
			for range 4 {
				w.acquire(other, names[long%2])
			}
			for range 2 {
				if c := w.acquireAny(h, names, holdfast.WithMaxWaiters(3)); c.returned() {
					w.Fatalf("it returned with %v", c.err)
				}
			}
			w.acquire(other, names[1-long%2])
			w.wantError(errOf(w.acquireAny(h, names, holdfast.WithMaxWaiters(4)).result(w)), holdfast.ErrQueueFull, "ahead: 4")
		})
	}
}

func TestNewcomerToAPoolThatPollsIsAnsweredByANewSearch(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, names, brief := w.newHost(holdfast.WithPolling(time.Minute)), numbered(2), holdfast.WithWait(time.Millisecond)
		all := w.holdAll(names)
		h.link.Distance(10 * time.Millisecond)
		first := w.acquireAny(h, names)
		w.pass(time.Second)
		w.wantError(errOf(w.acquireAny(h, names, brief).result(w)), holdfast.ErrLocked, names[0])
		if took := w.now() - time.Second; took > 100*time.Millisecond {
			w.Errorf("the refusal took %s", took)
		}

		w.pass(time.Second)
		w.must(all.Release(w.Context()))
		w.acquireAny(h, names, brief).succeeded(w)
		first.succeeded(w)
	})
}

func TestNewcomerToAPoolThatPollsSearchesUnderThePresentLimit(t *testing.T) {
	simulate(t, 1, func(w *world) {
		var limit atomic.Int64
		h, names := w.newHost(holdfast.WithPolling(time.Minute)), numbered(2)
		changing := func() holdfast.Option { return holdfast.SemaphoreFunc(func() int { return int(limit.Load()) }) }
		w.acquireAny(h, names, changing())
		w.pass(time.Second)
		limit.Store(1)
		w.acquireAny(h, names, changing(), holdfast.WithWait(time.Second)).succeeded(w)
	})
}

func TestTryOfAPoolMeetsClose(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		w.must(h.Do(w.Context(), "warm", nothing))
		h.link.BlackHole()
		var panics, nils atomic.Int64
		var callers sync.WaitGroup
		for i := range 1000 {
			callers.Go(func() {
				defer func() {
					if recover() != nil {
						panics.Add(1)
					}
				}()
				names := []string{fmt.Sprint("a", i), fmt.Sprint("b", i)}
				if lease, err := h.AcquireAny(w.Context(), names, holdfast.WithWait(0)); lease == nil && err == nil {
					nils.Add(1)
				}
			})
		}
		w.pass(1500 * time.Millisecond)
		_ = h.Close()
		callers.Wait()
		if panics.Load()+nils.Load() > 0 {
			w.Errorf("%d callers panicked, and %d got neither a lease nor an error", panics.Load(), nils.Load())
		}
	})
}

func TestPollingCallerOfAPoolLooksOnce(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, other := w.newHost(), w.newHost()
		names, poll := []string{"a", "b"}, holdfast.WithPolling(time.Minute)
		a, b := w.hold(other, "a"), w.hold(other, "b")
		start(w, func() (*holdfast.Lease, error) { return h.AcquireAny(w.Context(), names, poll) })
		w.pass(5 * time.Second)
		w.must(a.Release(w.Context()))
		w.must(b.Release(w.Context()))
		if _, err := h.AcquireAny(w.Context(), names, poll, holdfast.WithWait(10*time.Second)); err != nil {
			w.Errorf("both locks were free for the whole call: %v", err)
		}
	})
}

func TestCallerOfAPoolKeepsItsOwnLimit(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		names := []string{"a", "b"}
		a, b := w.hold(h, "a"), w.hold(h, "b")
		var theirs atomic.Int64
		theirs.Store(1)
		ctx, leave := context.WithCancel(w.Context())
		start(w, func() (*holdfast.Lease, error) {
			return h.AcquireAny(ctx, names, holdfast.SemaphoreFunc(func() int { return int(theirs.Load()) }))
		})
		second := start(w, func() (*holdfast.Lease, error) {
			return h.AcquireAny(w.Context(), names, holdfast.SemaphoreFunc(func() int { return 1 }), holdfast.WithWait(5*time.Minute))
		})
		leave()
		theirs.Store(0)
		w.pass(10 * time.Second)
		w.must(a.Release(w.Context()))
		w.must(b.Release(w.Context()))
		if _, err := second.result(w); err != nil {
			w.Errorf("the function of a caller that has left kept it from free locks: %v", err)
		}
	})
}
