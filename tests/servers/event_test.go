package servers

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func TestObserverAndLoggerFollowEachLease(t *testing.T) {
	t.Parallel()
	rdb := testenv.NewServer(t).Client()
	var mu sync.Mutex
	var kinds []holdfast.EventKind
	var warnings bytes.Buffer
	untilWaiting, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	locks := newLocks(t, rdb, holdfast.WithTTL(longTTL),
		holdfast.WithLogger(slog.New(slog.NewTextHandler(&warnings, nil))),
		holdfast.WithObserver(func(event holdfast.Event) {
			mu.Lock()
			defer mu.Unlock()
			kinds = append(kinds, event.Kind)
			if event.Kind == holdfast.EventWaiting {
				defer giveUp()
			}
			ended := event.Context.Err() != nil && event.Kind != holdfast.EventGaveUp
			if event.Name != "job" || event.Mode != holdfast.ModeExclusive || ended {
				t.Errorf("got %+v", event)
			}
		}))

	lease := hold(t, locks, "job")
	_, err := locks.Acquire(untilWaiting, "job")
	wantError(t, err, holdfast.ErrLocked)
	must(t, lease.Renew(t.Context()))
	must(t, lease.Release(t.Context()))
	must(t, lease.Release(t.Context()))
	lease = startAcquire(t, locks, "job").granted()
	must(t, rdb.Del(t.Context(), "job").Err())
	wantError(t, lease.Renew(t.Context()), holdfast.ErrLost)
	wantError(t, lease.Release(t.Context()), holdfast.ErrLost)

	testenv.Eventually(t, "the loss to be reported", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return slices.Contains(kinds, holdfast.EventStopped)
	})
	want := []holdfast.EventKind{holdfast.EventGranted, holdfast.EventWaiting, holdfast.EventGaveUp, holdfast.EventRenewed,
		holdfast.EventReleased, holdfast.EventGranted, holdfast.EventLost, holdfast.EventStopped}
	if !slices.Equal(kinds, want) {
		t.Errorf("got %q, want %q", kinds, want)
	}
	if log := warnings.String(); strings.Count(log, "\n") != 1 || !strings.Contains(log, `level=WARN msg="holdfast: lost" lock=job`) {
		t.Errorf("logged %q", log)
	}
}
