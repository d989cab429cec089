package simulation

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
)

// A run that was told to stop is no success.
func TestOnceThatWasToldToStopIsNoSuccess(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		terminated := errors.New("terminated")
		ctx, cancel := context.WithCancelCause(w.Context())
		ran, err := h.Once(ctx, "job", time.Hour, func(context.Context, *holdfast.Lease) error {
			cancel(terminated)
			return nil
		})
		if !ran || !errors.Is(err, terminated) {
			w.Errorf("got %t and %v", ran, err)
		}
		if ran, err = h.Once(w.Context(), "job", time.Hour, nothing); !ran || err != nil {
			w.Errorf("the next caller got %t and %v", ran, err)
		}
	})
}

// A waiter counts only a run that it has waited for.
func TestOlderRecordFromASnapshotIsNoNewSuccess(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		w.must(errOf(h.Once(w.Context(), "job", time.Hour, nothing)))
		w.pass(time.Minute)
		w.takeSnapshot(0)
		w.must(h.Forget(w.Context(), "job"))
		w.hold(h, "job").Detach() // so that nobody restores it
		waiter := start(w, func() (bool, error) { return h.Once(w.Context(), "job", time.Second, nothing) })
		w.restartFromSnapshot(0)
		if !waiter.succeeded(w) {
			w.Error("the waiter took a run of a minute ago for one that it had waited for")
		}
	})
}

func TestOnceKeepsToAWindowThatIsShorterThanThatOfTheLastRun(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		w.must(errOf(h.Once(w.Context(), "job", 6*time.Second, nothing)))
		for _, due := range []bool{false, true} {
			w.pass(600 * time.Millisecond)
			if ran, err := h.Once(w.Context(), "job", time.Second, nothing); ran != due || err != nil {
				w.Errorf("at %s it gave %t and %v", w.now(), ran, err)
			}
		}
	})
}

func TestASuccessReachesAllWaitersAtOnce(t *testing.T) {
	const roundTrip = 20 * time.Millisecond
	for _, waiters := range []int{20, 100, 110} { // the last are told by a message to all
		simulate(t, 1, func(w *world) {
			w.fillsPools.Store(true)
			runner, others := w.newHost(), w.newHost()
			finish := make(chan struct{})
			run := start(w, func() (bool, error) {
				return runner.Once(w.Context(), "job", 0, func(context.Context, *holdfast.Lease) error {
					<-finish
					return nil
				})
			})
			others.link.Distance(roundTrip / 2)
			var calls []*call[bool]
			for range waiters {
				calls = append(calls, start(w, func() (bool, error) { return others.Once(w.Context(), "job", 0, nothing) }))
			}
			w.pass(time.Second)
			close(finish)
			run.succeeded(w)
			for i, waiter := range calls {
				if ran := waiter.succeeded(w); ran || waiter.at-run.at > 4*roundTrip {
					w.Fatalf("waiter %d of %d returned %t after %s", i, waiters, ran, waiter.at-run.at)
				}
			}
			w.pass(time.Second)
			w.wantFree("job")
		})
	}
}
