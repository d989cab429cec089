package main

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

// helpers waits for the watchdog and the gate of a run.
func (p *program) helpers() (watchdog, gate int) {
	p.t.Helper()
	testenv.Eventually(p.t, "the helpers to start", func() bool {
		watchdog = helperOf(p.Process.Pid, "__watchdog")
		gate = helperOf(watchdog, "__gate")
		return watchdog != 0 && gate != 0
	})
	return watchdog, gate
}

func collected(pid int) bool {
	_, err := os.Stat("/proc/" + strconv.Itoa(pid))
	return err != nil
}

// waitingRun starts a run behind a holder, which free takes away.
func waitingRun(t *testing.T, text string) (p *program, free func()) {
	server := testenv.NewServer(t)
	start(t, server.Addr(), "acquire", "--ttl", "1h", "job").exits(0)
	p = prepare(t, server.Addr(), "holdfast", "run", "job", "-c", text)
	p.Env = append(p.Env, "HOLDFAST_NAME=outer", "HOLDFAST_PREVIOUS=outer")
	return p.start(), func() { start(t, server.Addr(), "revoke", "--force", "job").exits(0) }
}

func TestCommandIsStartedByHelpersThatWereReadyBeforeTheGrant(t *testing.T) {
	t.Parallel()
	p, free := waitingRun(t, `echo "$$ $HOLDFAST_NAME ${HOLDFAST_PREVIOUS-unset} ${HOLDFAST_FENCE:+fenced}"`)
	_, gate := p.helpers()
	if output := p.output.String(); output != "" {
		t.Fatalf("before the grant it said %q", output)
	}
	free()
	p.exits(0)
	if got, want := p.output.String(), strconv.Itoa(gate)+" job unset fenced\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestHelperThatDiesDuringTheWaitIsReplaced(t *testing.T) {
	t.Parallel()
	for _, victim := range []string{"watchdog", "gate"} {
		p, free := waitingRun(t, "echo ran")
		watchdog, pid := p.helpers()
		if victim == "watchdog" {
			pid = watchdog
		}
		if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
			t.Fatal(err)
		}
		testenv.Eventually(t, "the "+victim+" to be collected", func() bool { return collected(pid) })
		free()
		p.exits(0)
		if output := p.output.String(); strings.Count(output, "ran") != 1 {
			t.Errorf("without its %s it said %q", victim, output)
		}
	}
}

func TestWaitThatEndsLeavesNoHelper(t *testing.T) {
	t.Parallel()
	p, _ := waitingRun(t, "echo ran")
	watchdog, gate := p.helpers()
	p.signal(syscall.SIGTERM)
	p.exits(143)
	if !collected(watchdog) || !collected(gate) || p.output.String() != "" {
		t.Errorf("the watchdog is gone: %v, the gate: %v, and the output is %q", collected(watchdog), collected(gate), &p.output)
	}
}
