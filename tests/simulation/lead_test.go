package simulation

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
)

func TestLeadCampaignsAgainAfterALossBeforeItsStart(t *testing.T) {
	simulate(t, 1, func(w *world) {
		var once sync.Once
		h := w.newHost(holdfast.WithTTL(ttl), holdfast.WithObserver(func(event holdfast.Event) {
			if event.Kind == holdfast.EventGranted {
				once.Do(func() { time.Sleep(2 * ttl) }) // or the process is paused here
			}
		}))
		w.must(h.Lead(w.Context(), "job", func(ctx context.Context, _ *holdfast.Lease) error { return ctx.Err() }))
	})
}

func TestFormerLeaderJoinsAFullQueue(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h, other := w.newHost(holdfast.WithMaxWaiters(1)), w.newHost()
		var terms atomic.Int64
		leader := w.run(func() error {
			return h.Lead(w.Context(), "job", func(ctx context.Context, _ *holdfast.Lease) error {
				if terms.Add(1) == 1 {
					<-ctx.Done()
				}
				return nil
			})
		})
		first, second := w.acquire(other, "job"), w.acquire(other, "job")
		w.must(other.Revoke(w.Context(), "job"))
		w.pass(2 * time.Second)
		w.must(first.succeeded(w).Release(w.Context()))
		w.must(second.succeeded(w).Release(w.Context()))
		leader.succeeded(w)
		if terms.Load() != 2 {
			w.Errorf("it led %d times", terms.Load())
		}
	})
}
