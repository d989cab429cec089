package testenv_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

type rig struct {
	*testenv.Proxy
	direct, proxied *redis.Client
}

func overBothProtocols(t *testing.T, test func(*testing.T, rig)) {
	t.Parallel()
	for _, protocol := range []int{2, 3} {
		t.Run(fmt.Sprint("RESP", protocol), func(t *testing.T) {
			t.Parallel()
			server := testenv.NewServer(t)
			proxy := testenv.NewProxy(t, server.Addr())
			test(t, rig{proxy, server.Client(), bare(t, &redis.Options{Addr: proxy.Addr(), Protocol: protocol, ReadTimeout: time.Minute})})
		})
	}
}

func (r rig) incrInBackground(t *testing.T) <-chan error {
	done := make(chan error, 1)
	go func() { done <- r.proxied.Incr(t.Context(), "n").Err() }()
	return done
}

func TestDropReplyWaitsForAScriptThatRanAndStrikesOnce(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, r rig) {
		incr := redis.NewScript(`return redis.call('INCR', KEYS[1])`)
		r.DropReply(testenv.Script)
		wantError(t, incr.Run(t.Context(), r.proxied, []string{"n"}).Err(), "EOF")
		wantValue(t, r.direct, "n", "1")
		ok(t, incr.Run(t.Context(), r.proxied, []string{"n"}).Err())
	})
}

func TestHeldReplyComesOnlyOnceLifted(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, r rig) {
		held := r.HoldReplies(testenv.First(1, testenv.Command("INCR")))
		done := r.incrInBackground(t)
		held.Wait()
		ok(t, <-r.incrInBackground(t))
		wantValue(t, r.direct, "n", "2")
		if len(done) > 0 {
			t.Fatal("the reply was not held")
		}
		held.Lift()
		ok(t, <-done)
	})
}

func TestHeldRequestRunsAfterItsClientHungUp(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, r rig) {
		held := r.HoldRequests(testenv.Command("incr"))
		done := r.incrInBackground(t)
		held.Wait()
		r.proxied.Close()
		wantError(t, <-done, "closed")
		wantValue(t, r.direct, "n", "")
		held.Lift()
		testenv.Eventually(t, "the request to run", func() bool { return r.direct.Get(t.Context(), "n").Val() == "1" })
		testenv.Eventually(t, "the connection to close", func() bool { return r.Conns() == 0 })
	})
}

func TestRejectedRequestKeepsItsPlaceInAPipeline(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, r rig) {
		r.Reject(testenv.Command("del"), "CROSSSLOT no")
		recorded := r.Record(testenv.Command("incr", "del"))
		pipe := r.proxied.Pipeline()
		first, del, second := pipe.Incr(t.Context(), "n"), pipe.Del(t.Context(), "n"), pipe.Incr(t.Context(), "n")
		_, _ = pipe.Exec(t.Context())
		wantError(t, del.Err(), "CROSSSLOT no")
		if first.Val() != 1 || second.Val() != 2 {
			t.Errorf("got %v and %v around the rejected request", first, second)
		}
		if got := recorded.Requests(); len(got) != 3 || !slices.Equal(got[1], []string{"del", "n"}) {
			t.Errorf("recorded %q", got)
		}
	})
}

func TestBlackHoleAndRefusalLastUntilHealed(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, r rig) {
		hole := r.BlackHole()
		done := r.incrInBackground(t)
		hole.Wait()
		r.Heal()
		if <-done == nil {
			t.Fatal("a swallowed request was answered")
		}
		r.Refuse()
		wantError(t, bare(t, &redis.Options{Addr: r.Addr()}).Ping(t.Context()).Err(), "refused")
		r.Heal()
		ok(t, <-r.incrInBackground(t))
		wantValue(t, r.direct, "n", "1")
	})
}

func TestDelayIsPaidOncePerPipeline(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, r rig) {
		const oneWay, requests = 50 * time.Millisecond, 2000
		ok(t, r.proxied.Ping(t.Context()).Err())
		r.Delay(oneWay)
		pipe := r.proxied.Pipeline()
		for range requests {
			pipe.Ping(t.Context())
		}
		start := time.Now()
		_, err := pipe.Exec(t.Context())
		ok(t, err)
		if took := time.Since(start); took < 2*oneWay || took > requests*oneWay/4 {
			t.Fatalf("the pipeline took %v", took)
		}
	})
}

func TestSubscriberFaultsSpareOtherConnections(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, r rig) {
		sub := r.proxied.Subscribe(t.Context(), "channel")
		defer sub.Close()
		_, err := sub.Receive(t.Context())
		ok(t, err)
		for _, fault := range []struct {
			start    func() *testenv.Rule
			delivers bool
		}{{r.HoldSubscribers, true}, {r.BlackHoleSubscribers, false}} {
			rule := fault.start()
			ok(t, r.proxied.Publish(t.Context(), "channel", "hello").Err())
			rule.Wait()
			rule.Lift()
			if _, err := sub.ReceiveMessage(t.Context()); (err == nil) != fault.delivers {
				t.Fatalf("receiving gave error %v, want delivery: %v", err, fault.delivers)
			}
		}
		testenv.Eventually(t, "a new subscription", func() bool { return r.Subscribers() == 1 })
		r.CutSubscribers()
		if r.Subscribers() != 0 || r.Conns() != 1 {
			t.Fatalf("%d subscribers among %d connections, want 0 among 1", r.Subscribers(), r.Conns())
		}
	})
}
