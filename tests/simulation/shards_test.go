package simulation

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
	"github.com/holdfast-go/holdfast/shards"
)

// A crew is the workers of one group. It fails the test if two of them work on one name under a live lease.
type crew struct {
	*world
	names []string
	// windDown is how long a function takes to return.
	windDown time.Duration

	mu      sync.Mutex
	owners  map[string]*host
	leases  map[string]*holdfast.Lease
	hangs   map[*holdfast.Lease]chan struct{}
	started int
}

func (w *world) newCrew(names int) *crew {
	return &crew{
		world: w, names: numbered(names), windDown: 100 * time.Millisecond,
		owners: map[string]*host{}, leases: map[string]*holdfast.Lease{}, hangs: map[*holdfast.Lease]chan struct{}{},
	}
}

func (c *crew) join() (*host, *call[struct{}]) {
	h := c.newRecoveringHost()
	return h, c.start(h, c.names)
}

func (c *crew) start(h *host, names []string, opts ...holdfast.Option) *call[struct{}] {
	return c.run(func() error { return shards.Run(c.Context(), h.Client, "workers", names, c.work(h), opts...) })
}

// follow adds a worker that has the crew's names until it is sent others.
func (c *crew) follow() (*host, chan<- []string) {
	h, lists := c.newRecoveringHost(), make(chan []string)
	c.run(func() error { return shards.Follow(c.Context(), h.Client, "workers", lists, c.work(h)) })
	lists <- c.names
	return h, lists
}

func mentions(names ...string) testenv.Match {
	return func(args []string) bool {
		return slices.ContainsFunc(args, func(arg string) bool { return slices.Contains(names, arg) })
	}
}

func (c *crew) work(h *host) func(context.Context, *holdfast.Lease) error {
	return func(ctx context.Context, lease *holdfast.Lease) error {
		name := lease.Name()
		c.mu.Lock()
		if other := c.leases[name]; other != nil && (c.hangs[other] == nil || other.Err() == nil) {
			c.Errorf("%s has two workers, and the first has %v", name, other.Err())
		}
		c.owners[name], c.leases[name] = h, lease
		c.started++
		c.mu.Unlock()

		<-ctx.Done()
		c.mu.Lock()
		hang, windDown := c.hangs[lease], c.windDown
		c.mu.Unlock()
		if hang != nil {
			<-hang
		}
		time.Sleep(windDown)

		c.mu.Lock()
		defer c.mu.Unlock()
		if c.leases[name] == lease {
			delete(c.owners, name)
			delete(c.leases, name)
		}
		return ctx.Err()
	}
}

// hang keeps the function that now serves a name from returning, until resume is called.
func (c *crew) hang(name string) (resume func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	resumed := make(chan struct{})
	c.hangs[c.leases[name]] = resumed
	resume = sync.OnceFunc(func() { close(resumed) })
	c.Cleanup(resume)
	return resume
}

// namesOf returns, in order, the names that a worker serves under a live lease.
func (c *crew) namesOf(h *host) (names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, owner := range c.owners {
		if owner == h && c.leases[name].Err() == nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// wantServed checks that just these names are served after some time, and that none moves from then on.
func (c *crew) wantServed(after time.Duration, names []string) {
	c.Helper()
	c.pass(after)
	var served []string
	for _, h := range c.hosts {
		served = append(served, c.namesOf(h)...)
	}
	slices.Sort(served)
	if !slices.Equal(served, names) {
		c.Fatalf("the names that are served are %v, want %v", served, names)
	}
	c.moves()
	c.pass(3 * time.Second) // long enough for a guard to take a name back
	if moves := c.moves(); moves > 0 {
		c.Errorf("%d names have moved since", moves)
	}
}

// moves is how many names have been taken up since the last check.
func (c *crew) moves() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	moves := c.started
	c.started = 0
	return moves
}

// wantSettled checks the shares, largest first, and how many names have been taken up since the last check.
func (c *crew) wantSettled(after time.Duration, moved int, shares ...int) {
	c.Helper()
	c.pass(after)
	c.mu.Lock()
	defer c.mu.Unlock()
	counts := map[*host]int{}
	for _, h := range c.owners {
		counts[h]++
	}
	got := slices.Sorted(maps.Values(counts))
	if slices.Reverse(got); !slices.Equal(got, shares) || moved >= 0 && c.started != moved {
		c.Errorf("the shares are %v after %d moves, want %v after %d", got, c.started, shares, moved)
	}
	c.started = 0
}

func TestShardsMoveOnlyWhereTheyMust(t *testing.T) {
	simulate(t, 1, func(w *world) {
		c := w.newCrew(16)
		first, _ := c.join()
		c.wantSettled(time.Second, 16, 16)
		leaver, left := c.join()
		c.wantSettled(time.Second, 8, 8, 8)
		c.join()
		c.wantSettled(time.Second, 5, 6, 5, 5)
		c.join()
		c.wantSettled(time.Second, 4, 4, 4, 4, 4)

		w.must(leaver.Shutdown(w.Context()))
		w.wantError(errOf(left.result(w)), holdfast.ErrClosed, "closed")
		c.wantSettled(time.Second, 4, 6, 5, 5)

		w.wipe(0)
		c.wantSettled(2*ttl, 0, 6, 5, 5)

		cut := first.link.BlackHole()
		c.wantSettled(ttl+2*time.Second, 6, 8, 8)
		cut.Lift()
		c.wantSettled(ttl, 5, 6, 5, 5)
	})
}

func TestShardsHaveOneWorkerEachUnderSeededFaults(t *testing.T) {
	strikes := wantStrikes(t)
	for seed := range uint64(2) {
		simulate(t, 1, func(w *world) {
			c, r, d := w.newCrew(6), &run{ledger: ledger{world: w}, strikes: strikes}, newDice(seed)
			var wg sync.WaitGroup
			for range 3 {
				h, _ := c.join()
				faults := d.fork()
				wg.Go(func() { r.breakLinks(h, faults) })
			}
			wg.Go(func() { r.keepLosingData([]lossKind{restartEmpty, restartEmpty, restartOld, restartComplete}, d) })
			wg.Wait()
			c.wantSettled(2*ttl, -1, 2, 2, 2)
		})
	}
}

func TestShardsEndWithTheResultOfAnOwner(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h, failure := w.newHost(), errors.New("the work failed")
		err := shards.Run(w.Context(), h.Client, "workers", numbered(3), func(ctx context.Context, lease *holdfast.Lease) error {
			if lease.Name() == "job0001" {
				time.Sleep(time.Second)
				return failure
			}
			<-ctx.Done()
			return ctx.Err()
		})
		if w.isQuorum() {
			failure = errors.ErrUnsupported
		}
		w.wantError(err, failure, "")
		for _, name := range append(numbered(3), "workers") {
			w.wantFree(name)
		}
	})
}

func TestBadShardsAreRefusedWithNothingSent(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		sent := h.link.Record(testenv.Script)
		for _, names := range [][]string{nil, numbered(1001), {"a", "a"}, {"workers"}, {""}} {
			w.wantError(shards.Run(w.Context(), h.Client, "workers", names, nothing), holdfast.ErrInvalid, "")
		}
		w.wantError(shards.Run(w.Context(), h.Client, "workers", numbered(1), nil), holdfast.ErrInvalid, "")
		w.wantError(shards.Run(w.Context(), h.Client, "workers", numbered(1), nothing, holdfast.Semaphore(2)), holdfast.ErrInvalid, "")
		w.wantError(shards.Run(w.Context(), h.Client, "workers", numbered(1), nothing, holdfast.Shared()), holdfast.ErrInvalid, "exclusive")
		w.wantError(shards.Run(w.Context(), h.Client, "workers", numbered(1), nothing, holdfast.WithTTL(1)), holdfast.ErrInvalid, "TTL")
		w.wantError(shards.Run(w.Context(), h.Client, "", numbered(1), nothing), holdfast.ErrInvalid, "empty")
		w.wantError(shards.Follow(w.Context(), h.Client, "workers", nil, nothing), holdfast.ErrInvalid, "names")
		if sent.Count() > 0 {
			w.Errorf("sent %q", sent.Requests())
		}
	})
}

func TestWorkersThatStartTogetherMoveNoNameTwice(t *testing.T) {
	simulate(t, 1, func(w *world) {
		c := w.newCrew(22)
		c.join() // which is alone, and takes all
		for range 4 {
			w.pass(100 * time.Millisecond)
			c.join()
		}
		c.wantSettled(2*time.Second, 22+17, 5, 5, 4, 4, 4)
	})
}

func TestEveryListedNameIsServedThroughARollingDeploy(t *testing.T) {
	for name, sizes := range map[string][2]int{"growing": {6, 12}, "shrinking": {12, 6}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				c, next := w.newCrew(sizes[0]), numbered(sizes[1])
				first, _ := c.join()
				second, _ := c.join()
				c.pass(time.Second)
				for _, old := range []*host{first, second} {
					c.start(w.newRecoveringHost(), next)
					c.wantServed(4*time.Second, numbered(12))
					w.must(old.Shutdown(w.Context()))
					if old == first {
						c.wantServed(4*time.Second, numbered(12))
					}
				}
				c.wantSettled(2*time.Second, -1, len(next)/2, len(next)/2)
			})
		})
	}
}

func TestNamesThatWereLeftOverSpreadWithoutStoppingTheRest(t *testing.T) {
	simulate(t, 1, func(w *world) {
		c, next := w.newCrew(1), numbered(41)
		c.join()
		first := w.newRecoveringHost()
		c.start(first, next)
		c.wantServed(4*time.Second, next)

		second := w.newRecoveringHost()
		c.start(second, next)
		w.pass(4 * time.Second)
		// A name or two may come back, by the luck of the lots. Giving up all that were left over would bring back a dozen.
		if moves, taken := c.moves(), len(c.namesOf(second)); moves > taken+4 || taken < 41/3 {
			w.Errorf("%d names moved, and the newcomer has %d", moves, taken)
		}
		c.wantServed(0, next)
	})
}

func TestAChangeOfTheListStopsOnlyWhatItMust(t *testing.T) {
	simulate(t, 1, func(w *world) {
		c := w.newCrew(12)
		var workers []*host
		var lists []chan<- []string
		for range 3 {
			h, list := c.follow()
			workers, lists = append(workers, h), append(lists, list)
		}
		c.wantSettled(2*time.Second, -1, 4, 4, 4)
		send := func(names []string, gap time.Duration) {
			for _, list := range lists {
				list <- names
				w.pass(gap)
			}
		}

		// The oldest worker is left with the smallest share, which is even enough.
		names := slices.Concat(c.namesOf(workers[0])[1:], c.namesOf(workers[1]), c.namesOf(workers[2]))
		send(names, 0)
		c.wantSettled(4*time.Second, 0, 4, 4, 3)
		send(slices.Concat(names, []string{"a", "b", "c", "d"}), 0)
		c.wantSettled(4*time.Second, 4, 5, 5, 5)
		send(slices.Concat([]string{"d", "c", "b", "a"}, names), 0)
		c.wantSettled(4*time.Second, 0, 5, 5, 5)

		send(slices.Concat(c.namesOf(workers[1]), c.namesOf(workers[2])), 500*time.Millisecond)
		c.wantSettled(4*time.Second, 3, 4, 3, 3)

		send(nil, 0)
		c.wantSettled(time.Second, 0)
		w.wantFree("workers")
		lists[0] <- c.names
		close(lists[0])
		c.wantSettled(time.Second, 12, 12)
	})
}

func TestAListThatKeepsChangingIsServed(t *testing.T) {
	simulate(t, 1, func(w *world) {
		c := w.newCrew(1)
		first, firstList := c.follow()
		second, secondList := c.follow()
		for size := range 60 {
			firstList <- numbered(size + 1)
			secondList <- numbered(size + 1)
			w.pass(100 * time.Millisecond)
		}
		if served := len(c.namesOf(first)) + len(c.namesOf(second)); served < 40 {
			w.Errorf("%d of 60 names are served", served)
		}
		c.wantSettled(3*time.Second, -1, 30, 30)
	})
}

func TestFollowEndsOnABadListAndOnShutdownWithoutOne(t *testing.T) {
	simulate(t, 1, func(w *world) {
		c, h, lists := w.newCrew(2), w.newHost(), make(chan []string)
		follow := func() error { return shards.Follow(w.Context(), h.Client, "workers", lists, c.work(h)) }
		following := w.run(follow)
		lists <- c.names
		c.wantSettled(time.Second, 2, 2)
		lists <- []string{"a", "a"}
		w.wantError(errOf(following.result(w)), holdfast.ErrInvalid, "twice")
		for _, name := range append(c.names, "workers") {
			w.wantFree(name)
		}

		following = w.run(follow)
		w.must(h.Shutdown(w.Context()))
		w.wantError(errOf(following.result(w)), holdfast.ErrClosed, "closed")
	})
}

func TestANameWhoseFunctionHangsGoesToAnotherWorker(t *testing.T) {
	for when, members := range map[string]int{"announced": 2, "the announcement fails": 1} {
		t.Run(when, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				c := w.newCrew(6)
				first, _ := c.join()
				second, _ := c.join()
				c.wantSettled(3*time.Second, -1, 3, 3)

				names, lift := c.namesOf(first), func() {}
				if members == 1 {
					lift = first.link.Reject(announces(where(c.names, func(name string) bool { return name != names[0] })), fullServer).Lift
				}
				resume := c.hang(names[0])
				w.must(first.ForceRelease(w.Context(), names[0]))
				c.wantSettled(5*time.Second, 1, 4, 2)
				c.wantServed(0, c.names)
				if holders := w.holders(second, "workers"); len(holders) != members {
					w.Errorf("the group is %v", holders)
				}

				lift()
				resume()
				c.wantSettled(3*time.Second, 1, 3, 3)
			})
		})
	}
}

const fullServer = "OOM command not allowed when used memory > 'maxmemory'."

// announces matches the requests that carry the digest of a list, which is in order.
func announces(list []string) testenv.Match {
	hash := sha256.New()
	for _, name := range list {
		fmt.Fprintf(hash, "%d:%s", len(name), name)
	}
	digest := hex.EncodeToString(hash.Sum(nil)[:8])
	return func(args []string) bool { return strings.Contains(strings.Join(args, " "), digest) }
}

func TestANameThatHangsPastItsMaximumHoldGoesToAnotherWorker(t *testing.T) {
	simulate(t, 1, func(w *world) {
		c, first, second := w.newCrew(1), w.newRecoveringHost(), w.newRecoveringHost()
		c.start(first, c.names, holdfast.WithMaxHold(time.Second))
		c.start(second, c.names)
		c.hang(c.names[0])
		w.pass(ttl + 3*time.Second)
		if len(c.namesOf(second)) != 1 {
			w.Error("the other worker does not serve it")
		}
	})
}

func TestANameThatIsDroppedSlowlyGoesToAWorkerThatStillListsIt(t *testing.T) {
	simulate(t, 1, func(w *world) {
		c := w.newCrew(4)
		first, list := c.follow()
		c.join()
		c.wantSettled(time.Second, -1, 2, 2)
		resume := c.hang(c.namesOf(first)[0])
		list <- c.namesOf(first)[1:]
		w.pass(2 * ttl)
		resume()
		c.wantSettled(4*time.Second, 1, 3, 1)
	})
}

// The two shares are what a worker stored when lists were announced in a lock of their own.
func TestHoldersOfTheGroupThatAnnounceNothingAreDueNoShare(t *testing.T) {
	simulate(t, 1, func(w *world) {
		c, other := w.newCrew(9), w.newHost()
		w.hold(other, "workers", holdfast.Shared(), holdfast.WithOwner("pod-1"))
		w.hold(other, "workers:~lists", holdfast.Shared(), holdfast.WithOwner("1700000000000000 5d41402abc4b2a76 0"))
		held := w.hold(other, c.names[0])
		c.join()
		c.join()
		c.wantServed(3*time.Second, c.names[1:])
		w.must(held.Release(w.Context()))
		c.wantSettled(2*time.Second, 1, 5, 4)
	})
}

func TestShardsReportNoFalseEvent(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, events := w.newObservedHost()
		c := w.newCrew(2)
		c.start(h, c.names)
		c.wantSettled(time.Second, 2, 2)
		events.want(holdfast.EventGaveUp)
	})
}

func TestASurplusNameThatCannotBeReadIsKept(t *testing.T) {
	simulate(t, 1, func(w *world) {
		c := w.newCrew(6)
		first, _ := c.join()
		c.wantSettled(time.Second, 6, 6)
		down := first.link.Reject(mentions(c.names[1:]...), "CLUSTERDOWN Hash slot not served")
		c.join()
		c.wantSettled(2*time.Second, 1, 5, 1)
		down.Lift()
		c.wantSettled(3*time.Second, 2, 3, 3)
	})
}

func TestShardsRideOutAFullServer(t *testing.T) {
	simulate(t, 1, func(w *world) {
		c := w.newCrew(6)
		first, firstRun := c.join()
		second, secondRun := c.join()
		leaver, _ := c.join()
		c.wantSettled(2*time.Second, -1, 2, 2, 2)

		refused := mentions(append(c.namesOf(leaver), "workers")...)
		rules := []*testenv.Rule{first.link.Reject(refused, fullServer), second.link.Reject(refused, fullServer)}
		w.must(leaver.Shutdown(w.Context()))
		c.wantSettled(4*time.Second, 0, 2, 2)
		for _, rule := range rules {
			if rule.Count() == 0 {
				w.Error("nothing was refused")
			}
			rule.Lift()
		}
		c.wantSettled(2*time.Second, 2, 3, 3)
		if firstRun.returned() || secondRun.returned() {
			w.Errorf("the runs ended with %v and %v", firstRun.err, secondRun.err)
		}

		late := w.newRecoveringHost()
		late.link.Reject(testenv.Script, fullServer)
		w.wantError(errOf(c.start(late, c.names).result(w)), holdfast.ErrRejected, "OOM")
	})
}

func TestWorkersKeepTheirOwnersInStatus(t *testing.T) {
	long := strings.Repeat("é", 128)
	for _, test := range []struct{ client, call, owner, shown string }{
		{client: "pod-7", owner: "pod-7", shown: "pod-7"},
		{client: "pod-7", call: "a (list 1, kept 2)", owner: "a (list 1, kept 2)", shown: "a (list 1, kept 2)"},
		{call: long, owner: long, shown: long[:224]},
	} {
		simulate(t, 1, func(w *world) {
			c, h := w.newCrew(1), w.newHost(holdfast.WithOwner(test.client))
			var opts []holdfast.Option
			if test.call != "" {
				opts = append(opts, holdfast.WithOwner(test.call))
			}
			c.start(h, c.names, opts...)
			for name, want := range map[string]string{"workers": test.shown + " (list 08b7ae7262d5d4a7, kept 0)", c.names[0]: test.owner} {
				status, err := h.Status(w.Context(), name)
				if err != nil || len(status.Holders) != 1 || status.Holders[0].Owner != want {
					w.Errorf("%s has %v, %v; want the owner %q", name, status.Holders, err, want)
				}
			}
		})
	}
}

func TestAnIdleGroupReadsEachListOnceARoundAtMost(t *testing.T) {
	simulate(t, 1, func(w *world) {
		const workers, period = 4, 2 * time.Second
		c := w.newCrew(20)
		reads := func() (total int) {
			var rules []*testenv.Rule
			for _, h := range w.hosts {
				rules = append(rules, h.link.Record(mentions(c.names...)))
			}
			w.pass(period)
			for _, rule := range rules {
				total += rule.Count()
			}
			return total
		}
		start := func(names []string) { c.start(w.newHost(holdfast.WithTTL(time.Hour)), names) } // so that no renewal counts
		for range workers {
			start(c.names)
		}
		w.pass(2 * time.Second)
		if got := reads(); got > 0 {
			w.Errorf("with equal lists, the workers read %d names", got)
		}

		start([]string{"other"})
		w.pass(6 * time.Second)
		if got, limit := reads(), len(c.names)*int(period/time.Second); got == 0 || got > limit {
			w.Errorf("with different lists, the workers read %d names, want up to %d", got, limit)
		}
	})
}

// A meteredConn counts the bytes that it reads.
type meteredConn struct {
	net.Conn
	read *atomic.Int64
}

func (c meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.read.Add(int64(n))
	return n, err
}

func TestAnIdleWorkerCostsLittleHoweverManyThereAre(t *testing.T) {
	simulate(t, 1, func(w *world) {
		const workers, seconds = 16, 7 // which takes in one renewal of every lock
		c := w.newCrew(5 * workers)
		var read atomic.Int64
		for range workers {
			h := w.newHost()
			locks, err := holdfast.New(h.clientThrough(w, func(conn net.Conn) net.Conn { return meteredConn{conn, &read} }))
			w.must(err)
			w.Cleanup(func() { _ = locks.Close() })
			w.run(func() error { return shards.Run(w.Context(), locks, "workers", c.names, c.work(h)) })
		}
		c.wantSettled(2*time.Second, -1, slices.Repeat([]int{5}, workers)...)

		commands, bytes := w.servers[0].CommandCount(), read.Load()
		w.pass(seconds * time.Second)
		commands, bytes = w.servers[0].CommandCount()-commands, read.Load()-bytes
		if commands > 50*workers*seconds || bytes > 500*workers*seconds {
			w.Errorf("a worker costs %d commands and %d bytes of replies a second", commands/workers/seconds, bytes/workers/seconds)
		}
	})
}

// followWithNamesLeftOver adds workers that have the crew's names, beside one that lists none of those.
func (c *crew) followWithNamesLeftOver(workers int) (other *host, otherList chan<- []string, lists []chan<- []string) {
	other, otherList = c.follow()
	otherList <- []string{"other"}
	c.pass(time.Second)
	for range workers {
		_, list := c.follow()
		lists = append(lists, list)
	}
	c.wantServed(5*time.Second, append(slices.Clone(c.names), "other"))
	return other, otherList, lists
}

func TestAnEmptyRestartStopsNoShardWhileTheListsDiffer(t *testing.T) {
	simulate(t, 1, func(w *world) {
		c := w.newCrew(12)
		other, _, _ := c.followWithNamesLeftOver(2)
		late := other.link.HoldRequests(nil)
		w.wipe(0)
		w.pass(ttl / 2)
		if members := w.holders(w.newHost(), "workers"); len(members) != 2 {
			w.Fatalf("the group is %v, want all but one", members)
		}
		late.Lift()
		w.pass(ttl)
		if moves := c.moves(); moves > 0 {
			w.Errorf("%d names have moved", moves)
		}
		c.wantServed(0, append(c.names, "other"))
	})
}

func TestNamesOfAWorkerThatARestartTookAwayAreServedAfterTheWindow(t *testing.T) {
	simulate(t, 1, func(w *world) {
		c := w.newCrew(4)
		c.join()
		gone, _ := c.join()
		c.wantSettled(time.Second, -1, 2, 2)
		gone.link.BlackHole()
		w.wipe(0)
		c.wantSettled(ttl+2*time.Second, 2, 4)
	})
}

func TestAWorkerThatIsAloneForAMomentKeepsWhatWasLeftOver(t *testing.T) {
	simulate(t, 1, func(w *world) {
		c := w.newCrew(8)
		other, otherList, _ := c.followWithNamesLeftOver(1)
		other.link.Distance(200 * time.Millisecond) // so that it is seen to leave before it joins anew
		otherList <- []string{"other", "second"}
		c.wantSettled(8*time.Second, 1, 8, 2)
	})
}

func TestAShorterListStopsNoOtherNameWhileTheListsDiffer(t *testing.T) {
	for _, workers := range []int{1, 2} {
		simulate(t, 1, func(w *world) {
			c := w.newCrew(12)
			_, _, lists := c.followWithNamesLeftOver(workers)
			c.mu.Lock()
			newestFirst := slices.SortedFunc(maps.Keys(c.leases), func(a, b string) int { return cmp.Compare(c.leases[b].Fence(), c.leases[a].Fence()) })
			c.mu.Unlock()
			for dropped := range slices.Chunk(newestFirst[:4], 2) { // which were left over
				c.names = where(c.names, func(name string) bool { return !slices.Contains(dropped, name) })
				for _, list := range lists {
					list <- c.names
				}
				w.pass(3 * time.Second)
			}
			if moves := c.moves(); moves > 0 {
				w.Errorf("%d names have moved among %d workers", moves, workers)
			}
			c.wantServed(0, append(slices.Clone(c.names), "other"))

			newcomer, _ := c.join()
			if w.pass(4 * time.Second); len(c.namesOf(newcomer)) == 0 {
				w.Error("nobody has made room for a newcomer")
			}
		})
	}
}

func TestAStandbyThatHasBeenAnsweredRidesOutARejection(t *testing.T) {
	for when, names := range map[string][]string{"with no names": nil, "with its first names": numbered(2)} {
		t.Run(when, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				c, h, lists := w.newCrew(2), w.newHost(), make(chan []string, 2)
				following := w.run(func() error { return shards.Follow(w.Context(), h.Client, "workers", lists, c.work(h)) })
				w.pass(time.Second)
				rejection := h.link.Reject(testenv.Script, fullServer)
				lists <- names
				w.pass(time.Second)
				rejection.Lift()
				if following.returned() {
					w.Fatalf("it ended with %v", following.err)
				}
				lists <- c.names
				c.wantSettled(time.Second, 2, 2)
			})
		})
	}
}

func TestAStandbyOnAQuorumEndsWithItsFirstNames(t *testing.T) {
	simulate(t, 3, func(w *world) {
		h, lists := w.newHost(), make(chan []string)
		following := w.run(func() error { return shards.Follow(w.Context(), h.Client, "workers", lists, nothing) })
		w.pass(time.Second)
		lists <- numbered(2)
		w.wantError(errOf(following.result(w)), errors.ErrUnsupported, "")
	})
}
