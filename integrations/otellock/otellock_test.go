package otellock_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/integrations/otellock"
	"github.com/holdfast-go/holdfast/internal/embedded"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// observed is a client that reports to the real SDK.
type observed struct {
	*holdfast.Client
	t      *testing.T
	reader *metric.ManualReader
	spans  *tracetest.SpanRecorder
}

func newObserved(t *testing.T, rdb *redis.Client, config otellock.Config, opts ...holdfast.ClientOption) observed {
	t.Helper()
	o := observed{t: t, reader: metric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
	config.MeterProvider = metric.NewMeterProvider(metric.WithReader(o.reader))
	config.TracerProvider = trace.NewTracerProvider(trace.WithSpanProcessor(o.spans))
	o.Client = newLocks(t, rdb, append(opts, withTelemetry(t, config))...)
	return o
}

func withTelemetry(t testing.TB, config otellock.Config) holdfast.ClientOption {
	t.Helper()
	observe, err := otellock.NewObserver(config)
	if err != nil {
		t.Fatal(err)
	}
	return holdfast.WithObserver(observe)
}

func newLocks(t testing.TB, rdb *redis.Client, opts ...holdfast.ClientOption) *holdfast.Client {
	t.Helper()
	locks, err := holdfast.New(rdb, append(opts, holdfast.WithTTL(time.Hour))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = locks.Close() })
	return locks
}

func (o observed) take(name string, opts ...holdfast.Option) *holdfast.Lease {
	o.t.Helper()
	lease, err := o.TryAcquire(o.t.Context(), name, opts...)
	if err != nil {
		o.t.Fatal(err)
	}
	return lease
}

// collect returns the count and the seconds of each time series, under its name and all its attributes' values.
// That of error.type ends in "!".
func (o observed) collect() (counts map[string]int64, seconds map[string]float64) {
	o.t.Helper()
	var collected metricdata.ResourceMetrics
	if err := o.reader.Collect(o.t.Context(), &collected); err != nil {
		o.t.Fatal(err)
	}
	counts, seconds = map[string]int64{}, map[string]float64{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		series := func(attrs attribute.Set) string {
			words := []string{m.Name}
			for _, attr := range attrs.ToSlice() {
				if words = append(words, attr.Value.AsString()); attr.Key == "error.type" {
					words[len(words)-1] += "!"
				}
			}
			return strings.Join(words, " ")
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, point := range data.DataPoints {
				counts[series(point.Attributes)] = point.Value
			}
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				counts[series(point.Attributes)], seconds[series(point.Attributes)] = int64(point.Count), point.Sum
			}
		}
	}
	return counts, seconds
}

// wantCounts waits, since a holder hears of a loss before the observers do.
func (o observed) wantCounts(want map[string]int64) {
	o.t.Helper()
	var got map[string]int64
	defer func() { o.t.Logf("got  %v\nwant %v", got, want) }()
	testenv.Eventually(o.t, "the counts", func() bool {
		got, _ = o.collect()
		return maps.Equal(got, want)
	})
}

func nothing(context.Context, *holdfast.Lease) error { return nil }

func TestEachOutcomeIsCountedAndNoMetricHasTheLocksName(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	o := newObserved(t, testenv.NewServer(t).Client(), otellock.Config{})

	o.take("held", holdfast.Shared())
	_, _ = o.TryAcquire(ctx, "held")
	for range 2 {
		_, _ = o.Once(ctx, "once", time.Hour, nothing)
	}
	for name, evict := range map[string]func(context.Context, string) error{"deleted": o.ForceRelease, "revoked": o.Revoke} {
		lease := o.take(name)
		_ = evict(ctx, name)
		_ = lease.Renew(ctx)
	}
	ended, cancel := context.WithCancel(ctx)
	cancel()
	_, _ = o.Acquire(ended, "free")
	_ = o.Close()

	o.wantCounts(map[string]int64{
		"holdfast.wait.duration shared granted":             1,
		"holdfast.wait.duration exclusive granted":          3,
		"holdfast.wait.duration exclusive locked":           1,
		"holdfast.wait.duration exclusive skipped":          1,
		"holdfast.wait.duration exclusive canceled":         1,
		"holdfast.hold.duration exclusive released":         1,
		"holdfast.hold.duration lost! exclusive lost":       1,
		"holdfast.hold.duration revoked! exclusive revoked": 1,
		"holdfast.hold.duration shared closed":              1,
		"holdfast.contentions exclusive":                    1,
		"holdfast.losses exclusive":                         2,
	})
	for _, span := range o.spans.Ended() {
		if span.Status().Code == codes.Error {
			t.Errorf("a span has the error %q", span.Status().Description)
		}
	}
}

func TestAnOutageCountsFailedRenewalsAndMarksTheSpan(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	o := newObserved(t, server.Client(), otellock.Config{})
	lease := o.take("held")
	server.Kill()
	_ = lease.Renew(t.Context())
	_, _ = o.TryAcquire(t.Context(), "free")

	counts, _ := o.collect()
	if counts["holdfast.renewal.failures exclusive"] == 0 || counts["holdfast.wait.duration unavailable! exclusive unavailable"] != 1 || counts["holdfast.losses exclusive"] != 0 {
		t.Errorf("got %v", counts)
	}
	if status := o.spans.Ended()[1].Status(); status.Code != codes.Error || !strings.Contains(status.Description, `"free"`) {
		t.Errorf("the span's status is %v", status)
	}
	if attrs := o.spans.Ended()[1].Attributes(); !slices.Contains(attrs, attribute.String("error.type", "unavailable")) {
		t.Errorf("the span has %v", attrs)
	}
}

func TestAWaitIsOneSpanUnderTheCallersAndIsTimedInSeconds(t *testing.T) {
	t.Parallel()
	const name, pause = "user:\xff", 50 * time.Millisecond
	o := newObserved(t, testenv.NewServer(t).Client(), otellock.Config{})
	ctx, parent := trace.NewTracerProvider().Tracer("test").Start(t.Context(), "request")
	began := time.Now()
	holder := o.take(name)
	granted := make(chan *holdfast.Lease)
	go func() {
		lease, _ := o.Acquire(ctx, name)
		granted <- lease
	}()
	testenv.Eventually(t, "the waiter", func() bool {
		status, err := o.Status(ctx, name)
		return err == nil && len(status.Waiters) == 1
	})
	time.Sleep(pause)
	_ = holder.Release(ctx)
	lease := <-granted
	total := time.Since(began)

	spans := o.spans.Ended()
	if len(spans) != 2 {
		t.Fatalf("two calls made %d spans", len(spans))
	}
	span := spans[1]
	if span.Name() != "holdfast.acquire" || !span.Parent().Equal(parent.SpanContext()) {
		t.Errorf("the span is %q, under %v", span.Name(), span.Parent())
	}
	for _, want := range []attribute.KeyValue{
		attribute.String("holdfast.name", "user:\uFFFD"), attribute.String("holdfast.outcome", "granted"),
		attribute.Bool("holdfast.contended", true), attribute.Int64("holdfast.fence", lease.Fence()),
	} {
		if !slices.Contains(span.Attributes(), want) {
			t.Errorf("%v lacks %v", span.Attributes(), want)
		}
	}
	_, seconds := o.collect()
	for what, got := range map[string]float64{
		"span": span.EndTime().Sub(span.StartTime()).Seconds(),
		"wait": seconds["holdfast.wait.duration exclusive granted"],
		"hold": seconds["holdfast.hold.duration exclusive released"],
	} {
		if got < pause.Seconds() || got > total.Seconds() {
			t.Errorf("the %s took %g s, want %s to %s", what, got, pause, total)
		}
	}
}

func TestAttributesGroupLocks(t *testing.T) {
	t.Parallel()
	o := newObserved(t, testenv.NewServer(t).Client(), otellock.Config{Attributes: func(name string) []attribute.KeyValue {
		kind, _, _ := strings.Cut(name, ":")
		return []attribute.KeyValue{attribute.String("kind", kind)}
	}})
	for _, name := range []string{"user:1", "user:2", "order:1"} {
		o.take(name)
	}
	o.wantCounts(map[string]int64{
		"holdfast.wait.duration exclusive granted user":  2,
		"holdfast.wait.duration exclusive granted order": 1,
	})
}

func TestRestoredLeaseIsCounted(t *testing.T) {
	t.Parallel()
	server, err := embedded.Start("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	server.SeemStarted(2 * time.Hour)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	o := newObserved(t, rdb, otellock.Config{}, holdfast.WithRecovery(time.Hour))
	lease := o.take("job")
	server.Wipe()
	if err := lease.Renew(t.Context()); err != nil {
		t.Fatal(err)
	}
	o.wantCounts(map[string]int64{"holdfast.wait.duration exclusive granted": 1, "holdfast.restorations exclusive": 1})
}
