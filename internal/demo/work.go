package demo

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
)

// hand is the inside of a worker process.
type hand struct {
	rdb     redis.UniversalClient
	locks   *holdfast.Client
	reports *json.Encoder

	lease *holdfast.Lease // from orderHold until orderWrite
	read  int             // the counter, as it was when lease was granted

	restored chan holdfast.Event
}

// Work carries out Run's orders until there are no more.
func Work(ctx context.Context, orders io.Reader, reports io.Writer, rdb redis.UniversalClient, locks *holdfast.Client) error {
	h := &hand{rdb: rdb, locks: locks, reports: json.NewEncoder(reports), restored: make(chan holdfast.Event, 1)}
	decoder := json.NewDecoder(orders)
	for outcome := (report{Kind: reportReady}); ; {
		if err := h.reports.Encode(outcome); err != nil {
			return err
		}
		var o order
		err := decoder.Decode(&o)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if outcome, err = h.carryOut(ctx, o); err != nil {
			outcome = report{Kind: reportFailed, Err: err.Error()}
		}
	}
}

func (h *hand) carryOut(ctx context.Context, o order) (report, error) {
	switch o.Do {
	case orderHold:
		return h.hold(ctx, o.stage)
	case orderAwaitRestore:
		return h.awaitRestore()
	case orderWrite:
		return h.write(ctx, o.stage)
	default:
		return h.count(ctx, o.stage, o.Do == orderCountLocked)
	}
}

func (h *hand) count(ctx context.Context, s stage, locked bool) (done report, err error) {
	for i := 0; i < rounds && err == nil; i++ {
		if !locked {
			err = h.increment(ctx, s.Counter)
			continue
		}
		t := turn{Asked: time.Now()}
		err = h.locks.Do(ctx, s.Lock, func(ctx context.Context, lease *holdfast.Lease) error {
			t.Granted, t.Fence = time.Now(), lease.Fence()
			defer func() { t.Finished = time.Now() }()
			return h.increment(ctx, s.Counter)
		})
		done.Turns = append(done.Turns, t)
	}
	done.Kind = reportDone
	return done, err
}

// increment is unfenced, so that only the lock can keep its updates.
func (h *hand) increment(ctx context.Context, key string) error {
	value, err := readCounter(ctx, h.rdb, key)
	if err != nil {
		return err
	}
	time.Sleep(updateTime)
	_, err = writeCounter(ctx, h.rdb, key, unfenced, value+1)
	return err
}

func (h *hand) hold(ctx context.Context, s stage) (_ report, err error) {
	if s.Server != "" {
		// These last as long as the worker. The default window does the same, but takes longer to watch.
		rdb := redis.NewClient(&redis.Options{Addr: s.Server})
		silent := slog.New(slog.DiscardHandler) // the demo tells of the wait itself
		h.locks, err = holdfast.New(rdb, holdfast.WithRecovery(shortTTL), holdfast.WithLogger(silent), holdfast.WithObserver(h.observe))
		if err != nil {
			return report{}, err
		}
	}
	h.lease, err = h.locks.TryAcquire(ctx, s.Lock, holdfast.WithTTL(shortTTL))
	if errors.Is(err, holdfast.ErrLocked) {
		if err := h.reports.Encode(report{Kind: reportWaiting}); err != nil {
			return report{}, err
		}
		h.lease, err = h.locks.Acquire(ctx, s.Lock, holdfast.WithTTL(shortTTL))
	}
	if err != nil {
		return report{}, err
	}
	held := report{Kind: reportHeld, At: time.Now(), Expiry: h.lease.Expiry(), Fence: h.lease.Fence()}
	h.read, err = readCounter(ctx, h.rdb, s.Counter)
	return held, err
}

// write goes ahead even on a lost lease, as a holder does that was paused just
// after it checked.
func (h *hand) write(ctx context.Context, s stage) (done report, err error) {
	done.Kind = reportDone
	if err := h.lease.Err(); err != nil {
		done.LeaseErr = err.Error()
	}
	if done.Accepted, err = writeCounter(ctx, h.rdb, s.Counter, h.lease.Fence(), h.read+1); err != nil {
		return done, err
	}
	if err := h.lease.Release(ctx); !errors.Is(err, holdfast.ErrLost) {
		return done, err
	}
	return done, nil
}

func (h *hand) observe(event holdfast.Event) {
	if event.Kind == holdfast.EventRestored {
		h.restored <- event // the server is flushed once
	}
}

func (h *hand) awaitRestore() (report, error) {
	select {
	case event := <-h.restored:
		return report{Kind: reportHeld, At: time.Now(), Fence: event.Fence}, nil
	case <-h.lease.Context().Done():
		return report{}, h.lease.Err()
	}
}
