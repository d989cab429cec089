package main

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

// scattered starts work that ignores TERM in two process groups of its own: one
// under the script, and one whose parent is gone. All keep the FIFO "alive" open.
const scattered = `exec 9>alive
work='trap "" TERM; : >"$0"; exec sleep 90'
(timeout 90 sh -c "$work" orphan &)
timeout 90 sh -c "$work" child &
until [ -e orphan ] && [ -e child ]; do sleep 0.02; done
`

const untilEnd = "echo ready; until [ -e end ]; do sleep 0.05; done"

// ending is a way for a run to lose its lock or give it up.
type ending struct {
	ttl   string
	cause func(f family, addr string)
}

var endings = map[string]ending{
	"command ends":     {"1h", func(f family, _ string) { f.askToEnd() }},
	"TERM":             {"1h", func(f family, _ string) { f.signal(syscall.SIGTERM) }},
	"INT":              {"1h", func(f family, _ string) { f.signal(syscall.SIGINT) }},
	"revoked":          {"1h", func(f family, addr string) { start(f.t, addr, "revoke", "job").exits(0) }},
	"holdfast killed":  {"2", func(f family, _ string) { f.signal(syscall.SIGKILL) }},
	"holdfast stopped": {"3", func(f family, _ string) { f.signal(syscall.SIGSTOP) }},
	"watchdog killed":  {"1h", func(f family, _ string) { _ = syscall.Kill(f.watchdog(), syscall.SIGKILL) }},
}

// pidFrom waits for a line such as "daemon=123", and kills that process when the test ends.
func (p *program) pidFrom(label string) int {
	p.t.Helper()
	p.seen = 0
	pid, _ := strconv.Atoi(p.expect(label + `=(\d+)\s`))
	process, err := os.FindProcess(pid)
	if err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(func() { _ = process.Kill() })
	return pid
}

func running(pid int) bool {
	stat, err := os.ReadFile(filepath.Join("/proc", strconv.Itoa(pid), "stat"))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func TestEveryDescendantIsDeadBeforeARivalAcquiresButTheDaemonOfACommandThatEnds(t *testing.T) {
	t.Parallel()
	// The shell's other jobs share holdfast's session, and exec makes them its children. One leaves its group late.
	const shell = `sleep 90 & echo sibling=$!; perl -e 'select(undef, undef, undef, 0.01) until -e "child"; setpgrp; sleep 90' & echo job=$!; setsid sleep 90 & echo stranger=$!; exec holdfast run job "$@"`
	const daemon = `setsid sh -c 'trap "" TERM; sleep 90 & echo worker=$!; echo daemon=$$; wait' & `
	for name, end := range endings {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testenv.NewServer(t)
			f := watchFamily(prepare(t, server.Addr(), "sh", "-c", shell, "sh", "--ttl", end.ttl, "--grace", "0.6", "-c", daemon+scattered+untilEnd))
			bystanders := map[string]int{}
			for _, label := range []string{"sibling", "job", "stranger", "daemon", "worker"} {
				bystanders[label] = f.pidFrom(label)
			}
			end.cause(f, server.Addr())
			f.isDeadWhenRivalAcquires(server)
			for label, pid := range bystanders {
				underSetsid := label == "daemon" || label == "worker"
				if want := !underSetsid || name == "command ends"; running(pid) != want {
					t.Errorf("the %s runs: %v, want %v", label, !want, want)
				}
			}
		})
	}
}

func TestWorkerUnderSetsidGetsTermWhenTheLockIsLost(t *testing.T) {
	t.Parallel()
	const work = `trap "echo cleaned up; exit" TERM; echo worker=$$; while :; do sleep 0.05; done`
	addr := testenv.NewServer(t).Addr()
	p := start(t, addr, "run", "--ttl", "1h", "job", "sh", "-c", `(setsid sh -c "$0" &); sleep 90`, work)
	p.pidFrom("worker")
	start(t, addr, "revoke", "job").exits(0)
	p.expect("cleaned up")
	p.exits(75)
}

func TestWorkerUnderSetsidEndsWithACommandThatIsInterruptedDirectly(t *testing.T) {
	t.Parallel()
	p := start(t, testenv.NewServer(t).Addr(), "run", "--grace", "0.1", "job", "-c",
		`setsid sh -c 'echo worker=$$; : >up; exec sleep 90' & until [ -e up ]; do sleep 0.02; done; kill -TERM $$`)
	worker := p.pidFrom("worker")
	p.exits(143)
	if running(worker) {
		t.Error("the worker runs on")
	}
}

func TestDaemonOutlivesTheStoppingOfLeftovers(t *testing.T) {
	t.Parallel()
	p := start(t, testenv.NewServer(t).Addr(), "run", "--grace", "0.1", "job", "-c",
		`setsid sh -c 'echo daemon=$$; : >up; exec sleep 90 >&- 2>&-' & until [ -e up ]; do sleep 0.02; done; trap "" TERM; sleep 90 &`)
	daemon := p.pidFrom("daemon")
	p.expect("they were stopped")
	p.exits(0)
	if !running(daemon) {
		t.Error("the daemon was stopped too")
	}
}

func TestDaemonIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	// It calls setsid only after the command has ended.
	p := start(t, testenv.NewServer(t).Addr(), "run", "--ttl", "1h", "job", "-c",
		`(while kill -0 $$; do sleep 0.02; done; exec setsid sleep 90) >/dev/null 2>&1 & echo daemon=$!`)
	daemon := p.pidFrom("daemon")
	p.exits(0)
	if output := p.output.String(); !running(daemon) || strings.Contains(output, "holdfast:") {
		t.Errorf("running: %v, output: %q", running(daemon), output)
	}
}

func TestTermReachesWorkInAnotherProcessGroup(t *testing.T) {
	t.Parallel()
	const work = `trap "echo cleaned up; exit" TERM; echo ready; while :; do sleep 0.05; done`
	// With a trap, the shell waits for its child.
	p := start(t, testenv.NewServer(t).Addr(), "run", "job", "sh", "-c", `trap : TERM; timeout 90 sh -c "$0"; exit 3`, work)
	p.expect("ready")
	p.signal(syscall.SIGTERM)
	p.expect("cleaned up")
	p.exits(3)
}

func TestForkingDoesNotOutrunASignal(t *testing.T) {
	t.Parallel()
	// Each process starts the next and exits, until the test's directory is gone.
	const relay = `exec 9>alive; timeout 90 perl -e 'fork && exit while -e "alive"'; `
	for _, name := range []string{"TERM", "holdfast killed"} {
		server, end := testenv.NewServer(t), endings[name]
		f := startFamily(t, server.Addr(), "--ttl", end.ttl, "-c", relay+untilEnd)
		end.cause(f, server.Addr())
		f.isDeadWhenRivalAcquires(server)
	}
}

func TestDescendantInOurOwnGroupIsKilledAlone(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	const joins = `exec 9>alive; perl -e 'setpgrp 0, $ENV{GROUP} or die; $| = 1; print "ready\n"; sleep 90' & until [ -e end ]; do sleep 0.05; done`
	f := watchFamily(prepare(t, server.Addr(), "sh", "-c", `GROUP=$$ holdfast run --grace 0.1 job -c "$0"; exit 3`, joins))
	f.askToEnd()
	f.isDeadWhenRivalAcquires(server)
	f.exits(3)
}

func TestStoppedWatchdogIsWoken(t *testing.T) {
	t.Parallel()
	start(t, testenv.NewServer(t).Addr(), "run", "job", "-c", "kill -STOP $PPID; exit 3").exits(3)
}

func TestTerminalComesBackFromAKilledShellsJob(t *testing.T) {
	t.Parallel()
	c := startOnTerminal(t, testenv.NewServer(t).Addr(), "sh", "-c", `holdfast run --grace 0.1 job bash --norc --noediting -i; echo back; read more; echo "then-$more"`)
	c.send("sh -c 'kill -9 $PPID; exec sleep 90'\n")
	c.expect("back")
	c.send("two\n")
	c.expect("then-two")
}

func TestInheritedChildrenAreReapedWhileNoCommandRuns(t *testing.T) {
	t.Parallel()
	addr := testenv.NewServer(t).Addr()
	start(t, addr, "acquire", "--ttl", "1h", "job").exits(0)
	for command, ready := range map[string]string{
		"lead job true":                  "standing by",
		"run --verbose job true":         "waiting",
		"acquire --verbose --ttl 1h job": "waiting",
		"status --watch job":             "held",
	} {
		p := prepare(t, addr, "sh", "-c", "(until [ -e end ]; do sleep 0.05; done) & echo child=$!; exec holdfast "+command).start()
		child := p.expect(`child=(\d+)\s`)
		p.expect(ready)
		p.askToEnd()
		testenv.Eventually(t, command+" to reap its child", func() bool {
			_, err := os.Stat("/proc/" + child)
			return err != nil
		})
	}
}
