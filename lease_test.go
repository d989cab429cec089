package holdfast

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-go/holdfast/internal/embedded"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/testenv"
	"github.com/holdfast-go/holdfast/internal/validity"
)

// These tests put a lease where a pause or a suspend would, which nothing outside the package can.

func onVirtualTime(t *testing.T, test func(t *testing.T, c *Client, hold func(name string) *Lease)) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		server := embedded.New()
		t.Cleanup(server.Close)
		c, err := New(testenv.NewVirtualProxy(t, 1, server.Dial).Client())
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		test(t, c, func(name string) *Lease {
			lease, err := c.TryAcquire(t.Context(), name)
			if err != nil {
				t.Fatal(err)
			}
			return lease
		})
	})
}

func TestErrReadsTheClockWithoutWaitingForTheTimer(t *testing.T) {
	onVirtualTime(t, func(t *testing.T, _ *Client, hold func(string) *Lease) {
		lease := hold("job")
		time.Sleep(time.Second)
		synctest.Wait()
		lease.timer.Stop() // as in a process that has only just woken
		time.Sleep(time.Until(lease.Expiry()) - store.DefaultTTL/10)
		if !errors.Is(lease.Err(), ErrLost) || lease.Context().Err() == nil {
			t.Errorf("got %v, and the context has %v", lease.Err(), lease.Context().Err())
		}
	})
}

func backdate(l *Lease, by time.Duration) {
	l.clock = validity.Start(time.Now().Add(-by), l.clock.TTL, l.clock.Grace)
}

func TestSuspendRenewsOrEndsTheLeasesThatItOvertook(t *testing.T) {
	onVirtualTime(t, func(t *testing.T, c *Client, hold func(string) *Lease) {
		due, expired := hold("due"), hold("expired")
		// Time that passed without their timers noticing.
		backdate(due, store.DefaultTTL/2)
		backdate(expired, store.DefaultTTL)
		c.checkClock(time.Now(), time.Minute)
		synctest.Wait()
		if left := time.Until(due.Expiry()); left < store.DefaultTTL*9/10 || expired.Context().Err() == nil {
			t.Errorf("the first has %s left, and the context of the second has %v", left, expired.Context().Err())
		}
	})
}

func TestLeaseThatAnObserverEndsAtItsGrantIsNotKept(t *testing.T) {
	onVirtualTime(t, func(t *testing.T, c *Client, hold func(string) *Lease) {
		c.observers = append(c.observers, func(event Event) {
			if lease, held := FromContext(event.Context, event.Name); held {
				_ = lease.Release(event.Context)
			}
		})
		if lease := hold("job"); len(c.trackedLeases()) > 0 || lease.timer != nil {
			t.Error("the client still tracks the lease, or its timer runs")
		}
	})
}

func TestContextOfAGroupHasOneNode(t *testing.T) {
	onVirtualTime(t, func(t *testing.T, c *Client, _ func(string) *Lease) {
		err := c.DoAll(t.Context(), []string{"c", "a", "b"}, func(ctx context.Context, g *Group) error {
			for _, ctx := range []context.Context{ctx, g.Context()} {
				if node := nearestLeaseContext(ctx); len(node.leases) != 3 || nearestLeaseContext(node.parent) != nil {
					t.Errorf("the nearest node has %d leases, or there is another", len(node.leases))
				}
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	})
}
