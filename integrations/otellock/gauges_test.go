package otellock_test

import (
	"context"
	"maps"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/integrations/otellock"
	"github.com/holdfast-go/holdfast/internal/embedded"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// onVirtualTime runs a test whose metrics have the lock's name.
func onVirtualTime(t *testing.T, test func(observed), opts ...holdfast.ClientOption) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // for what is being resent to give up
		server := embedded.New()
		t.Cleanup(server.Close)
		server.SeemStarted(time.Hour)
		rdb := redis.NewClient(testenv.NewVirtualProxy(t, 1, func() (net.Conn, error) { return server.Dial() }).Options())
		t.Cleanup(func() { _ = rdb.Close() })
		test(newObserved(t, rdb, otellock.Config{Attributes: func(name string) []attribute.KeyValue {
			return []attribute.KeyValue{attribute.String("name", name)}
		}}, opts...))
	})
}

func (o observed) wantGauges(want map[string]float64) {
	o.t.Helper()
	synctest.Wait()
	var collected metricdata.ResourceMetrics
	if err := o.reader.Collect(o.t.Context(), &collected); err != nil {
		o.t.Fatal(err)
	}
	got := map[string]float64{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		note := func(attrs attribute.Set, value float64) {
			name, _ := attrs.Value("name")
			got[name.AsString()+" "+m.Name] = value
		}
		switch data := m.Data.(type) {
		case metricdata.Gauge[int64]:
			for _, point := range data.DataPoints {
				note(point.Attributes, float64(point.Value))
			}
		case metricdata.Gauge[float64]:
			for _, point := range data.DataPoints {
				note(point.Attributes, point.Value)
			}
		}
	}
	if !maps.Equal(got, want) {
		o.t.Errorf("got  %v\nwant %v", got, want)
	}
}

func gauges(name string, holders, waiters, oldest float64) map[string]float64 {
	return map[string]float64{name + " holdfast.holders": holders, name + " holdfast.waiters": waiters, name + " holdfast.hold.oldest": oldest}
}

func TestAHungHolderShowsInTheGaugesAndIsTimedToItsEnd(t *testing.T) {
	onVirtualTime(t, func(o observed) {
		ctx := o.t.Context()
		var calls sync.WaitGroup
		calls.Go(func() {
			_ = o.Do(ctx, "job", func(context.Context, *holdfast.Lease) error {
				time.Sleep(26 * time.Second)
				return nil
			})
		})
		synctest.Wait()
		for range 2 {
			calls.Go(func() { _ = o.Do(ctx, "job", nothing) })
		}
		calls.Go(func() { _ = o.Do(ctx, "job", nothing, holdfast.WithWait(3*time.Second)) })
		_, _ = o.TryAcquire(ctx, "job")
		time.Sleep(2 * time.Second)
		o.wantGauges(gauges("job", 1, 3, 2))

		if err := o.Revoke(ctx, "job"); err != nil {
			o.t.Fatal(err)
		}
		time.Sleep(8 * time.Second)
		o.wantGauges(gauges("job", 1, 2, 10))
		if counts, _ := o.collect(); counts["holdfast.losses exclusive job"] != 1 {
			o.t.Errorf("the loss has yet to be counted: %v", counts)
		}

		calls.Wait()
		o.wantGauges(gauges("job", 0, 0, 0))
		if _, seconds := o.collect(); seconds["holdfast.hold.duration revoked! exclusive revoked job"] != 26 {
			o.t.Errorf("the times are %v", seconds)
		}
	})
}

func TestAWaiterOfAPoolLeavesTheGaugeOfTheNameThatItWaitedFor(t *testing.T) {
	onVirtualTime(t, func(o observed) {
		o.take("a")
		b := o.take("b")
		go func() { _, _ = o.AcquireAny(o.t.Context(), []string{"a", "b"}) }()
		time.Sleep(time.Second)
		want := gauges("a", 1, 1, 1)
		maps.Copy(want, gauges("b", 1, 0, 1))
		o.wantGauges(want)

		_ = b.Release(o.t.Context())
		want["a holdfast.waiters"], want["b holdfast.hold.oldest"] = 0, 0
		o.wantGauges(want)
	})
}

func TestALeaseThatAnEarlierObserverReleasesIsNoHolder(t *testing.T) {
	onVirtualTime(t, func(o observed) {
		o.take("job")
		o.wantGauges(gauges("job", 0, 0, 0))
	}, holdfast.WithObserver(func(event holdfast.Event) {
		if lease, held := holdfast.FromContext(event.Context, event.Name); held {
			_ = lease.Release(event.Context)
		}
	}))
}
