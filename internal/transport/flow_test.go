package transport

import (
	"errors"
	"io"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
)

const ms = time.Millisecond

func TestFlowLimitFollowsTheReplies(t *testing.T) {
	quick := trip{size: 1, inFlight: 1, took: 20 * ms, answered: true}
	slow := func(left time.Duration, inFlight int) trip {
		return trip{size: 1, inFlight: inFlight, left: left, took: 200 * ms, answered: true}
	}
	under := func(inFlight int, left, took time.Duration) trip {
		return trip{size: 1, inFlight: inFlight, left: left, took: took, answered: true}
	}
	for name, test := range map[string]struct {
		least int
		trips []trip
		want  int
	}{
		"little traffic":          {minLimit, []trip{quick, quick}, firstLimit},
		"much traffic":            {minLimit, []trip{{size: 128, inFlight: 256, took: 20 * ms, answered: true}}, firstLimit + 64},
		"a distant server":        {minLimit, []trip{slow(0, 1), slow(time.Second, 1)}, firstLimit},
		"a slow reply":            {minLimit, []trip{quick, slow(time.Second, 200)}, 100},
		"one in little traffic":   {minLimit, []trip{quick, slow(time.Second, 2)}, firstLimit / 4},
		"one that was alone":      {minLimit, []trip{quick, slow(time.Second, 1), slow(time.Second, 200)}, firstLimit + 1},
		"a larger load was quick": {minLimit, []trip{quick, under(100, time.Second, 20*ms), slow(time.Second, 40)}, firstLimit},
		"a later one was quick":   {minLimit, []trip{quick, under(2, 1100*ms, 20*ms), slow(time.Second, 200)}, firstLimit},
		"less load is no quicker": {minLimit, []trip{quick, slow(time.Second, 200), slow(2*time.Second, 100), slow(3*time.Second, 50)}, firstLimit},
		"less load is quicker":    {minLimit, []trip{quick, under(200, 0, 800*ms), under(100, time.Second, 400*ms), slow(3*time.Second, 50)}, 25},
		"other clients' queue":    {minLimit, []trip{quick, under(200, 0, 800*ms), under(100, time.Second, 800*ms), under(50, 2*time.Second, 800*ms)}, 25},
		"two that were together":  {minLimit, []trip{quick, slow(time.Second, 200), slow(1100*ms, 200)}, 100},
		"two in a row":            {minLimit, []trip{quick, slow(time.Second, 200), slow(2*time.Second, 100)}, 50},
		"down to the least":       {minLimit, []trip{quick, slow(time.Second, 4), slow(2*time.Second, 4), slow(3*time.Second, 4), slow(4*time.Second, 4)}, minLimit},
		"renewals":                {1024, []trip{quick, slow(time.Second, 1024)}, 1024},
		"a timeout":               {minLimit, []trip{quick, {size: 1, inFlight: 200, left: time.Second, took: 3 * time.Second}}, 100},
		"a refused connection":    {minLimit, []trip{{size: 1, inFlight: 1, took: 1}, slow(time.Second, 1)}, firstLimit},
		"a route that got longer": {minLimit, []trip{quick, slow(6*time.Second, 200), slow(12*time.Second, 100), slow(13*time.Second, 1)}, 51},
	} {
		w := newFlowLimit(test.least)
		for _, trip := range test.trips {
			w = w.after(trip)
		}
		if w.size != test.want {
			t.Errorf("%s: the size is %d, want %d", name, w.size, test.want)
		}
	}
}

func TestOneStallDoesNotMakeTheNextReplySlow(t *testing.T) {
	answered := func(left, took time.Duration) trip {
		return trip{size: 1, inFlight: 1, left: left, took: took, answered: true}
	}
	quick, stalled := answered(0, ms), answered(time.Second, 2*time.Second)
	for name, test := range map[string]struct {
		trips []trip
		want  time.Duration
	}{
		"a stall":                {[]trip{quick, stalled}, 2 * ms},
		"two trips in one stall": {[]trip{quick, stalled, answered(2*time.Second, time.Second)}, 2 * ms},
		"two slow in a row":      {[]trip{quick, stalled, answered(3*time.Second, 200*ms)}, 300 * ms},
	} {
		f := newFlowLimit(minLimit)
		for _, trip := range test.trips {
			f = f.after(trip)
		}
		if got := f.expectedReply(); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestBatchFitsTheFlowLimit(t *testing.T) {
	for _, test := range []struct{ limit, waiting, inFlight, want int }{
		{256, 1000, 0, maxMerged},
		{256, 1000, 200, 56},
		{256, 1000, 256, minLimit},
		{8192, 500, 0, maxMerged},
		{8192, 100_000, 0, 1024},
	} {
		if got := (flowLimit{size: test.limit}).batchSize(0, test.waiting, test.inFlight); got != test.want {
			t.Errorf("%+v: got %d", test, got)
		}
	}
}

func TestShrunkLimitAllowsOneBatchAtATime(t *testing.T) {
	for _, test := range []struct {
		limit, inFlight int
		want            bool
	}{{firstLimit, firstLimit - 1, true}, {firstLimit, firstLimit, false}, {64, 0, true}, {64, 1, false}} {
		if (flowLimit{size: test.limit}).hasRoom(test.inFlight) != test.want {
			t.Errorf("%+v is wrong", test)
		}
	}
}

func TestPoolKeepsConnectionsForRenewals(t *testing.T) {
	for size, want := range map[int][2]int{1: {1, 1}, 2: {1, 1}, 4: {3, 2}, 20: {15, 10}, 100: {92, 50}} {
		if others, transactions := dividePool(size); [2]int{others, transactions} != want {
			t.Errorf("of %d: got %d and %d, want %v", size, others, transactions, want)
		}
	}
}

func TestWhichClusterNodesMayWriteAcrossSlots(t *testing.T) {
	for info, want := range map[string]bool{
		"# Server\r\nredis_version:7.0.15\r\n":                            true,
		"# Server\r\nredis_version:7.2.4\r\nvalkey_version:9.0.0\r\n":     false,
		"# Server\r\nredis_version:7.2.4\r\nvalkey_version:9.0.1\r\na:\n": false,
		"# Server\r\nredis_version:7.2.4\r\nvalkey_version:9.0.10\r\n":    true,
		"# Server\r\nredis_version:7.2.4\r\nvalkey_version:8.1.4\r\n":     true,
		"": false,
	} {
		if mayWriteAcrossSlots(info) != want {
			t.Errorf("%q: want %t", info, want)
		}
	}
}

func TestPauseAfterASubscription(t *testing.T) {
	for name, test := range map[string]struct {
		err         error
		wasLive     bool
		least, most time.Duration
	}{
		"an outage":             {errors.New("refused"), false, 250 * ms, 500 * ms},
		"a proxy that hangs up": {io.EOF, false, maxDropPause, maxDropPause},
		"another server":        {errors.New("closed"), true, maxDropPause, maxDropPause},
	} {
		if got := pauseAfter(test.err, test.wasLive, 100); got < test.least || got > test.most {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestResultRemembersATryOfUnknownFate(t *testing.T) {
	for _, test := range []struct {
		earlier Result
		want    bool
	}{
		{Result{}, false},
		{Result{Repeated: true}, true},
		{Result{Fault: &store.Fault{Fate: store.Unknown}}, true},
		{Result{Fault: &store.Fault{Fate: store.Answered}}, false},
		{Result{Fault: &store.Fault{Fate: store.NotSent}}, false},
	} {
		if (Result{}).After(test.earlier).Repeated != test.want {
			t.Errorf("%+v is wrong", test)
		}
	}
}
