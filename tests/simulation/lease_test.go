package simulation

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// life is how long a lease with the usual TTL lasts after a request: the TTL, less 1% for drift and 10% of grace.
const life = 10680 * time.Millisecond

// A diary records a host's events.
type diary struct {
	*world
	mu    sync.Mutex
	times map[holdfast.EventKind][]time.Duration
}

func (w *world) newObservedHost(opts ...holdfast.ClientOption) (*host, *diary) {
	d := &diary{world: w, times: map[holdfast.EventKind][]time.Duration{}}
	return w.newHost(append([]holdfast.ClientOption{holdfast.WithTTL(ttl), holdfast.WithObserver(d.note)}, opts...)...), d
}

func (d *diary) note(event holdfast.Event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.times[event.Kind] = append(d.times[event.Kind], d.now())
}

func (d *diary) timesOf(kind holdfast.EventKind) []time.Duration {
	d.pass(0)
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.times[kind])
}

func (d *diary) want(kind holdfast.EventKind, want ...time.Duration) {
	d.Helper()
	if got := d.timesOf(kind); !slices.Equal(got, want) {
		d.Errorf("%q at %v, want %v", kind, got, want)
	}
}

func TestLeaseRenewsEveryThirdOfItsTTLUntilItsMaximumHold(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h, events := w.newObservedHost()
		<-w.hold(h, "job", holdfast.WithMaxHold(13*time.Second)).Context().Done()
		w.wantNow(13 * time.Second)
		w.pass(time.Minute)
		events.want(holdfast.EventRenewed, 4*time.Second, 8*time.Second, 12*time.Second)
		w.wantFree("job")
	})
}

// A hundredth of the TTL is left for drift. A lease counts from when its request was sent.
func TestLeaseCountsFromWhenItsRequestWasSent(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithTTL(ttl))
		time.AfterFunc(3*time.Second, h.link.HoldReplies(nil).Lift)
		lease := w.acquire(h, "job").succeeded(w)
		h.link.BlackHole()
		<-lease.Context().Done()
		w.wantNow(life)
		if grace := time.Until(lease.Expiry()); grace != ttl/10 {
			w.Errorf("the context ended %s before the expiry", grace)
		}
	})
}

func TestLateConfirmationDoesNotUndoALoss(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithTTL(ttl))
		lease := w.hold(h, "job")
		time.AfterFunc(life+time.Millisecond, h.link.HoldReplies(testenv.Script).Lift)
		w.pass(ttl)
		if !errors.Is(lease.Err(), holdfast.ErrLost) || time.Until(lease.Expiry()) > 0 {
			w.Errorf("got %v, with %s left", lease.Err(), time.Until(lease.Expiry()))
		}
	})
}

func TestFailedRenewalIsRetriedAndIsNoLoss(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, events := w.newObservedHost()
		lease := w.hold(h, "job")
		time.AfterFunc(5500*time.Millisecond, h.link.Reject(testenv.Script, "LOADING the dataset").Lift)
		w.pass(13 * time.Second)
		events.want(holdfast.EventRenewFailed, 4*time.Second, 5*time.Second)
		events.want(holdfast.EventRenewed, 6*time.Second, 10*time.Second)
		w.must(lease.Err())
	})
}

func TestFixedLeaseIsExtendedOnlyByRenew(t *testing.T) {
	onEachTopology(t, func(w *world) {
		lease := w.hold(w.newHost(holdfast.WithTTL(ttl)), "job", holdfast.WithAutoRenew(false))
		w.pass(9 * time.Second)
		w.must(lease.Renew(w.Context()))
		<-lease.Context().Done()
		w.wantNow(9*time.Second + life)
	})
}

// The context ends a grace before the expiry.
func TestHolderWithBlockedRenewalsHearsFirstAndLeavesNoKey(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h := w.newHost(holdfast.WithTTL(ttl))
		lease := w.hold(h, "job")
		w.must(lease.Renew(w.Context()))
		lift := h.onEveryLink(func(p *testenv.Proxy) *testenv.Rule { return p.HoldRequests(testenv.Script) })
		w.pass(life)
		w.wantError(lease.Err(), holdfast.ErrLost, "expired")
		w.must(w.acquire(w.newHost(), "job").succeeded(w).Release(w.Context()))
		lift()
		w.pass(time.Second)
		w.wantFree("job")
	})
}

func TestRenewalOutlivesOneDeadConnection(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h := w.newHost()
		// The TTL is below go-redis's read timeout, so the stuck renewal does not fail in time.
		lease := w.hold(h, "job", holdfast.WithTTL(3*time.Second))
		h.onEveryLink(func(p *testenv.Proxy) *testenv.Rule { return p.HoldRequests(testenv.First(1, testenv.Script)) })
		w.pass(time.Minute)
		w.must(lease.Err())
	})
}

func TestHolderOfADeletedKeyHearsAtItsNextRenewal(t *testing.T) {
	simulate(t, 1, func(w *world) {
		lease := w.hold(w.newHost(holdfast.WithTTL(ttl)), "job")
		w.pass(time.Second)
		w.servers[0].Del("job")
		<-lease.Context().Done()
		w.wantNow(ttl / 3)
		w.wantError(lease.Err(), holdfast.ErrLost, "was deleted")
		if w.wantFree("job"); time.Until(lease.Expiry()) > 0 {
			w.Errorf("the expiry is %s ahead", time.Until(lease.Expiry()))
		}
	})
}

func TestHungHolderLosesTheLockAtItsMaximumHold(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithTTL(ttl))
		hung := w.hold(h, "job", holdfast.WithMaxHold(time.Second))
		w.acquire(h, "job").succeeded(w)
		w.wantError(hung.Err(), holdfast.ErrLost, "maximum hold of 1s")
	})
}

func TestReleaseGivesUpAfterFiveSecondsAndMayBeTriedAgain(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h := w.newHost()
		lease := w.hold(h, "job")
		lift := h.onEveryLink((*testenv.Proxy).BlackHole)
		w.wantError(lease.Release(w.Context()), holdfast.ErrUnavailable, "cannot release")
		if w.now() > 5*time.Second || w.now() < 4*time.Second {
			w.Errorf("it took %s", w.now())
		}
		w.pass(time.Minute)
		lift()
		w.must(lease.Release(w.Context()))
	})
}

// The link carries twice what the renewals need, so it can make up for the pause unless they multiply.
func TestBacklogOfRenewalsDoesNotFeedItself(t *testing.T) {
	simulate(t, 1, func(w *world) {
		const count, shortTTL = 2000, 6 * time.Second
		h := w.newHost(holdfast.WithTTL(shortTTL))
		leases := make([]*holdfast.Lease, count)
		var wg sync.WaitGroup
		for i := range leases {
			wg.Go(func() {
				time.Sleep(time.Duration(i%20) * shortTTL / 3 / 20)
				leases[i], _ = h.Acquire(w.Context(), fmt.Sprint("job", i))
			})
		}
		wg.Wait()
		before := h.link.Carried()
		w.pass(shortTTL / 3)
		perSecond := (h.link.Carried() - before) / 2
		h.link.Throttle(2 * perSecond)

		pause := h.link.HoldRequests(nil)
		w.pass(2500 * time.Millisecond)
		pause.Lift()
		w.pass(shortTTL)
		if lost := len(slices.DeleteFunc(leases, func(l *holdfast.Lease) bool { return l.Err() == nil })); lost > 0 {
			w.Errorf("%d of %d leases were lost", lost, count)
		}
	})
}

func TestNoRenewalIsSentForALeaseThatHasEnded(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithTTL(time.Second))
		w.warmUp(h)
		for i := range 20 {
			w.hold(h, fmt.Sprint("job", i))
			w.pass(10 * time.Millisecond)
		}
		stall := h.link.HoldReplies(testenv.Script)
		w.pass(2 * time.Second)
		late := h.link.Record(func(args []string) bool { return args[0] == "evalsha" && strings.HasPrefix(args[3], "job") })
		stall.Lift()
		if w.pass(time.Second); late.Count() > 0 {
			w.Errorf("%d renewals went out after every lease had ended", late.Count())
		}
	})
}

// hiddenEnd keeps go-redis from seeing that the other end has gone, as TLS does.
type hiddenEnd struct {
	net.Conn
	dead  func() bool
	reply string // to every request once dead, or none
	owed  string
}

func (c *hiddenEnd) Write(p []byte) (int, error) {
	if c.dead() {
		c.owed = c.reply
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c *hiddenEnd) Read(p []byte) (int, error) {
	if !c.dead() {
		return c.Conn.Read(p)
	}
	n := copy(p, c.owed)
	if c.owed = c.owed[n:]; n == 0 {
		return 0, io.EOF
	}
	return n, nil
}

func TestPoolOfDeadConnectionsCostsNoTime(t *testing.T) {
	for name, reply := range map[string]string{"closed": "", "demoted": "-READONLY You can't write against a read only replica.\r\n"} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				var generation atomic.Int32
				rdb := w.newHost().clientThrough(w, func(conn net.Conn) net.Conn {
					born := generation.Load()
					return &hiddenEnd{Conn: conn, reply: reply, dead: func() bool { return generation.Load() > born }}
				})
				locks, err := holdfast.New(rdb, holdfast.WithTTL(ttl))
				w.must(err)
				defer locks.Close()
				spoilPool := func() {
					var wg sync.WaitGroup
					for range 10 {
						wg.Go(func() { rdb.BLPop(w.Context(), time.Second, "nothing") })
					}
					wg.Wait()
					generation.Add(1)
				}

				spoilPool()
				lease, err := locks.TryAcquire(w.Context(), "job")
				w.must(err)
				spoilPool()
				w.pass(2 * ttl)
				w.must(lease.Err())
				spoilPool()
				before := w.now()
				w.must(lease.Release(w.Context()))
				w.wantNow(before)
			})
		})
	}
}

func TestRenewalThatGetsNoConnectionIsReported(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, events := w.newObservedHost()
		lease := w.hold(h, "job", holdfast.WithTTL(3*time.Second))
		h.link.Refuse().MayMiss()
		w.fillPools(h.rdb, 10*time.Second)
		<-lease.Context().Done()
		w.wantError(lease.Err(), holdfast.ErrLost, "renewal failed")
		if len(events.timesOf(holdfast.EventRenewFailed)) == 0 {
			w.Error("no event told of the renewals")
		}
	})
}
