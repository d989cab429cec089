package simulation

import (
	"context"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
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
