package simulation

import (
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// The tries of one call share one allowance.
func TestManyTriesShareOneAllowance(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		w.warmUp(h)
		h.link.Distance(time.Second) // so the first name takes two
		h.link.HoldRequests(mentions("second"))
		w.wantError(errOf(h.AcquireAll(w.Context(), []string{"first", "second"}, holdfast.WithWait(0))), holdfast.ErrUnavailable, "no answer")
		w.wantWithin("the return", w.now(), 4*time.Second, 5*time.Second)
	})
}

// A slot that migrates does not prolong a try.
func TestTryKeepsToItsLimitWhileASlotMigrates(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		h.link.Reject(testenv.Script, "TRYAGAIN Multiple keys request during rehashing of slot")
		w.wantError(errOf(h.TryAcquire(w.Context(), "job")), holdfast.ErrUnavailable, "TRYAGAIN")
		w.wantWithin("the return", w.now(), 4*time.Second, 5*time.Second)
	})
}
