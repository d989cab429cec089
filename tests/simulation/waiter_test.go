package simulation

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// scriptTimes records when the host sends a script call from now on.
func (w *world) scriptTimes(h *host) func() []time.Duration {
	var mu sync.Mutex
	var times []time.Duration
	h.link.Record(func(args []string) bool {
		mu.Lock()
		defer mu.Unlock()
		if testenv.Command("evalsha")(args) {
			times = append(times, w.now())
		}
		return false
	})
	return func() []time.Duration {
		w.pass(0)
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(times)
	}
}

func (w *world) wantTimes(got []time.Duration, want ...time.Duration) {
	w.Helper()
	if !slices.Equal(got, want) {
		w.Errorf("requests at %v, want %v", got, want)
	}
}

func TestWaiterAsksEachHeartbeatAndWhenTheHolderRunsOut(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.hold(w.newHost(), "job", holdfast.WithTTL(9*time.Second)).Detach()
		h := w.newHost(holdfast.WithTTL(ttl))
		waiter := w.acquire(h, "job")
		times := w.scriptTimes(h)
		waiter.succeeded(w)
		w.wantTimes(times(), 4*time.Second, 8*time.Second, 9001*time.Millisecond)
	})
}

func TestUnansweredRequestIsReplacedBeforeThePlaceLapses(t *testing.T) {
	simulate(t, 1, func(w *world) {
		lease := w.hold(w.newHost(), "job", holdfast.WithTTL(time.Hour))
		h := w.newHost(holdfast.WithTTL(3 * time.Second))
		first := w.acquire(h, "job")
		w.acquire(w.newHost(), "job")
		h.link.HoldRequests(testenv.First(1, testenv.Script))
		w.pass(10 * time.Second)
		w.must(lease.Release(w.Context()))
		first.succeeded(w)
	})
}

func TestAcquireGivesUpAfterTwentySecondsWithoutAnAnswer(t *testing.T) {
	for name, fault := range map[string]func(*testenv.Proxy){
		"down":   func(p *testenv.Proxy) { p.Refuse(); p.Cut() },
		"silent": func(p *testenv.Proxy) { p.HoldRequests(testenv.Script) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				w.hold(w.newHost(), "job", holdfast.WithTTL(time.Hour))
				h := w.newHost(holdfast.WithTTL(ttl))
				waiter := w.acquire(h, "job")
				w.pass(time.Minute + 3999*time.Millisecond)
				fault(h.link)
				_, err := waiter.result(w)
				if !errors.Is(err, holdfast.ErrUnavailable) || errors.Is(err, holdfast.ErrLocked) || waiter.at.Round(time.Second) != 84*time.Second {
					w.Errorf("got %v after %s", err, waiter.at)
				}
			})
		})
	}
}

func TestShortWaitStillGetsAnAnswerAndAResend(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		w.warmUp(h)
		h.link.Delay(150 * time.Millisecond)
		h.link.Reject(testenv.First(1, testenv.Script), "LOADING the dataset")
		w.acquire(h, "job", holdfast.WithWait(time.Millisecond)).succeeded(w)
	})
}

func TestHeadPollsAForeignHolderEvery40msAtLeast(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.must(w.servers[0].Set("job", "foreign"))
		h := w.newHost()
		w.acquire(h, "job")
		w.pass(time.Second)
		polls := w.scriptTimes(h)
		w.pass(2 * time.Second)
		times := polls()
		for i := 1; i < len(times); i++ {
			if gap := times[i] - times[i-1]; gap < 20*time.Millisecond || gap > 40*time.Millisecond {
				w.Fatalf("it polled after %s", gap)
			}
		}
		if len(times) < 50 {
			w.Errorf("it polled %d times", len(times))
		}
	})
}

// A hand-off counts from when its request was sent.
func TestHandOffCountsFromTheRequestThatItNames(t *testing.T) {
	simulate(t, 1, func(w *world) {
		first := w.hold(w.newHost(), "job", holdfast.WithTTL(time.Hour))
		h := w.newHost(holdfast.WithTTL(ttl))
		waiter := w.acquire(h, "job")
		w.pass(7 * time.Second) // its latest request was at 4 s
		times := w.scriptTimes(h)
		w.must(first.Release(w.Context()))
		lease := waiter.succeeded(w)
		w.wantTimes(times())
		h.link.BlackHole()
		<-lease.Context().Done()
		w.wantNow(4*time.Second + life)
	})
}

// A message does not grant a fixed lease. A message does not grant a lease of over 20 s.
func TestHandOffOfAFixedOrLongLeaseIsConfirmed(t *testing.T) {
	for _, option := range []holdfast.Option{holdfast.WithAutoRenew(false), holdfast.WithTTL(time.Minute)} {
		simulate(t, 1, func(w *world) {
			first := w.hold(w.newHost(), "job", holdfast.WithTTL(time.Hour))
			h := w.newHost(holdfast.WithTTL(ttl))
			waiter := w.acquire(h, "job", option)
			w.pass(3 * time.Second)
			times := w.scriptTimes(h)
			w.must(first.Release(w.Context()))
			waiter.succeeded(w)
			w.wantTimes(times(), 3*time.Second)
		})
	}
}

func TestHandOffThatWasLongOnItsWayIsNotTaken(t *testing.T) {
	simulate(t, 1, func(w *world) {
		first := w.hold(w.newHost(), "job", holdfast.WithTTL(time.Hour))
		h := w.newHost(holdfast.WithTTL(time.Second))
		waiter := w.acquire(h, "job")
		stall := h.link.HoldReplies(nil)
		w.pass(400 * time.Millisecond) // a heartbeat has gone out, and will be its latest request for a second
		w.must(first.Release(w.Context()))
		w.pass(900 * time.Millisecond)
		confirmation := h.link.HoldRequests(testenv.Script)
		stall.Lift()
		if waiter.returned() {
			w.Errorf("Acquire returned %v with a grant that is about to expire", waiter.err)
		}
		confirmation.Wait()
	})
}
