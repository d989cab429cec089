package gocronlock_test

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/go-co-op/gocron/v2"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/integrations/gocronlock"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func TestARecoveryWindowDelaysARunAndDoesNotSkipIt(t *testing.T) {
	t.Parallel()
	for name, sharing := range map[string]func(*holdfast.Client) gocron.SchedulerOption{
		"locker": func(locks *holdfast.Client) gocron.SchedulerOption {
			return gocron.WithDistributedLocker(gocronlock.NewLocker(locks, 0))
		},
		"elector": func(locks *holdfast.Client) gocron.SchedulerOption {
			return gocron.WithDistributedElector(gocronlock.NewElector(locks, "job"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testenv.NewServer(t)
			server.Restart()
			locks := newLocks(t, server.Client())
			var ran atomic.Bool
			start(t, sharing(locks), once, func() { ran.Store(true) })
			testenv.Eventually(t, "the scheduler to wait", func() bool {
				status, _ := locks.Status(t.Context(), "job")
				return len(status.Waiters) > 0
			})
			if ran.Load() {
				t.Error("the job ran in the window")
			}
			server.Age("")
			testenv.Eventually(t, "the run", ran.Load)
		})
	}
}

func TestAHolderInARecoveryWindowIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t, "--appendonly", "yes", "--appendfsync", "always")
	if _, err := newLocks(t, server.Client()).TryAcquire(t.Context(), "job"); err != nil {
		t.Fatal(err)
	}
	server.Restart()
	locks := newLocks(t, server.Client())
	if _, err := gocronlock.NewLocker(locks, 0).Lock(t.Context(), "job"); !errors.Is(err, holdfast.ErrLocked) {
		t.Errorf("got %v", err)
	}
	if status, err := locks.Status(t.Context(), "job"); status.Recovering == 0 {
		t.Errorf("the window is over (%v)", err)
	}
}
