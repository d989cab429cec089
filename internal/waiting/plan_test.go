package waiting

import (
	"context"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
)

const ms = time.Millisecond

func planFor(ttl time.Duration, change func(*Plan)) *Plan {
	p := &Plan{Request: store.Request{Terms: store.Terms{TTL: ttl}}, Wait: time.Hour, Renews: true}
	if change != nil {
		change(p)
	}
	return p
}

// A message does not grant a replicated lease.
func TestWhichPlansTakeAHandOff(t *testing.T) {
	for name, test := range map[string]struct {
		plan *Plan
		want bool
	}{
		"plain":               {planFor(20*time.Second, nil), true},
		"longer than a place": {planFor(21*time.Second, nil), false},
		"fixed":               {planFor(time.Second, func(p *Plan) { p.Renews = false }), false},
		"replicated":          {planFor(time.Second, func(p *Plan) { p.Request.Replicas = 1 }), false},
		"run once":            {planFor(time.Second, func(p *Plan) { p.Request.Job = true }), false},
	} {
		if test.plan.takesHandOff() != test.want {
			t.Errorf("%s: want %t", name, test.want)
		}
	}
}

func TestWhenACallerThatGetsNoAnswerLeaves(t *testing.T) {
	began := time.Now()
	soon, cancel := context.WithDeadline(t.Context(), began.Add(500*ms))
	defer cancel()
	for name, test := range map[string]struct {
		ctx  context.Context
		plan Plan
		want time.Duration
	}{
		"its wait":          {t.Context(), Plan{Wait: time.Hour}, time.Hour},
		"a short wait":      {t.Context(), Plan{Wait: ms}, answerAllowance},
		"no wait":           {t.Context(), Plan{}, TryLimit},
		"an endless wait":   {t.Context(), Plan{Wait: forever}, store.MaxSpan},
		"one wait of a few": {t.Context(), Plan{GiveUpBy: began.Add(ms)}, ms},
		"its context":       {soon, Plan{Wait: time.Hour}, 500 * ms},
	} {
		if got := test.plan.deadline(test.ctx, began).Sub(began); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestPatienceWithAnUnansweredRequest(t *testing.T) {
	replicated := func(p *Plan) { p.Request.Replicas = 1 }
	for name, test := range map[string]struct {
		plan               *Plan
		left, silent, want time.Duration
	}{
		"a heartbeat":           {planFor(9*time.Second, nil), time.Hour, 0, 3 * time.Second},
		"half of what is left":  {planFor(time.Hour, nil), 4 * time.Second, 0, 2 * time.Second},
		"a second at least":     {planFor(300*ms, nil), time.Hour, 0, time.Second},
		"more for replicas":     {planFor(300*ms, replicated), time.Hour, 0, 2 * time.Second},
		"longer in the silence": {planFor(300*ms, nil), time.Hour, 8 * time.Second, 8 * time.Second},
	} {
		if got := test.plan.patience(test.left, test.silent); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestGapToTheNextRequest(t *testing.T) {
	plan := planFor(9*time.Second, nil)
	for name, test := range map[string]struct {
		plan        *Plan
		refusal     store.Refusal
		headPolls   int
		least, most time.Duration
	}{
		"told by message":             {plan, store.Refusal{Notified: true, Change: time.Hour}, 0, 2900 * ms, 2900 * ms},
		"until the holder runs out":   {plan, store.Refusal{Notified: true, Change: 500 * ms}, 0, 501 * ms, 501 * ms},
		"later behind others":         {plan, store.Refusal{Notified: true, Change: 500 * ms, Position: 20}, 0, 2 * time.Second, 2 * time.Second},
		"the head's first poll":       {plan, store.Refusal{Change: -1}, 1, ms, 2 * ms},
		"the head's later polls":      {plan, store.Refusal{Change: -1}, 50, 20 * ms, 40 * ms},
		"the head, behind a stranger": {plan, store.Refusal{Notified: true, Silent: true, Change: -1}, 50, 20 * ms, 40 * ms},
		"third, behind a stranger":    {plan, store.Refusal{Notified: true, Silent: true, Change: -1, Position: 2}, 0, 200 * ms, 200 * ms},
		"far back, with no inbox":     {plan, store.Refusal{Change: -1, Position: 99}, 0, 800 * ms, 800 * ms},
		"after a split vote":          {plan, store.Refusal{Change: -1, Pause: 70 * ms}, 0, 70 * ms, 70 * ms},
		"polling":                     {planFor(time.Second, func(p *Plan) { p.Poll = time.Minute }), store.Refusal{}, 0, 54 * time.Second, 66 * time.Second},
	} {
		for range 50 {
			if got := test.plan.gapAfter(&test.refusal, 100*ms, test.headPolls); got < test.least || got > test.most {
				t.Fatalf("%s: got %s", name, got)
			}
		}
	}
}

func TestNewsKeepsTheAnswerToTheLatestRequest(t *testing.T) {
	answer := func(verdict store.Verdict, number int) store.Answer {
		return store.Answer{Verdict: verdict, Number: number}
	}
	for name, test := range map[string]struct {
		heard        []store.Answer
		takesHandOff bool
		want         store.Verdict // Failed for none
		nudged       bool
	}{
		"the reply":                     {[]store.Answer{answer(store.Locked, 2)}, true, store.Locked, false},
		"an earlier reply":              {[]store.Answer{answer(store.Granted, 1)}, true, store.Failed, false},
		"a hand-off before the reply":   {[]store.Answer{answer(store.HandedOff, 2), answer(store.Locked, 2)}, true, store.HandedOff, false},
		"an earlier hand-off":           {[]store.Answer{answer(store.HandedOff, 1)}, true, store.Failed, true},
		"a hand-off that is not enough": {[]store.Answer{answer(store.HandedOff, 2)}, false, store.Failed, true},
	} {
		n := newNews(test.takesHandOff)
		n.expectNext()
		n.expectNext()
		for _, heard := range test.heard {
			n.Hear(heard)
		}
		if got, answered, nudged := n.take(); got.Verdict != test.want || answered != (test.want != store.Failed) || nudged != test.nudged {
			t.Errorf("%s: got %+v, %t and %t", name, got, answered, nudged)
		}
	}
}
