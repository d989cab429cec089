package simulation

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
)

func (w *world) wantWanted(want bool, leases ...*holdfast.Lease) {
	w.Helper()
	for _, lease := range leases {
		lease.Wanted()
	}
	w.pass(0)
	for _, lease := range leases {
		got := false
		select {
		case <-lease.Wanted():
			got = true
		default:
		}
		if got != want {
			w.Fatalf("at %s, whether the lease is wanted is %t", w.now(), got)
		}
	}
}

func TestHolderOfEveryModeIsWantedAtOnceAndGoesOn(t *testing.T) {
	for _, opts := range modes {
		for _, waiterIsFirst := range []bool{false, true} {
			simulate(t, 1, func(w *world) {
				lease, rival := w.hold(w.newRecoveringHost(), "job", opts...), w.newRecoveringHost()
				if !waiterIsFirst {
					w.wantWanted(false, lease)
					w.pass(2*ttl + time.Second)
					w.wantError(errOf(rival.TryAcquire(w.Context(), "job")), holdfast.ErrLocked, "")
					w.wantWanted(false, lease)
				}
				waiter := w.acquire(rival, "job")
				w.wantWanted(true, lease)
				w.pass(2 * ttl)
				w.must(lease.Release(w.Context()))
				w.wantWanted(false, waiter.succeeded(w))
			})
		}
	}
}

func TestShareIsWantedOnlyByAWaiterThatItKeepsOut(t *testing.T) {
	for _, test := range []struct{ held, fits, keptOut []holdfast.Option }{
		{modes[holdfast.ModeShared], modes[holdfast.ModeShared], nil},
		{[]holdfast.Option{holdfast.Semaphore(2)}, []holdfast.Option{holdfast.Semaphore(2)}, modes[holdfast.ModeSemaphore]},
	} {
		simulate(t, 1, func(w *world) {
			lease, rival := w.hold(w.newRecoveringHost(), "job", test.held...), w.newRecoveringHost()
			w.wantWanted(false, lease)
			w.wipe(0) // in the window even those wait for whom there is room
			w.pass(2 * time.Second)
			if w.acquire(rival, "job", test.fits...).returned() {
				w.Fatal("the caller did not wait")
			}
			w.pass(ttl / 2)
			w.wantWanted(false, lease)
			w.acquire(rival, "job", test.keptOut...)
			w.wantWanted(true, lease)
		})
	}
}

func TestWaiterThatHasLeftOrDiedDoesNotMakeALeaseWanted(t *testing.T) {
	simulate(t, 1, func(w *world) {
		lease, doomed := w.hold(w.newHost(), "job"), w.newHost()
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		w.wantError(errOf(w.newHost().Acquire(ctx, "job")), context.DeadlineExceeded, "")
		w.acquire(doomed, "job")
		doomed.link.Refuse()
		doomed.link.Cut()
		w.pass(time.Second)
		w.wantWanted(false, lease)
		w.acquire(w.newHost(), "job")
		w.wantWanted(true, lease)
	})
}

func TestWithoutMessagesWantedComesWithARenewal(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newRecoveringHost()
		h.link.HoldSubscribers()
		lease := w.hold(h, "job")
		w.wantWanted(false, lease)
		w.acquire(w.newRecoveringHost(), "job")
		<-lease.Wanted()
		w.wantNow(ttl / 3)
	})
}

func TestWaiterThatCameInAnOutageIsHeardOfSoonAfterIt(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithTTL(time.Hour))
		lease := w.hold(h, "job")
		w.wantWanted(false, lease)
		outage := h.link.Refuse()
		h.link.Cut()
		w.acquire(w.newHost(), "job")
		w.pass(time.Minute)
		outage.Lift()
		<-lease.Wanted()
		w.wantWithin("wanted", w.now(), time.Minute, time.Minute+2*time.Second)
	})
}

func TestLeaseIsWantedWhileItsClientShutsDown(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		lease := w.hold(h, "job")
		shutdown := w.run(func() error { return h.Shutdown(w.Context()) })
		w.wantWanted(false, lease)
		w.acquire(w.newHost(), "job")
		w.wantWanted(true, lease)
		w.must(lease.Release(w.Context()))
		shutdown.succeeded(w)
	})
}

func TestLeaseOfAQuorumIsNeverWanted(t *testing.T) {
	simulate(t, 3, func(w *world) {
		lease := w.hold(w.newHost(), "job")
		w.wantWanted(false, lease)
		w.acquire(w.newHost(), "job", holdfast.WithWait(time.Second))
		w.pass(time.Second / 2)
		w.wantWanted(false, lease)
	})
}

func TestReleaseOfWatchingLeasesLeavesNoKey(t *testing.T) {
	for _, opts := range [][][]holdfast.Option{{nil}, {{holdfast.Shared()}, {holdfast.Shared()}}} {
		simulate(t, 1, func(w *world) {
			var leases []*holdfast.Lease
			for _, own := range opts {
				leases = append(leases, w.hold(w.newHost(), "job", own...))
			}
			w.wantWanted(false, leases...)
			for _, lease := range leases {
				w.must(lease.Release(w.Context()))
			}
			if keys := w.servers[0].Keys(); slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(key, "job") }) {
				w.Errorf("the keys are %q", keys)
			}
		})
	}
}

func TestThousandReadersAreWantedByOneMessage(t *testing.T) {
	simulate(t, 1, func(w *world) {
		hosts, rival := []*host{w.newHost(), w.newHost()}, w.newHost()
		var readers []*holdfast.Lease
		for i := range 1000 {
			readers = append(readers, w.hold(hosts[i%2], "job", holdfast.Shared()))
		}
		w.wantWanted(false, readers...)
		w.pass(100 * time.Millisecond)
		spy := w.newHost().rdb.Subscribe(w.Context(), ":~hf:inbox:all")
		defer spy.Close()
		w.must(errOf(spy.Receive(w.Context())))
		messages := spy.Channel()
		for range 3 {
			w.acquire(rival, "job")
		}
		w.pass(100 * time.Millisecond)
		w.wantWanted(true, readers...)
		if len(messages) != 1 {
			w.Errorf("there were %d messages", len(messages))
		}
	})
}
