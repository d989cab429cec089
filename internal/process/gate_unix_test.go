//go:build unix

package process

import (
	"context"
	"os"
	"path/filepath"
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
