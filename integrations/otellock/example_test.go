package otellock_test

import (
	"context"
	"fmt"
	"log"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/integrations/otellock"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func Example() {
	var scope testenv.Scope
	defer scope.Close()
	rdb := testenv.NewServer(&scope).Client()
	reader := metric.NewManualReader()
	otel.SetMeterProvider(metric.NewMeterProvider(metric.WithReader(reader)))

	observe, err := otellock.NewObserver(otellock.Config{}) // the global providers
	if err != nil {
		log.Fatal(err)
	}
	locks, err := holdfast.New(rdb, holdfast.WithObserver(observe))
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	ctx := context.Background()
	if err := locks.Do(ctx, "user:42", func(context.Context, *holdfast.Lease) error { return nil }); err != nil {
		log.Fatal(err)
	}
	var collected metricdata.ResourceMetrics
	if err := reader.Collect(ctx, &collected); err != nil {
		log.Fatal(err)
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		fmt.Println(m.Name)
	}
	// Unordered output:
	// holdfast.holders
	// holdfast.waiters
	// holdfast.hold.oldest
	// holdfast.wait.duration
	// holdfast.hold.duration
}
