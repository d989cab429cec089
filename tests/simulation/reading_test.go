package simulation

import (
	"reflect"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func TestResumeReadsOnlyItsOwnShare(t *testing.T) {
	const holders = 260 // more than a page
	simulate(t, 1, func(w *world) {
		h, other := w.newHost(), w.newHost()
		var last *holdfast.Lease
		for range holders {
			last = w.hold(h, "slots", holdfast.Semaphore(1000), holdfast.WithPermits(2))
		}
		w.must(errOf(other.Resume(w.Context(), "slots", last.Token()))) // loads the scripts

		before := w.servers[0].CommandCount()
		resumed, err := other.Resume(w.Context(), "slots", last.Token())
		w.must(err)
		if commands := w.servers[0].CommandCount() - before; commands > 60 || resumed.Mode() != holdfast.ModeSemaphore {
			w.Errorf("it took %d commands, and has the mode %s", commands, resumed.Mode())
		}
		w.must(last.Release(w.Context()))
		w.wantError(errOf(w.newHost().Resume(w.Context(), "slots", last.Token())), holdfast.ErrLost, "does not hold")
	})
}

func (w *world) wantListLikeStatus(h *host, locks int) {
	w.Helper()
	listed := 0
	for got, err := range h.List(w.Context(), "") {
		w.must(err)
		listed++
		if want, err := h.Status(w.Context(), got.Name); err != nil || !reflect.DeepEqual(got, want) {
			w.Errorf("List gave %+v, and Status %+v and %v", got, want, err)
		}
	}
	if listed != locks {
		w.Errorf("got %d locks, want %d", listed, locks)
	}
}

func TestListNeedsNoScriptForEachPlainLock(t *testing.T) {
	const locks = 50
	simulate(t, 1, func(w *world) {
		h, reader := w.newHost(holdfast.WithOwner("a b:c")), w.newHost()
		for _, name := range numbered(locks) {
			w.hold(h, name)
		}
		w.pass(time.Second)
		w.wantListLikeStatus(reader, locks)

		sent := reader.link.Record(testenv.Script)
		for _, err := range reader.List(w.Context(), "") {
			w.must(err)
		}
		if got := sent.Count(); got > 1 {
			w.Errorf("it took %d script calls", got)
		}
	})
}

func TestListShowsAllThatStatusDoes(t *testing.T) {
	for name, arrange := range map[string]func(*world, *host){
		"a waiter": func(w *world, h *host) {
			w.hold(h, "odd")
			w.acquire(h, "odd")
		},
		"a record": func(w *world, h *host) {
			w.must(errOf(h.Once(w.Context(), "odd", time.Hour, nothing)))
			w.hold(h, "odd")
		},
		"readers": func(w *world, h *host) { w.hold(h, "odd", holdfast.Shared()) },
		"cooling": func(w *world, h *host) {
			w.must(w.hold(h, "odd", holdfast.WithMinHold(time.Hour)).Release(w.Context()))
		},
		"a recovery window": func(w *world, h *host) {
			w.hold(h, "odd")
			w.takeSnapshot(0)
			w.restartFromSnapshot(0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				h := w.newHost()
				w.hold(h, "plain")
				arrange(w, h)
				w.pass(time.Second)
				w.wantListLikeStatus(w.newHost(), 2)
			})
		})
	}
}
