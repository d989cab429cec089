// Package otellock reports a holdfast client's locks to OpenTelemetry.
//
//	holdfast.wait.duration     histogram, s  time spent acquiring, by outcome
//	holdfast.hold.duration     histogram, s  time held, by outcome
//	holdfast.holders           gauge         holds that have yet to end
//	holdfast.waiters           gauge         calls that are waiting
//	holdfast.hold.oldest       gauge, s      age of the oldest hold, or zero
//	holdfast.contentions       counter       acquiring calls that found the lock held
//	holdfast.losses            counter       leases that were lost or revoked
//	holdfast.renewal.failures  counter       renewals that got no usable answer
//	holdfast.restorations      counter       leases that were put back on a recovering server
//
// A hold lasts until its release. After a loss it lasts until the function that ran under the lock has returned, so
// a hung holder shows in the gauges.
//
// All have the attribute holdfast.mode. The attribute holdfast.outcome of a wait is granted, locked, skipped
// (Once had nothing to do), unavailable, canceled, closed, or for Resume lost or revoked. That of a hold is
// released, lost, revoked or closed. A wait or a hold that failed also has error.type: unavailable, rejected,
// recovering, lost or revoked.
//
// Each acquiring call is also a span, holdfast.acquire, under the span of its context. The span is recorded
// when the wait ends, and adds the attributes holdfast.name, holdfast.contended and holdfast.fence.
package otellock

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/holdfast-go/holdfast"
)

const scope = "github.com/holdfast-go/holdfast/integrations/otellock"

// Config says where an observer reports. The zero value uses the global providers.
type Config struct {
	MeterProvider  metric.MeterProvider
	TracerProvider trace.TracerProvider
	// Attributes, if set, returns further attributes for a lock's metrics and spans. Names are left out of
	// metrics because each distinct value is a time series, so map them to few values. It must not block.
	Attributes func(name string) []attribute.KeyValue
}

type observer struct {
	attributes                                         func(name string) []attribute.KeyValue
	present                                            *present
	tracer                                             trace.Tracer
	waits, holds                                       metric.Float64Histogram
	contentions, losses, renewalFailures, restorations metric.Int64Counter
}

// NewObserver returns a function for [holdfast.WithObserver]. Make one for each meter provider: several clients may
// share it.
func NewObserver(config Config) (func(holdfast.Event), error) {
	meter := cmp.Or(config.MeterProvider, otel.GetMeterProvider()).Meter(scope)
	var failure error
	histogram := func(name, description string) metric.Float64Histogram {
		// The default boundaries are for milliseconds.
		h, err := meter.Float64Histogram(name, metric.WithDescription(description), metric.WithUnit("s"),
			metric.WithExplicitBucketBoundaries(.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600))
		failure = errors.Join(failure, err)
		return h
	}
	counter := func(name, unit, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithDescription(description), metric.WithUnit(unit))
		failure = errors.Join(failure, err)
		return c
	}
	present, err := newPresent(meter)
	failure = errors.Join(failure, err)
	o := &observer{
		present:         present,
		attributes:      config.Attributes,
		tracer:          cmp.Or(config.TracerProvider, otel.GetTracerProvider()).Tracer(scope),
		waits:           histogram("holdfast.wait.duration", "Time spent acquiring a lock."),
		holds:           histogram("holdfast.hold.duration", "Time for which a lock was held."),
		contentions:     counter("holdfast.contentions", "{call}", "Acquiring calls that found the lock held."),
		losses:          counter("holdfast.losses", "{lease}", "Leases that were lost or revoked."),
		renewalFailures: counter("holdfast.renewal.failures", "{renewal}", "Renewals that got no usable answer."),
		restorations:    counter("holdfast.restorations", "{lease}", "Leases that were put back on a recovering server."),
	}
	if failure != nil {
		return nil, failure
	}
	return o.observe, nil
}

func (o *observer) observe(event holdfast.Event) {
	switch event.Kind {
	case holdfast.EventWaiting:
		o.present.beginWait(event.ID, o.describe(event))
	case holdfast.EventGranted:
		o.present.beginHold(event.ID, o.describe(event))
		if _, held := holdfast.FromContext(event.Context, event.Name); !held {
			o.present.end(event.ID) // an earlier observer has ended it, and that event came first
		}
		o.recordWait(event)
	case holdfast.EventGaveUp:
		o.present.end(event.ID)
		o.recordWait(event)
	case holdfast.EventLost:
		if errors.Is(event.Err, holdfast.ErrLost) {
			o.losses.Add(event.Context, 1, metric.WithAttributes(o.describe(event)...))
		}
	case holdfast.EventReleased, holdfast.EventStopped:
		o.present.end(event.ID)
		attrs, _ := appendOutcome(o.describe(event), event)
		o.holds.Record(event.Context, event.Elapsed.Seconds(), metric.WithAttributes(attrs...))
	case holdfast.EventRenewFailed:
		o.renewalFailures.Add(event.Context, 1, metric.WithAttributes(o.describe(event)...))
	case holdfast.EventRestored:
		o.restorations.Add(event.Context, 1, metric.WithAttributes(o.describe(event)...))
	default:
	}
}

func (o *observer) recordWait(event holdfast.Event) {
	end := time.Now()
	attrs := o.describe(event)
	if event.Contended {
		o.contentions.Add(event.Context, 1, metric.WithAttributes(attrs...))
	}
	attrs, isFault := appendOutcome(attrs, event)
	o.waits.Record(event.Context, event.Elapsed.Seconds(), metric.WithAttributes(attrs...))

	// A name may be any bytes, and an exporter refuses a whole batch for one string that is not UTF-8.
	attrs = append(attrs, attribute.String("holdfast.name", strings.ToValidUTF8(event.Name, "\uFFFD")),
		attribute.Bool("holdfast.contended", event.Contended))
	if event.Kind == holdfast.EventGranted {
		attrs = append(attrs, attribute.Int64("holdfast.fence", event.Fence))
	}
	_, span := o.tracer.Start(event.Context, "holdfast.acquire", trace.WithTimestamp(end.Add(-event.Elapsed)), trace.WithAttributes(attrs...))
	if isFault {
		span.SetStatus(codes.Error, event.Err.Error())
	}
	span.End(trace.WithTimestamp(end))
}

func (o *observer) describe(event holdfast.Event) []attribute.KeyValue {
	attrs := []attribute.KeyValue{attribute.String("holdfast.mode", string(event.Mode))}
	if o.attributes != nil {
		attrs = append(attrs, o.attributes(event.Name)...)
	}
	return attrs
}

func appendOutcome(attrs []attribute.KeyValue, event holdfast.Event) (_ []attribute.KeyValue, isFault bool) {
	name, errorType := outcome(event)
	attrs = append(attrs, attribute.String("holdfast.outcome", name))
	if errorType == "" {
		return attrs, false
	}
	return append(attrs, attribute.String("error.type", errorType)), true
}

// outcome names the end of a wait or a hold. A held lock and a caller that left are not errors.
func outcome(event holdfast.Event) (name, errorType string) {
	switch err := event.Err; {
	case event.Kind == holdfast.EventGranted:
		return "granted", ""
	case event.Kind == holdfast.EventReleased:
		return "released", ""
	case err == nil:
		return "skipped", ""
	case errors.Is(err, holdfast.ErrLocked):
		return "locked", ""
	case errors.Is(err, holdfast.ErrClosed):
		return "closed", ""
	case errors.Is(err, holdfast.ErrRevoked):
		return "revoked", "revoked"
	case errors.Is(err, holdfast.ErrLost):
		return "lost", "lost"
	case errors.Is(err, holdfast.ErrRejected):
		return "unavailable", "rejected"
	case errors.Is(err, holdfast.ErrRecovering):
		return "unavailable", "recovering"
	case errors.Is(err, holdfast.ErrUnavailable):
		return "unavailable", "unavailable"
	}
	return "canceled", ""
}
