package simulation

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func TestHolderHearsOfItsEvictionWithinARoundTrip(t *testing.T) {
	for _, force := range []bool{false, true} {
		for mode, opts := range modes {
			onEachTopology(t, func(w *world) {
				if w.isQuorum() && mode != holdfast.ModeExclusive {
					return
				}
				h := w.newHost(holdfast.WithTTL(time.Hour), holdfast.WithAutoRenew(!force))
				const oneWay = 10 * time.Millisecond
				h.onEveryLink(func(p *testenv.Proxy) *testenv.Rule { return p.Distance(oneWay) })
				lease := w.hold(h, "job", opts...)
				w.pass(time.Second)
				began := w.now()
				w.must(errOf(w.newHost().RevokeHolders(w.Context(), "job", holdfast.Revocation{Force: force})))
				<-lease.Context().Done()
				w.wantNow(began + oneWay)
				if err := lease.Err(); !errors.Is(err, holdfast.ErrLost) || errors.Is(err, holdfast.ErrRevoked) == force || force == time.Now().Before(lease.Expiry()) {
					w.Errorf("the lease has %v, and %s left", err, time.Until(lease.Expiry()))
				}
			})
		}
	}
}

func TestShortHoldsDoNotSubscribeAndRenewalIsTheFallback(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithTTL(ttl))
		for range 10 {
			w.under(h, func(context.Context, *holdfast.Lease) { time.Sleep(500 * time.Millisecond) })
		}
		if h.link.Subscribers() > 0 {
			w.Error("the client has subscribed")
		}
		began, lease := w.now(), w.hold(h, "job")
		h.link.BlackHoleSubscribers()
		w.pass(time.Second)
		w.must(w.newHost().Revoke(w.Context(), "job"))
		<-lease.Context().Done()
		w.wantNow(began + ttl/3)
	})
}

func TestRevocationActsOnlyOnTheHoldersThatMatch(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		var leases []*holdfast.Lease
		for _, owner := range []string{"a", "b", "b", "c"} {
			leases = append(leases, w.hold(h, "job", holdfast.Shared(), holdfast.WithOwner(owner)))
		}
		w.pass(2 * time.Second)
		for _, step := range []struct {
			revocation holdfast.Revocation
			matched    int
			lost       string
		}{
			{holdfast.Revocation{Owner: "nobody"}, 0, ""},
			{holdfast.Revocation{Owner: "a", Fence: leases[3].Fence()}, 0, ""},
			{holdfast.Revocation{Owner: "b"}, 2, "12"},
			{holdfast.Revocation{Fence: leases[3].Fence(), Force: true}, 1, "123"},
		} {
			holders, err := h.RevokeHolders(w.Context(), "job", step.revocation)
			w.must(err)
			w.pass(0)
			var lost string
			for i, lease := range leases {
				if lease.Err() != nil {
					lost += strconv.Itoa(i)
				}
			}
			if len(holders) != step.matched || lost != step.lost || len(holders) > 0 && holders[0].Held.Round(time.Millisecond) != 2*time.Second {
				w.Errorf("%+v matched %+v, and the lost leases are %q", step.revocation, holders, lost)
			}
		}
	})
}

func TestExtendSetsTheTTLOfLaterRenewals(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h, events := w.newObservedHost()
		lease := w.hold(h, "job")
		w.wantError(lease.Extend(w.Context(), time.Millisecond), holdfast.ErrInvalid, "TTL is 1ms")
		w.must(lease.Extend(w.Context(), time.Minute))
		w.pass(41 * time.Second)
		events.want(holdfast.EventRenewed, 0, 20*time.Second, 40*time.Second)
		h.onEveryLink((*testenv.Proxy).BlackHole)
		<-lease.Context().Done()
		w.wantNow(40*time.Second + time.Minute*89/100)
	})
}

func TestExtendNeverShortensALock(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h := w.newHost(holdfast.WithRecovery(time.Minute))
		lease := w.hold(h, "job", holdfast.WithTTL(time.Minute))
		expiry := lease.Expiry()
		w.must(lease.Extend(w.Context(), 3*time.Second))
		w.wantError(lease.Extend(w.Context(), time.Hour), holdfast.ErrInvalid, "recovery window")
		w.wipeAll()
		if w.pass(2 * time.Second); !lease.Expiry().Equal(expiry) || w.servers[0].TTL("job") < time.Until(expiry) {
			w.Errorf("the lease has %s left, and its key %s", time.Until(lease.Expiry()), w.servers[0].TTL("job"))
		}
		if w.pass(2 * time.Minute); lease.Err() != nil || w.servers[0].TTL("job") > 3*time.Second {
			w.Errorf("the lease has %v, and its key %s", lease.Err(), w.servers[0].TTL("job"))
		}
	})
}

// A message does not grant a run-once lease.
func TestZeroWindowSharesARunOnlyAmongThoseWhoWait(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		var runs atomic.Int32
		refill := func() (bool, error) {
			return h.Once(w.Context(), "cache", 0, func(context.Context, *holdfast.Lease) error {
				runs.Add(1)
				time.Sleep(time.Second)
				return nil
			})
		}
		for _, c := range []*call[bool]{start(w, refill), start(w, refill), start(w, refill)} {
			c.succeeded(w)
		}
		if ran := start(w, refill).succeeded(w); !ran || runs.Load() != 2 {
			w.Errorf("the later caller ran: %t, and there were %d runs", ran, runs.Load())
		}
	})
}

func TestLastSuccessIsShownUntilItIsForgotten(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h := w.newHost()
		if w.isQuorum() {
			w.wantError(h.Forget(w.Context(), "job"), errors.ErrUnsupported, "quorum")
			return
		}
		w.must(errOf(h.Once(w.Context(), "job", time.Hour, nothing)))
		w.pass(time.Minute)
		if status, _ := h.Status(w.Context(), "job"); !status.LastSuccess.Equal(w.began) {
			w.Errorf("the last success was at %s", status.LastSuccess)
		}
		w.must(h.Forget(w.Context(), "job"))
		status, _ := h.Status(w.Context(), "job")
		if ran, err := h.Once(w.Context(), "job", time.Hour, nothing); !ran || err != nil || !status.LastSuccess.IsZero() {
			w.Errorf("got %t and %v, after a success at %s", ran, err, status.LastSuccess)
		}
	})
}

func TestWindowOpensOnTimeAfterTheClockHasSteppedBack(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		w.must(w.servers[0].Set(":~hf:fence", strconv.FormatInt(time.Now().Add(time.Hour).UnixMicro(), 10)))
		once := func() (bool, error) {
			return h.Once(w.Context(), "job", time.Second, func(context.Context, *holdfast.Lease) error { time.Sleep(time.Millisecond); return nil })
		}
		if first, waiter := start(w, once), start(w, once); !first.succeeded(w) || waiter.succeeded(w) || start(w, once).succeeded(w) {
			w.Error("the job did not run just once")
		}
		if w.pass(time.Second); !start(w, once).succeeded(w) {
			w.Error("the window is still shut")
		}
	})
}

func TestTokenOfAShareResumesAndReleases(t *testing.T) {
	for _, mode := range []holdfast.Mode{holdfast.ModeShared, holdfast.ModeSemaphore} {
		simulate(t, 1, func(w *world) {
			first, other := w.newRecoveringHost(), w.newRecoveringHost()
			token := w.hold(first, "job", modes[mode]...).Token()
			w.must(first.Close())
			lease, err := other.Resume(w.Context(), "job", token+"\n")
			if w.must(err); lease.Mode() != mode || lease.Token() != token {
				w.Errorf("it resumed as %s with %s", lease.Mode(), lease.Token())
			}
			w.wipe(0)
			w.pass(2 * ttl)
			if holders := w.holders(other, "job"); len(holders) != 1 || holders[0].Mode != mode || mode == holdfast.ModeSemaphore && holders[0].Permits != 2 {
				w.Errorf("the holders are %+v", holders)
			}
			w.must(w.newRecoveringHost().Release(w.Context(), "job", token))
			w.wantFree("job")
			w.wantError(errOf(other.Resume(w.Context(), "job", token)), holdfast.ErrLost, "does not hold")
		})
	}
}

func TestEvictionIsPushedAfterTheSubscriptionHasFailed(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithTTL(time.Hour), holdfast.WithAutoRenew(false))
		lease := w.hold(h, "job")
		w.pass(5 * time.Second)
		h.link.CutSubscribers()
		w.pass(time.Minute)
		w.must(w.newHost().ForceRelease(w.Context(), "job"))
		began := w.now()
		if <-lease.Context().Done(); w.now()-began > time.Second {
			w.Errorf("it learned after %s: %v", w.now()-began, lease.Err())
		}
	})
}

func TestEvictionIsPushedAfterASecondHandleHasEnded(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithTTL(time.Hour))
		lease := w.hold(h, "job")
		_, err := h.Resume(w.Context(), "job", lease.Token(), holdfast.WithMaxHold(2*time.Second))
		w.must(err)
		w.pass(30 * time.Minute)
		w.must(w.newHost().Revoke(w.Context(), "job"))
		began := w.now()
		if <-lease.Context().Done(); w.now()-began > time.Second {
			w.Errorf("it learned after %s", w.now()-began)
		}
	})
}
