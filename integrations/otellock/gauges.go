package otellock

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// present has the waits and holds that are going on, and reports them as gauges.
type present struct {
	holders, waiters metric.Int64ObservableGauge
	oldest           metric.Float64ObservableGauge

	mu    sync.Mutex
	calls map[uint64]call // by the ID of their events
	// series are all that there have been, so that a gauge falls to zero and does not just stop.
	series map[attribute.Distinct]attribute.Set
}

type call struct {
	series  attribute.Distinct
	granted time.Time // zero while it waits
}

// A census is the gauges of one series.
type census struct {
	holders, waiters int64
	oldest           time.Duration
}

func newPresent(meter metric.Meter) (*present, error) {
	holders, holdersErr := meter.Int64ObservableGauge("holdfast.holders",
		metric.WithDescription("Holds that have yet to end."), metric.WithUnit("{lease}"))
	waiters, waitersErr := meter.Int64ObservableGauge("holdfast.waiters",
		metric.WithDescription("Calls that are waiting for a lock."), metric.WithUnit("{call}"))
	oldest, oldestErr := meter.Float64ObservableGauge("holdfast.hold.oldest",
		metric.WithDescription("Age of the oldest hold."), metric.WithUnit("s"))
	if err := errors.Join(holdersErr, waitersErr, oldestErr); err != nil {
		return nil, err
	}
	p := &present{
		holders: holders, waiters: waiters, oldest: oldest,
		calls: make(map[uint64]call), series: make(map[attribute.Distinct]attribute.Set),
	}
	_, err := meter.RegisterCallback(p.report, holders, waiters, oldest)
	return p, err
}

func (p *present) beginWait(id uint64, attrs []attribute.KeyValue) { p.put(id, attrs, time.Time{}) }

// beginHold also ends the call's wait.
func (p *present) beginHold(id uint64, attrs []attribute.KeyValue) { p.put(id, attrs, time.Now()) }

func (p *present) put(id uint64, attrs []attribute.KeyValue, granted time.Time) {
	set := attribute.NewSet(attrs...)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.series[set.Equivalent()] = set
	p.calls[id] = call{set.Equivalent(), granted}
}

func (p *present) end(id uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.calls, id)
}

func (p *present) report(_ context.Context, observer metric.Observer) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, counts := time.Now(), make(map[attribute.Distinct]census, len(p.series))
	for _, call := range p.calls {
		count := counts[call.series]
		if call.granted.IsZero() {
			count.waiters++
		} else {
			count.holders++
			count.oldest = max(count.oldest, now.Sub(call.granted))
		}
		counts[call.series] = count
	}
	for series, set := range p.series {
		count, attrs := counts[series], metric.WithAttributeSet(set)
		observer.ObserveInt64(p.holders, count.holders, attrs)
		observer.ObserveInt64(p.waiters, count.waiters, attrs)
		observer.ObserveFloat64(p.oldest, count.oldest.Seconds(), attrs)
	}
	return nil
}
