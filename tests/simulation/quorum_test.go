package simulation

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func TestABlackHoledServerSlowsNoQuorumCall(t *testing.T) {
	simulate(t, 3, func(w *world) {
		ctx, h, rival := w.Context(), w.newHost(holdfast.WithOwner("first")), w.newHost()
		h.link.BlackHole()
		rival.link.BlackHole()
		wantHeld := func(name string) {
			w.Helper()
			w.wantError(errOf(rival.TryAcquire(ctx, name)), holdfast.ErrLocked, "held by first")
		}

		lease := w.hold(h, "job")
		w.must(lease.Renew(ctx))
		wantHeld("job")
		w.must(errOf(rival.Status(ctx, "job")))
		for _, err := range rival.List(ctx, "") {
			w.must(err)
		}
		w.must(rival.Revoke(ctx, "job"))
		w.wantError(lease.Renew(ctx), holdfast.ErrRevoked, "revoked")
		w.must(rival.ForceRelease(ctx, "job"))

		lease = w.hold(h, "job")
		resumed, err := rival.Resume(ctx, "job", lease.Token())
		w.must(err)
		w.must(resumed.Release(ctx))
		w.wantError(lease.Renew(ctx), holdfast.ErrLost, "lost")

		w.must(w.hold(h, "cooling", holdfast.WithMinHold(time.Hour)).Release(ctx))
		wantHeld("cooling")
		w.must(h.DoAll(ctx, numbered(3), func(context.Context, *holdfast.Group) error { wantHeld(numbered(3)[2]); return nil }))
		w.must(h.Lead(ctx, "leader", nothing))
		w.wantNow(0)
	})
}

func (w *world) queueOnQuorum(h *host, waiters int) (calls []*call[*holdfast.Lease]) {
	for range waiters {
		calls = append(calls, w.acquire(h, "job"))
	}
	w.pass(time.Second)
	return calls
}

func TestOneOfAClientsWaitersAsksAQuorumForThemAll(t *testing.T) {
	simulate(t, 3, func(w *world) {
		lease, h := w.hold(w.newHost(), "job"), w.newHost()
		calls := w.queueOnQuorum(h, 20)
		sent := h.link.Record(testenv.Script)
		w.pass(2 * time.Second)
		if got := sent.Count(); got > 100 {
			w.Errorf("idle waiters made %d script calls in 2 s", got)
		}

		w.must(lease.Release(w.Context()))
		released := w.now()
		for _, waiter := range calls {
			w.must(waiter.succeeded(w).Release(w.Context()))
		}
		if took := w.now() - released; took > 100*time.Millisecond {
			w.Errorf("they took %s to have it in turn", took)
		}
	})
}

func TestAQuorumsWaitersGoOnWithoutTheOneThatAsked(t *testing.T) {
	for name, limit := range map[string]time.Duration{"it leaves": 100 * time.Millisecond, "its observer blocks": 2 * time.Second} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, func(w *world) {
				ctx, leave := context.WithCancel(w.Context())
				defer leave()
				blocks := name == "its observer blocks"
				var events atomic.Int32
				lease := w.hold(w.newHost(), "job")
				h := w.newHost(holdfast.WithObserver(func(holdfast.Event) {
					if blocks && events.Add(1) == 1 {
						<-ctx.Done()
					}
				}))
				start(w, func() (*holdfast.Lease, error) { return h.Acquire(ctx, "job") })
				next := w.queueOnQuorum(h, 1)[0]
				if !blocks {
					leave()
				}
				w.must(lease.Release(w.Context()))
				w.pass(limit)
				if !next.returned() || next.err != nil {
					w.Errorf("the next waiter has no grant: %v", next.err)
				}
			})
		})
	}
}

func TestAllOfAQuorumsWaitersHearOfAnOutage(t *testing.T) {
	simulate(t, 3, func(w *world) {
		w.hold(w.newHost(), "job")
		h := w.newHost()
		calls := w.queueOnQuorum(h, 3)
		h.onEveryLink((*testenv.Proxy).BlackHole)
		for _, waiter := range calls {
			if _, err := waiter.result(w); !errors.Is(err, holdfast.ErrUnavailable) || waiter.at > 25*time.Second {
				w.Errorf("got %v at %s", err, waiter.at)
			}
		}
	})
}

// warmUpMerging puts the servers at a distance, at which requests pile up, and has the client find out that it may merge.
func (w *world) warmUpMerging(h *host) {
	h.onEveryLink(func(p *testenv.Proxy) *testenv.Rule { return p.Distance(2 * time.Millisecond) })
	for range 2 {
		w.must(h.DoAll(w.Context(), numbered(30), func(context.Context, *holdfast.Group) error { return nil }))
		w.pass(time.Second)
	}
}

// The first server's fences are far ahead.
func TestMergedAdoptionsStoreTheAgreedFenceAndToken(t *testing.T) {
	const names, ahead = 40, 4_000_000_000_000_000
	simulate(t, 3, func(w *world) {
		h := w.newHost()
		w.warmUpMerging(h)
		w.must(w.servers[0].Set(":~hf:fence", strconv.Itoa(ahead)))
		h.links[2].BlackHole()
		sent := h.links[1].Record(isAdoption)
		group, err := h.AcquireAll(w.Context(), numbered(names))
		w.must(err)
		if got := sent.Count(); got > names/2 {
			w.Errorf("%d grants took %d adoptions of their own", names, got)
		}
		stored, _ := w.servers[1].Get(":~hf:fence")
		greatest, _ := strconv.ParseInt(stored, 10, 64)
		for _, lease := range group.Leases() {
			if value, _ := w.servers[1].Get(lease.Key()); value != lease.Token() || lease.Fence() <= ahead || lease.Fence() > greatest {
				w.Errorf("the server has %q and the fence %d for %q", value, greatest, lease.Token())
			}
		}
	})
}

// The grants on two servers are replaced or ended before the fence can be stored.
func TestMergedAdoptionsLeaveAloneWhatIsNoLongerTheirs(t *testing.T) {
	simulate(t, 3, func(w *world) {
		h := w.newHost()
		w.warmUpMerging(h)
		var calls []*call[*holdfast.Lease]
		for _, name := range numbered(30) {
			calls = append(calls, start(w, func() (*holdfast.Lease, error) { return h.TryAcquire(w.Context(), name) }))
		}
		spoiled := map[string]bool{}
		for range 100 {
			w.pass(time.Millisecond)
			for i, name := range numbered(30) {
				value, err := w.servers[0].Get(name)
				if err != nil || spoiled[name] {
					continue
				}
				spoiled[name] = true
				for _, server := range w.servers {
					if i%2 == 0 {
						w.must(server.Set(name, "foreign"))
					} else {
						w.must(errOf(server.ZAdd(protocol.SideKey(name, "ended"), 1e15, strings.Split(value, ":")[2])))
					}
				}
			}
		}
		for i, name := range numbered(30) {
			lease, err := calls[i].result(w)
			if i%2 == 0 {
				w.wantError(err, holdfast.ErrLocked, name)
			} else if ended, _ := w.servers[0].ZMembers(protocol.SideKey(name, "ended")); err == nil && strings.Contains(lease.Token(), ended[0]) {
				w.Errorf("%s was granted under an id that has ended", name)
			}
		}
	})
}
