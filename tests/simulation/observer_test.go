package simulation

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// newMeddlingHost returns a host whose observer calls meddle at the first event of a kind.
func (w *world) newMeddlingHost(kind holdfast.EventKind, meddle func(*host, *holdfast.Lease)) (h *host, done chan struct{}) {
	var lease atomic.Pointer[holdfast.Lease]
	var began atomic.Bool
	done = make(chan struct{})
	h = w.newHost(holdfast.WithTTL(ttl), holdfast.WithObserver(func(event holdfast.Event) {
		if granted, ok := holdfast.FromContext(event.Context, event.Name); ok {
			lease.Store(granted)
		}
		if event.Kind == kind && began.CompareAndSwap(false, true) {
			defer close(done)
			meddle(h, lease.Load())
		}
	}))
	return h, done
}

func TestObserversMayCallAnyMethod(t *testing.T) {
	ctx := context.Background()
	methods := map[string]func(*host, *holdfast.Lease){
		"Release": func(_ *host, l *holdfast.Lease) { _ = l.Release(ctx) },
		"Renew":   func(_ *host, l *holdfast.Lease) { _ = l.Renew(ctx) },
		"Status":  func(h *host, _ *holdfast.Lease) { _, _ = h.Status(ctx, "job") },
		"Close":   func(h *host, _ *holdfast.Lease) { _ = h.Close() },
	}
	deleteKey := func(w *world, _ *host) { w.servers[0].Del("job") }
	failRenewal := func(_ *world, h *host) {
		time.AfterFunc(ttl/4, func() { h.link.Reject(testenv.First(1, testenv.Script), "BUSY now") })
	}
	for _, scene := range []struct {
		name   string
		kind   holdfast.EventKind
		before func(*world, *host)
		hold   time.Duration
	}{
		{"granted", holdfast.EventGranted, nil, 0},
		{"renewed", holdfast.EventRenewed, nil, ttl / 2},
		{"renewal failed", holdfast.EventRenewFailed, failRenewal, ttl / 2},
		{"released", holdfast.EventReleased, nil, 0},
		{"lost at a renewal", holdfast.EventLost, deleteKey, ttl / 2},
		{"lost at the release", holdfast.EventLost, deleteKey, 0},
	} {
		for name, method := range methods {
			t.Run(scene.name+"/"+name, func(t *testing.T) {
				simulate(t, 1, func(w *world) {
					h, done := w.newMeddlingHost(scene.kind, method)
					if lease, err := h.Acquire(ctx, "job"); err == nil {
						if scene.before != nil {
							scene.before(w, h)
						}
						w.pass(scene.hold)
						_ = lease.Release(ctx)
					}
					<-done
					if w.now() != scene.hold {
						w.Errorf("the observer held things up until %s", w.now())
					}
				})
			})
		}
	}
}

// pausingContext stops the goroutine that waits on it, once, as a pause of the process would.
type pausingContext struct {
	context.Context
	pause atomic.Bool
}

func (c *pausingContext) Done() <-chan struct{} {
	if c.pause.Swap(false) {
		time.Sleep(time.Minute)
	}
	return c.Context.Done()
}

func TestWaiterThatWasPausedAsksAgain(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, ctx := w.newHost(), &pausingContext{Context: w.Context()}
		outage := h.link.Refuse()
		waiter := start(w, func() (*holdfast.Lease, error) { return h.Acquire(ctx, "job") })
		ctx.pause.Store(true)
		w.pass(10 * time.Second)
		outage.Lift()
		waiter.succeeded(w)
	})
}

// No function starts on a lease that has ended.
func TestWorkDoesNotStartOnALeaseThatAnObserverHasUsedUp(t *testing.T) {
	for name, meddle := range map[string]func(*host, *holdfast.Lease){
		"slow":     func(*host, *holdfast.Lease) { time.Sleep(2 * ttl) },
		"released": func(_ *host, lease *holdfast.Lease) { _ = lease.Release(context.Background()) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				h, _ := w.newMeddlingHost(holdfast.EventGranted, meddle)
				ran, err := h.Once(w.Context(), "job", time.Hour, nothing)
				if ran || !errors.Is(err, holdfast.ErrLost) {
					w.Errorf("got %t and %v", ran, err)
				}
				w.wantFree("job")
			})
		})
	}
}

// slowOnce is an observer that takes its time over the first event of a kind.
func slowOnce(kind holdfast.EventKind, d time.Duration) holdfast.ClientOption {
	var first sync.Mutex
	return holdfast.WithObserver(func(event holdfast.Event) {
		if event.Kind == kind && first.TryLock() {
			time.Sleep(d)
		}
	})
}

func TestCloseEndsEveryLeaseBeforeItTellsAnObserver(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(slowOnce(holdfast.EventLost, time.Second))
		leases := []*holdfast.Lease{w.hold(h, "a"), w.hold(h, "b")}
		closing := start(w, func() (struct{}, error) { return struct{}{}, h.Close() })
		for _, lease := range leases {
			if lease.Context().Err() == nil {
				w.Errorf("the lease on %q goes on", lease.Name())
			}
		}
		closing.succeeded(w)
	})
}

func TestPanicOfAnObserverLeavesNoLockAndNoPlace(t *testing.T) {
	names := []string{"a", "b", "c", "d"}
	one := func(w *world, h *host) error { return errOf(h.Acquire(w.Context(), "b")) }
	all := func(w *world, h *host) error { return errOf(h.AcquireAll(w.Context(), names)) }
	oneOfTwo := func(w *world, h *host) error { return errOf(h.AcquireAny(w.Context(), []string{"b", "d"})) }
	for name, test := range map[string]struct {
		call func(*world, *host) error
		kind holdfast.EventKind
	}{
		"one lock, granted": {one, holdfast.EventGranted},
		"one lock, waiting": {one, holdfast.EventWaiting},
		"a group, granted":  {all, holdfast.EventGranted},
		"a group, waiting":  {all, holdfast.EventWaiting},
		"a pool, granted":   {oneOfTwo, holdfast.EventGranted},
		"a pool, waiting":   {oneOfTwo, holdfast.EventWaiting},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				h := w.newHost(holdfast.WithObserver(func(event holdfast.Event) {
					if event.Kind == test.kind && event.Name != "a" {
						panic("the observer")
					}
				}))
				var inTheWay []*holdfast.Lease
				if test.kind == holdfast.EventWaiting {
					other := w.newHost()
					inTheWay = append(inTheWay, w.hold(other, "b"), w.hold(other, "d"))
				}
				func() {
					defer func() { _ = recover() }()
					w.Errorf("the call returned %v", test.call(w, h))
				}()
				w.pass(time.Second)
				for _, lease := range inTheWay {
					w.must(lease.Release(w.Context()))
				}
				if left := w.taken(names); left > 0 {
					w.Errorf("%d locks are left", left)
				}
			})
		})
	}
}

func TestStoppedFollowsALossOnceTheFunctionHasReturned(t *testing.T) {
	slow := func(ctx context.Context) error {
		<-ctx.Done()
		time.Sleep(time.Minute)
		return ctx.Err()
	}
	for name, test := range map[string]struct {
		call    func(context.Context, *host) error
		stopped time.Duration
	}{
		"Acquire": {func(ctx context.Context, h *host) error { return errOf(h.Acquire(ctx, "job")) }, time.Second},
		"Do": {func(ctx context.Context, h *host) error {
			return h.Do(ctx, "job", func(ctx context.Context, _ *holdfast.Lease) error { return slow(ctx) })
		}, time.Second + time.Minute},
		"DoAll": {func(ctx context.Context, h *host) error {
			return h.DoAll(ctx, []string{"job"}, func(ctx context.Context, _ *holdfast.Group) error { return slow(ctx) })
		}, time.Second + time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				h, events := w.newObservedHost()
				w.run(func() error { return test.call(w.Context(), h) })
				w.pass(time.Second)
				w.must(h.ForceRelease(w.Context(), "job"))
				w.pass(2 * time.Minute)
				events.want(holdfast.EventLost, time.Second)
				events.want(holdfast.EventStopped, test.stopped)
				events.want(holdfast.EventReleased)
			})
		})
	}
}

func TestObserverMayReleaseAGroupWhoseLeasesRunOutTogether(t *testing.T) {
	for range 20 { // the order of their timers is chance
		simulate(t, 1, func(w *world) {
			var group atomic.Pointer[holdfast.Group]
			var returned atomic.Int32
			h := w.newHost(holdfast.WithObserver(func(event holdfast.Event) {
				if event.Kind == holdfast.EventLost {
					_ = group.Load().Release(w.Context())
					returned.Add(1)
				}
			}))
			names := numbered(5)
			g, err := h.AcquireAll(w.Context(), names, holdfast.WithMaxHold(2*time.Second))
			w.must(err)
			group.Store(g)
			if w.pass(3 * time.Second); returned.Load() == 0 || w.taken(names) > 0 {
				w.Fatalf("%d releases have returned, and %d locks are left", returned.Load(), w.taken(names))
			}
		})
	}
}
