package holdfast

import (
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-go/holdfast/internal/protocol"
)

// These tests run on synctest's clock, against a store whose answers they script.

type scriptedStore struct {
	store
	acquire func(request protocol.Request) (protocol.Answer, error)
	renew   func() (protocol.Standing, error)
	release func() (protocol.Standing, error)
	began   time.Time
	ended   chan struct{}

	mu                 sync.Mutex
	acquires, renewals []time.Duration
	notices            chan<- string
}

func (s *scriptedStore) note(times *[]time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*times = append(*times, time.Since(s.began))
}

func (s *scriptedStore) Acquire(request protocol.Request, done func(protocol.Answer, error)) {
	s.note(&s.acquires)
	go func() { done(s.acquire(request)) }()
}

func (s *scriptedStore) Renew(_ protocol.Renewal, done func(protocol.Standing, error)) {
	s.note(&s.renewals)
	go func() { done(s.renew()) }()
}

func (s *scriptedStore) Release(_ protocol.Release, done func(protocol.Standing, error)) {
	go func() { done(s.release()) }()
}

func (s *scriptedStore) Listen(_ string, notices chan<- string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.notices = notices
}

func (s *scriptedStore) Unlisten(string) {}
func (s *scriptedStore) Close()          {}

func (s *scriptedStore) handOff(number int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.notices <- strconv.Itoa(number) + " 7"
}

func (s *scriptedStore) silent() (protocol.Standing, error) {
	<-s.ended
	return "", io.EOF
}

func (s *scriptedStore) wantTimes(t *testing.T, got *[]time.Duration, want ...time.Duration) {
	t.Helper()
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(*got, want) {
		t.Errorf("requests at %v, want %v", *got, want)
	}
}

func (s *scriptedStore) wantNow(t *testing.T, want time.Duration) {
	t.Helper()
	if got := time.Since(s.began); got != want {
		t.Errorf("it happened at %s, want %s", got, want)
	}
}

func confirmed() (protocol.Standing, error) { return protocol.Held, nil }

func granted(protocol.Request) (protocol.Answer, error) {
	return protocol.Answer{Verdict: protocol.Granted, Fence: 1}, nil
}

func queued(protocol.Request) (protocol.Answer, error) {
	return protocol.Answer{Verdict: protocol.Locked, Remaining: time.Hour, Change: time.Hour, Notified: true}, nil
}

// scripted runs test with a client whose TTL is 12 s: it renews every 4 s, and a lease ends after 10.68 s.
func scripted(t *testing.T, test func(t *testing.T, c *Client, s *scriptedStore)) {
	synctest.Test(t, func(t *testing.T) {
		c, err := newClient([]ClientOption{WithTTL(12 * time.Second)})
		if err != nil {
			t.Fatal(err)
		}
		s := &scriptedStore{acquire: granted, renew: confirmed, release: confirmed, began: time.Now(), ended: make(chan struct{})}
		c.store = s
		test(t, c, s)
		close(s.ended)
		_ = c.Close()
		c.tasks.Wait(time.Minute)
	})
}

const scriptedLife = 10680 * time.Millisecond

func mustAcquire(t *testing.T, c *Client, opts ...Option) *Lease {
	t.Helper()
	lease, err := c.Acquire(t.Context(), "job", opts...)
	if err != nil {
		t.Fatal(err)
	}
	return lease
}

func TestLeaseRenewsEveryThirdOfItsTTLUntilItsMaximumHold(t *testing.T) {
	scripted(t, func(t *testing.T, c *Client, s *scriptedStore) {
		<-mustAcquire(t, c, WithMaxHold(13*time.Second)).Context().Done()
		s.wantNow(t, 13*time.Second)
		<-time.After(time.Minute)
		s.wantTimes(t, &s.renewals, 4*time.Second, 8*time.Second, 12*time.Second)
	})
}

func TestLeaseCountsFromWhenItsRequestWasSent(t *testing.T) {
	scripted(t, func(t *testing.T, c *Client, s *scriptedStore) {
		s.acquire = func(r protocol.Request) (protocol.Answer, error) { <-time.After(3 * time.Second); return granted(r) }
		s.renew = s.silent
		lease := mustAcquire(t, c)
		<-lease.Context().Done()
		s.wantNow(t, scriptedLife)
		if grace := time.Until(lease.Expiry()); grace != 1200*time.Millisecond {
			t.Errorf("the context ended %s before the expiry", grace)
		}
	})
}

func TestLateConfirmationDoesNotUndoALoss(t *testing.T) {
	scripted(t, func(t *testing.T, c *Client, s *scriptedStore) {
		s.renew = func() (protocol.Standing, error) { <-time.After(7 * time.Second); return confirmed() }
		lease := mustAcquire(t, c)
		<-time.After(12 * time.Second)
		if !errors.Is(lease.Err(), ErrLost) || time.Until(lease.Expiry()) > 0 {
			t.Errorf("got %v, with %s left", lease.Err(), time.Until(lease.Expiry()))
		}
		<-time.After(time.Minute)
	})
}

func TestFailedRenewalIsRetriedAndIsNoLoss(t *testing.T) {
	scripted(t, func(t *testing.T, c *Client, s *scriptedStore) {
		s.renew = func() (protocol.Standing, error) {
			if time.Since(s.began) < 6*time.Second {
				return "", io.EOF
			}
			return confirmed()
		}
		lease := mustAcquire(t, c)
		<-time.After(13 * time.Second)
		s.wantTimes(t, &s.renewals, 4*time.Second, 5*time.Second, 6*time.Second, 10*time.Second)
		if err := lease.Err(); err != nil {
			t.Error(err)
		}
	})
}

func TestErrReadsTheClockWithoutWaitingForTheTimer(t *testing.T) {
	scripted(t, func(t *testing.T, c *Client, _ *scriptedStore) {
		lease := mustAcquire(t, c)
		lease.timer.Stop() // as in a process that has only just woken
		<-time.After(scriptedLife)
		if !errors.Is(lease.Err(), ErrLost) || lease.Context().Err() == nil {
			t.Errorf("got %v, and the context has %v", lease.Err(), lease.Context().Err())
		}
	})
}

func TestSuspendRenewsOrEndsTheLeasesThatItOvertook(t *testing.T) {
	scripted(t, func(t *testing.T, c *Client, s *scriptedStore) {
		due, expired := mustAcquire(t, c), mustAcquire(t, c)
		// Time that passed without their timers noticing.
		due.renewAt, expired.expiry = time.Now(), time.Now()
		c.checkClock(time.Now(), time.Minute)
		s.wantTimes(t, &s.renewals, 0)
		if due.Context().Err() != nil || expired.Context().Err() == nil {
			t.Errorf("the contexts have %v and %v", due.Context().Err(), expired.Context().Err())
		}
	})
}

func TestUnansweredRequestIsReplacedBeforeThePlaceLapses(t *testing.T) {
	scripted(t, func(t *testing.T, c *Client, s *scriptedStore) {
		s.acquire = func(r protocol.Request) (protocol.Answer, error) {
			switch r.Number {
			case 2:
				<-s.ended
			case 4:
				return granted(r)
			}
			return queued(r)
		}
		mustAcquire(t, c)
		s.wantTimes(t, &s.acquires, 0, 4*time.Second, 8*time.Second, 12*time.Second)
	})
}

func TestPausedWaiterAsksAgainOnWaking(t *testing.T) {
	scripted(t, func(t *testing.T, c *Client, s *scriptedStore) {
		c.observers = append(c.observers, func(event Event) {
			if event.Kind == EventWaiting {
				<-time.After(time.Minute) // stops the caller's goroutine, as a pause would
			}
		})
		s.acquire = func(r protocol.Request) (protocol.Answer, error) {
			if r.Number == 1 {
				return queued(r)
			}
			return granted(r)
		}
		mustAcquire(t, c)
	})
}

func TestFixedLeaseIsExtendedOnlyByRenew(t *testing.T) {
	scripted(t, func(t *testing.T, c *Client, s *scriptedStore) {
		lease := mustAcquire(t, c, WithAutoRenew(false))
		<-time.After(9 * time.Second)
		if err := lease.Renew(t.Context()); err != nil {
			t.Fatal(err)
		}
		<-lease.Context().Done()
		s.wantNow(t, 9*time.Second+scriptedLife)
	})
}

func TestReleaseGivesUpAfterFiveSecondsAndMayBeTriedAgain(t *testing.T) {
	scripted(t, func(t *testing.T, c *Client, s *scriptedStore) {
		s.release = func() (protocol.Standing, error) {
			if time.Since(s.began) < time.Minute {
				return s.silent()
			}
			return protocol.Gone, nil
		}
		lease := mustAcquire(t, c)
		if err := lease.Release(t.Context()); !errors.Is(err, ErrUnavailable) {
			t.Errorf("got %v", err)
		}
		s.wantNow(t, 5*time.Second)
		<-time.After(time.Minute)
		if err := lease.Release(t.Context()); err != nil {
			t.Errorf("a resend gave %v", err)
		}
	})
}

func TestAcquireGivesUpAfterTwentySecondsWithoutAnAnswer(t *testing.T) {
	for _, fault := range []func(s *scriptedStore){func(*scriptedStore) {}, func(s *scriptedStore) { <-s.ended }} {
		scripted(t, func(t *testing.T, c *Client, s *scriptedStore) {
			s.acquire = func(r protocol.Request) (protocol.Answer, error) {
				if time.Since(s.began) <= time.Minute {
					return queued(r)
				}
				fault(s)
				return protocol.Answer{}, io.EOF
			}
			_, err := c.Acquire(t.Context(), "job")
			if took := time.Since(s.began); !errors.Is(err, ErrUnavailable) || errors.Is(err, ErrLocked) || took.Round(time.Second) != 84*time.Second {
				t.Errorf("got %v after %s", err, took)
			}
		})
	}
}

func TestShortWaitStillGetsAnAnswerAndAResend(t *testing.T) {
	scripted(t, func(t *testing.T, c *Client, s *scriptedStore) {
		s.acquire = func(r protocol.Request) (protocol.Answer, error) {
			if <-time.After(300 * time.Millisecond); r.Number == 1 {
				return protocol.Answer{}, io.EOF
			}
			return granted(r)
		}
		mustAcquire(t, c, WithWait(time.Millisecond))
	})
}

func TestWaiterAsksEachHeartbeatAndWhenTheHolderRunsOut(t *testing.T) {
	scripted(t, func(t *testing.T, c *Client, s *scriptedStore) {
		s.acquire = func(r protocol.Request) (protocol.Answer, error) {
			if left := 9*time.Second - time.Since(s.began); left >= 0 {
				return protocol.Answer{Verdict: protocol.Locked, Change: left, Notified: true}, nil
			}
			return granted(r)
		}
		mustAcquire(t, c)
		s.wantTimes(t, &s.acquires, 0, 4*time.Second, 8*time.Second, 9001*time.Millisecond)
	})
}

func TestHeadPollsWithin50msAndTheRestAboutOnceASecond(t *testing.T) {
	for position, want := range map[int][2]time.Duration{0: {10 * time.Millisecond, 50 * time.Millisecond}, 20: {time.Second / 2, time.Second}} {
		scripted(t, func(t *testing.T, c *Client, s *scriptedStore) {
			s.acquire = func(protocol.Request) (protocol.Answer, error) {
				return protocol.Answer{Verdict: protocol.Locked, Change: -1, Position: position}, nil
			}
			if _, err := c.Acquire(t.Context(), "job", WithWait(10*time.Second)); !errors.Is(err, ErrLocked) {
				t.Fatal(err)
			}
			for i := 6; i < len(s.acquires); i++ {
				if gap := s.acquires[i] - s.acquires[i-1]; gap < want[0] || gap > want[1] {
					t.Fatalf("position %d polled after %s", position, gap)
				}
			}
			if len(s.acquires) < 10 {
				t.Errorf("position %d polled %d times", position, len(s.acquires))
			}
		})
	}
}

func TestHandOffCountsFromTheRequestThatItNames(t *testing.T) {
	scripted(t, func(t *testing.T, c *Client, s *scriptedStore) {
		s.acquire, s.renew = queued, s.silent
		time.AfterFunc(5*time.Second, func() { s.handOff(1) }) // superseded by the heartbeat at 4 s
		time.AfterFunc(7*time.Second, func() { s.handOff(3) })
		lease := mustAcquire(t, c)
		s.wantTimes(t, &s.acquires, 0, 4*time.Second, 5*time.Second)
		<-lease.Context().Done()
		s.wantNow(t, 5*time.Second+scriptedLife)
	})
}

func TestHandOffOfAFixedLongOrReplicatedLeaseIsConfirmed(t *testing.T) {
	for _, option := range []Option{WithAutoRenew(false), WithTTL(time.Minute), WithReplicas(1)} {
		scripted(t, func(t *testing.T, c *Client, s *scriptedStore) {
			s.acquire = func(r protocol.Request) (protocol.Answer, error) {
				if r.Number == 1 {
					return queued(r)
				}
				return granted(r)
			}
			time.AfterFunc(3*time.Second, func() { s.handOff(1) })
			mustAcquire(t, c, option)
			s.wantTimes(t, &s.acquires, 0, 3*time.Second)
		})
	}
}

func TestStaleHandOffForTheLatestRequestIsNotTaken(t *testing.T) {
	scripted(t, func(t *testing.T, c *Client, s *scriptedStore) {
		s.acquire = func(r protocol.Request) (protocol.Answer, error) { <-s.ended; return queued(r) }
		time.AfterFunc(13*time.Second, func() { s.handOff(1) })
		ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
		defer cancel()
		if _, err := c.Acquire(ctx, "job"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}
