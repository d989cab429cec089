//go:build unix

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// stubborn starts a grandchild that ignores TERM. Both keep the FIFO "alive" open.
const stubborn = `exec 9>alive; sh -c 'trap "" TERM; echo ready; exec sleep 90' & `

// family is a run whose command and descendants can be seen to be alive.
type family struct {
	*program
	fifo int
}

func startFamily(t *testing.T, addr string, args ...string) family {
	t.Helper()
	return watchFamily(prepare(t, addr, "holdfast", append([]string{"run", "job"}, args...)...))
}

func watchFamily(p *program) family {
	t := p.t
	t.Helper()
	path := filepath.Join(p.Dir, "alive")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	fifo, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { syscall.Close(fifo) })
	f := family{p.start(), fifo}
	f.expect("ready")
	if !f.alive() {
		t.Fatal("the command is not running")
	}
	return f
}

// alive reports whether any process has the FIFO open. Unlike a probe by pid,
// it takes a zombie for dead.
func (f family) alive() bool {
	_, err := syscall.Read(f.fifo, make([]byte, 1))
	return errors.Is(err, syscall.EAGAIN)
}

// isDeadWhenRivalAcquires looks at the very moment of the grant.
func (f family) isDeadWhenRivalAcquires(server *testenv.Server) {
	f.t.Helper()
	rival, err := holdfast.New(server.Client())
	if err != nil {
		f.t.Fatal(err)
	}
	defer rival.Close()
	if _, err := rival.Acquire(f.t.Context(), "job", holdfast.WithWait(time.Minute)); err != nil {
		f.t.Fatal(err)
	}
	if f.alive() {
		f.t.Fatal("a rival holds the lock, and the command's work is still alive")
	}
}

func (f family) watchdog() int {
	f.t.Helper()
	pid := helperOf(f.Process.Pid, "__watchdog")
	if pid == 0 {
		f.t.Fatal("no watchdog among the processes")
	}
	return pid
}

// helperOf returns the pid of parent's child with that role, or zero.
func helperOf(parent int, role string) int {
	table, _ := exec.Command("ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "args=").Output()
	row := regexp.MustCompile(fmt.Sprintf(`(\d+) +%d .*%s`, parent, role)).FindSubmatch(table)
	if row == nil {
		return 0
	}
	pid, _ := strconv.Atoi(string(row[1]))
	return pid
}

func TestGroupIsDeadBeforeARivalAcquires(t *testing.T) {
	t.Parallel()
	shortLease := []string{"--ttl", "3", "--grace", "1", "-c", stubborn + "wait"}

	t.Run("link black-holed", func(t *testing.T) {
		t.Parallel()
		server := testenv.NewServer(t)
		proxy := testenv.NewProxy(t, server.Addr())
		f := startFamily(t, proxy.Addr(), shortLease...)
		proxy.BlackHole()
		f.isDeadWhenRivalAcquires(server)
		proxy.Heal()
		f.exits(75)
	})
	t.Run("link cut", func(t *testing.T) {
		t.Parallel()
		server := testenv.NewServer(t)
		proxy := testenv.NewProxy(t, server.Addr())
		f := startFamily(t, proxy.Addr(), shortLease...)
		proxy.Refuse()
		proxy.Cut()
		f.isDeadWhenRivalAcquires(server)
		f.exits(75)
	})
	t.Run("holdfast stopped", func(t *testing.T) {
		t.Parallel()
		server := testenv.NewServer(t)
		f := startFamily(t, server.Addr(), shortLease...)
		f.signal(syscall.SIGSTOP)
		f.isDeadWhenRivalAcquires(server)
		f.signal(syscall.SIGCONT)
		f.exits(75)
		if !jobIsHeld(t, server) {
			t.Error("on waking it released the rival's lock")
		}
	})
	t.Run("holdfast stopped, with another lock that lasts longer", func(t *testing.T) {
		t.Parallel()
		server := testenv.NewServer(t)
		// "job" is granted at once and "later" when this runs out, so "job" expires first.
		start(t, server.Addr(), "acquire", "--ttl", "0.7", "later").exits(0)
		f := watchFamily(prepare(t, server.Addr(), "holdfast", "run", "later", "--and", "job", "--ttl", "4", "-c", stubborn+"wait"))
		f.signal(syscall.SIGSTOP)
		f.isDeadWhenRivalAcquires(server)
		f.signal(syscall.SIGCONT)
		f.exits(75)
	})
	t.Run("holdfast killed with its whole job", func(t *testing.T) {
		t.Parallel()
		server := testenv.NewServer(t)
		f := startFamily(t, server.Addr(), "--ttl", "1h", "-c", stubborn+"wait")
		if err := syscall.Kill(-f.Process.Pid, syscall.SIGKILL); err != nil {
			t.Fatal(err)
		}
		testenv.Eventually(t, "the group to die", func() bool { return !f.alive() })
		if !jobIsHeld(t, server) {
			t.Error("the lock passed on first")
		}
	})
	t.Run("command leaves a grandchild behind", func(t *testing.T) {
		t.Parallel()
		server := testenv.NewServer(t)
		f := startFamily(t, server.Addr(), "--ttl", "1h", "--grace", "0.5", "-c", stubborn+"until [ -e end ]; do sleep 0.05; done")
		f.askToEnd()
		f.isDeadWhenRivalAcquires(server)
		f.exits(0)
		f.expect("they were stopped")
	})
	t.Run("watchdog killed", func(t *testing.T) {
		t.Parallel()
		server := testenv.NewServer(t)
		f := startFamily(t, server.Addr(), "--ttl", "1h", "--grace", "0.2", "-c", stubborn+"wait")
		if err := syscall.Kill(f.watchdog(), syscall.SIGKILL); err != nil {
			t.Fatal(err)
		}
		f.isDeadWhenRivalAcquires(server)
		f.exits(70)
		f.expect("watchdog")
	})
}

func TestRenewalsKeepTheWatchdogAtBay(t *testing.T) {
	t.Parallel()
	start(t, testenv.NewServer(t).Addr(), "run", "--ttl", "2", "job", "sleep", "3").exits(0)
}

func TestSignalsArePassedOn(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	for name, sig := range map[string]syscall.Signal{"INT": syscall.SIGINT, "TERM": syscall.SIGTERM, "HUP": syscall.SIGHUP, "QUIT": syscall.SIGQUIT} {
		if signal.Ignored(sig) { // as by nohup, which holdfast then respects
			continue
		}
		p := start(t, server.Addr(), "run", "job", "-c", `ulimit -c 0; trap "exit 9" `+name+`; echo ready; while :; do sleep 0.05; done`)
		p.expect("ready")
		p.signal(sig)
		p.exits(9)
		if jobIsHeld(t, server) {
			t.Fatalf("the lock is still held after %s", name)
		}
	}
}

func TestOtherSignalsReachTheCommandAndSpareItsHelpers(t *testing.T) {
	t.Parallel()
	p := start(t, testenv.NewServer(t).Addr(), "run", "job", "-c", `sleep 90 & helper=$!
		for name in USR1 USR2 ALRM WINCH; do trap "echo got $name" $name; done
		echo ready; until [ -e end ]; do sleep 0.05; done; kill $helper; wait $helper`)
	p.expect("ready")
	for name, sig := range map[string]syscall.Signal{"USR1": syscall.SIGUSR1, "USR2": syscall.SIGUSR2, "ALRM": syscall.SIGALRM, "WINCH": syscall.SIGWINCH} {
		p.signal(sig)
		p.expect("got " + name)
	}
	p.askToEnd()
	p.exits(143)
}

func TestStopTimeoutKillsWorkThatIgnoresTerm(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	for text, timeout := range map[string]time.Duration{"0": 0, "0.3": 300 * time.Millisecond} {
		f := startFamily(t, server.Addr(), "--ttl", "1h", "--stop-timeout", text, "-c", `trap "" TERM; `+stubborn+"wait")
		sent := time.Now()
		f.signal(syscall.SIGTERM)
		f.exits(137)
		if took := time.Since(sent); took < timeout || f.alive() || jobIsHeld(t, server) {
			t.Errorf("after %v of %v: alive: %v, held: %v", took, timeout, f.alive(), jobIsHeld(t, server))
		}
	}
}

func TestSignalEndsTheWaitAndGivesUpThePlace(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	start(t, server.Addr(), "acquire", "--ttl", "1h", "job").exits(0)
	waiting := func() bool {
		status := start(t, server.Addr(), "status", "job")
		status.exits(0)
		return strings.Contains(status.output.String(), "waiting")
	}
	p := start(t, server.Addr(), "run", "job", "touch", "ran")
	testenv.Eventually(t, "a waiter", waiting)
	p.signal(syscall.SIGTERM)
	p.exits(143)
	if p.created("ran") || waiting() || p.output.String() != "" {
		t.Errorf("ran: %v, still waiting: %v, output: %q", p.created("ran"), waiting(), &p.output)
	}
}

func TestTwentyRunsLoseNoIncrement(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	counter := filepath.Join(t.TempDir(), "counter")
	if err := os.WriteFile(counter, []byte("0\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	var runs []*program
	for range 20 {
		runs = append(runs, start(t, server.Addr(), "run", "counter", "sh", "-c", `read n <"$0"; sleep 0.02; echo $((n+1)) >"$0"`, counter))
	}
	for _, run := range runs {
		run.exits(0)
	}
	if count, err := os.ReadFile(counter); string(count) != "20\n" {
		t.Fatalf("the counter is %q (%v), want 20", count, err)
	}
}
