package simulation

import (
	"context"
	"testing"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
	"github.com/holdfast-go/holdfast/shards"
)

func TestShardsRideOutAFullServerThatHasAnsweredThem(t *testing.T) {
	for name, turnAway := range map[string]func(*world) *host{
		"recovering": func(w *world) *host {
			w.wipeAll()
			return w.newHost(holdfast.WithRecovery(ttl), holdfast.WithTTL(ttl))
		},
		"the first lease ran out in an observer": func(w *world) *host {
			return w.newHost(slowOnce(holdfast.EventGranted, ttl), holdfast.WithTTL(ttl))
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				h := turnAway(w)
				worker := start(w, func() (struct{}, error) {
					return struct{}{}, shards.Run(w.Context(), h.Client, "workers", []string{"a"}, func(context.Context, *holdfast.Lease) error { return nil })
				})
				full := h.link.Reject(testenv.Script, "OOM command not allowed when used memory > 'maxmemory'.")
				w.pass(2 * ttl)
				full.Lift()
				worker.succeeded(w)
			})
		})
	}
}
