//go:build unix

package process

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// The tests of cmd/holdfast cover the rest, under real locks. These reach the
// moments that cannot be hit from outside.

func TestMain(m *testing.M) {
	RunHelper()
	os.Exit(m.Run())
}

type fixedLease time.Time

func (fixedLease) Context() context.Context { return context.Background() }
func (l fixedLease) Expiry() time.Time      { return time.Time(l) }

func touching(t *testing.T) (cmd Command, ran func() bool) {
	file := filepath.Join(t.TempDir(), "ran")
	return Command{Path: defaultShell, Args: []string{"sh", "-c", `: >"$0"`, file}}, func() bool {
		_, err := os.Stat(file)
		return err == nil
	}
}

func TestCommandNeverStartsIfTheWatchdogDiesFirst(t *testing.T) {
	cmd, ran := touching(t)
	group, gate, err := startGate(cmd.Path, cmd.Args)
	if err != nil {
		t.Fatal(err)
	}
	gate.Close() // as dying would
	if _, err := syscall.Wait4(group.leader(), nil, 0, nil); err != nil {
		t.Fatal(err)
	}
	if ran() {
		t.Fatal("the command ran unwatched")
	}
}

func TestCommandStartsOnlyBeforeTheExpiry(t *testing.T) {
	for left, want := range map[time.Duration]bool{time.Hour: true, -time.Second: false} {
		cmd, ran := touching(t)
		result, err := Run(fixedLease(time.Now().Add(left)), cmd)
		if succeeded := err == nil && result.Code == 0; ran() != want || succeeded != want {
			t.Errorf("with %v left: ran %v, exit code %d, error %v", left, ran(), result.Code, err)
		}
	}
}

func TestRunsFollowEachOtherAndLeaveNoChild(t *testing.T) {
	for _, text := range []string{"sleep 90 & exit 3", "kill -9 $PPID; sleep 90", "exit 3"} {
		result, err := Run(fixedLease(time.Now().Add(time.Hour)), Command{Path: defaultShell, Args: []string{"sh", "-c", text}})
		if unwatched := strings.HasPrefix(text, "kill"); errors.Is(err, errUnwatched) != unwatched || !unwatched && result.Code != 3 {
			t.Errorf("%q: exit code %d, error %v", text, result.Code, err)
		}
		Dismiss()
		if pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); !errors.Is(err, syscall.ECHILD) {
			t.Errorf("%q: a child is left (%d, %v)", text, pid, err)
		}
	}
}

// renewedLease gives a watchdog that is still starting a deadline that has passed, and is renewed after that.
type renewedLease struct {
	moved chan struct{}
	asked bool
}

func (*renewedLease) Context() context.Context { return context.Background() }

func (l *renewedLease) Expiry() time.Time {
	early := !l.asked && len(l.moved) == 0 // for the move, and not yet for the gate
	l.asked = true
	if early {
		return time.Now()
	}
	return time.Now().Add(time.Hour)
}

func TestDeadlineThatPassesBeforeTheStartIsNotHeldAgainstARenewedLease(t *testing.T) {
	cmd, ran := touching(t)
	lease := &renewedLease{moved: make(chan struct{}, 1)}
	lease.moved <- struct{}{}
	cmd.ExpiryMoved = lease.moved
	if result, err := Run(lease, cmd); err != nil || result.Code != 0 || !ran() {
		t.Errorf("ran %v, exit code %d, error %v", ran(), result.Code, err)
	}
}

func TestKillAtTheDeadlineIsReported(t *testing.T) {
	_, err := Run(fixedLease(time.Now().Add(200*time.Millisecond)), Command{Path: defaultShell, Args: []string{"sh", "-c", "sleep 90"}})
	if !errors.Is(err, errOverdue) {
		t.Errorf("got error %v", err)
	}
}
