package holdfasttest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/holdfasttest"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fakeT records errors in place of failing.
type fakeT struct {
	testing.TB
	errors   []string
	cleanups []func()
}

func (*fakeT) Helper()            {}
func (t *fakeT) Cleanup(f func()) { t.cleanups = append(t.cleanups, f) }

func (t *fakeT) Errorf(format string, args ...any) {
	t.errors = append(t.errors, fmt.Sprintf(format, args...))
}

func (t *fakeT) finish() {
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
}

func take(t *testing.T, locks *holdfasttest.Locks, name string, opts ...holdfast.Option) *holdfast.Lease {
	t.Helper()
	lease, err := locks.TryAcquire(t.Context(), name, opts...)
	if err != nil {
		t.Fatal(err)
	}
	return lease
}

func TestEachClientHasItsOwnServerAndTakesItsOptions(t *testing.T) {
	t.Parallel()
	locks := holdfasttest.New(t, holdfast.WithOwner("ann"))
	take(t, locks, "job")
	take(t, holdfasttest.New(t), "job")

	_, err := locks.TryAcquire(t.Context(), "job")
	var locked *holdfast.LockedError
	if !errors.As(err, &locked) || locked.Owner != "ann" {
		t.Errorf("got %v, want a lock held by ann", err)
	}
}

func TestLocksExpireInRealTime(t *testing.T) {
	t.Parallel()
	locks := holdfasttest.New(t, holdfast.WithWait(time.Minute))
	for range 2 {
		if _, err := locks.Acquire(t.Context(), "job", holdfast.WithTTL(time.Second), holdfast.WithAutoRenew(false)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestLoseEndsEveryLeaseOnTheNameAtOnceAndNoOther(t *testing.T) {
	t.Parallel()
	locks := holdfasttest.New(t, holdfast.WithTTL(time.Hour), holdfast.WithPrefix("lock:"))
	original := take(t, locks, "resumed")
	resumed, err := locks.Resume(t.Context(), "resumed", original.Token())
	if err != nil {
		t.Fatal(err)
	}
	other := take(t, locks, "other")
	for name, leases := range map[string][]*holdfast.Lease{
		"renewed": {take(t, locks, "renewed")},
		"fixed":   {take(t, locks, "fixed", holdfast.WithAutoRenew(false))},
		"shared":  {take(t, locks, "shared", holdfast.Shared()), take(t, locks, "shared", holdfast.Shared())},
		"permits": {take(t, locks, "permits", holdfast.Semaphore(2)), take(t, locks, "permits", holdfast.Semaphore(2))},
		"resumed": {original, resumed},
	} {
		locks.Lose(name)
		for _, lease := range leases {
			if cause := context.Cause(lease.Context()); !errors.Is(cause, holdfast.ErrLost) {
				t.Errorf("%s: the context's cause is %v", name, cause)
			}
		}
		take(t, locks, name)
	}
	if err := other.Renew(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestLoseTakesALockFromAnotherClient(t *testing.T) {
	t.Parallel()
	locks := holdfasttest.New(t, holdfast.WithPrefix("lock:"))
	other, err := holdfast.New(locks.Redis(), holdfast.WithPrefix("lock:"), holdfast.WithTTL(time.Hour))
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	for name, opts := range map[string][]holdfast.Option{"exclusive": nil, "shared": {holdfast.Shared()}} {
		lease, err := other.TryAcquire(t.Context(), name, opts...)
		if err != nil {
			t.Fatal(err)
		}
		locks.Lose(name)
		if err := lease.Renew(t.Context()); !errors.Is(err, holdfast.ErrLost) {
			t.Errorf("%s: a renewal gave %v", name, err)
		}
		take(t, locks, name)
	}
}

func TestLoseLetsTheWaiterIn(t *testing.T) {
	t.Parallel()
	locks := holdfasttest.New(t, holdfast.WithTTL(time.Hour))
	take(t, locks, "job")
	done := make(chan error)
	go func() {
		done <- locks.Do(t.Context(), "job", func(ctx context.Context, lease *holdfast.Lease) error { return lease.Renew(ctx) })
	}()
	testenv.Eventually(t, "the waiter", func() bool {
		status, err := locks.Status(t.Context(), "job")
		return err == nil && len(status.Waiters) == 1
	})
	locks.Lose("job")
	if err := <-done; err != nil {
		t.Error(err)
	}
}

func TestLoseFailsTheTestIfTheLockIsNotHeld(t *testing.T) {
	t.Parallel()
	inner := new(fakeT)
	defer inner.finish()
	locks := holdfasttest.New(inner)
	if err := take(t, locks, "job").Release(t.Context()); err != nil {
		t.Fatal(err)
	}
	locks.Lose("job")
	if want := []string{`holdfasttest: cannot lose "job", which is not held`}; !slices.Equal(inner.errors, want) {
		t.Errorf("got %q, want %q", inner.errors, want)
	}
}

func TestOutageFailsCallsUntilItIsOverAndLosesNoData(t *testing.T) {
	t.Parallel()
	ctx, locks := t.Context(), holdfasttest.New(t)
	lease, err := locks.TryAcquire(ctx, "job")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := lease.TxPipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Set(ctx, "data", "kept", 0).Err() }); err != nil {
		t.Fatal(err)
	}

	restore := locks.Outage()
	if _, err := locks.TryAcquire(ctx, "other"); !errors.Is(err, holdfast.ErrUnavailable) || locks.Redis().Ping(ctx).Err() == nil {
		t.Errorf("in the outage got %v, or the data could be reached", err)
	}
	restore()
	restore()
	if err := lease.Renew(ctx); err != nil || locks.Redis().Get(ctx, "data").Val() != "kept" {
		t.Errorf("afterwards got %v, or the data is gone", err)
	}
}

func TestAServerInsideTheProcessNeverHasARecoveryWindow(t *testing.T) {
	t.Parallel()
	own := holdfasttest.New(t)
	plain := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
	defer plain.Close()
	onPlain, err := holdfast.New(plain)
	if err != nil {
		t.Fatal(err)
	}
	defer onPlain.Close()

	for rdb, locks := range map[*redis.Client]*holdfast.Client{own.Redis(): own.Client, plain: onPlain} {
		for _, when := range []string{"at first", "after FLUSHALL"} {
			for name, opts := range map[string][]holdfast.Option{"exclusive": nil, "shared": {holdfast.Shared()}} {
				if _, err := locks.TryAcquire(t.Context(), name, opts...); err != nil {
					t.Errorf("%s: %v", when, err)
				}
			}
			if err := rdb.FlushAll(t.Context()).Err(); err != nil {
				t.Fatal(err)
			}
		}
	}
}
