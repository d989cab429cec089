package quorum

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyALongBacklogThatStandsStillRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b backlog
		want := func(when string, wanted error) {
			t.Helper()
			if err := b.enter(); !errors.Is(err, wanted) {
				t.Fatalf("%s: got %v, want %v", when, err, wanted)
			}
		}
		for range 2 * maxBacklog {
			want("in a burst", nil)
		}
		time.Sleep(2 * maxStall)
		b.leave(false)
		want("with no answer", errStalled)
		b.leave(true)
		want("after an answer", nil)

		time.Sleep(2 * maxStall)
		for range maxBacklog {
			b.leave(false)
		}
		want("once it is short again", nil)
	})
}
