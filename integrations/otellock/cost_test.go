package otellock_test

import (
	"testing"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/integrations/otellock"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

var emptyObserver = holdfast.WithObserver(func(holdfast.Event) {})

// An event costs one allocation, its context. So a client that builds no events saves exactly one for each.
// The test is not parallel, since allocations are counted for the whole process.
func TestWithNoObserverNoEventIsBuilt(t *testing.T) {
	rdb := testenv.NewServer(t).Client()
	allocations := func(opts ...holdfast.ClientOption) float64 {
		locks := newLocks(t, rdb, opts...)
		cycle := func() {
			if err := locks.Do(t.Context(), "job", nothing); err != nil {
				t.Fatal(err)
			}
		}
		// The least of many, since pools and background work only ever add.
		least := testing.AllocsPerRun(1, cycle)
		for range 200 {
			least = min(least, testing.AllocsPerRun(1, cycle))
		}
		return least
	}
	const events = 2 // granted and released
	if without, with := allocations(), allocations(emptyObserver); with-without < events {
		t.Errorf("a cycle makes %g allocations with no observer, and %g with an empty one", without, with)
	}
}

func BenchmarkDo(b *testing.B) {
	rdb := testenv.NewServer(b).Client()
	run := func(name string, opts ...holdfast.ClientOption) {
		b.Run("observer="+name, func(b *testing.B) {
			locks := newLocks(b, rdb, opts...)
			b.ReportAllocs()
			for b.Loop() {
				if err := locks.Do(b.Context(), "job", nothing); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("none")
	run("empty", emptyObserver)
	run("otel", withTelemetry(b, otellock.Config{
		MeterProvider:  metric.NewMeterProvider(metric.WithReader(metric.NewManualReader())),
		TracerProvider: trace.NewTracerProvider(),
	}))
}
