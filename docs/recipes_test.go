//go:build unix

package docs_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

// programs stand in for the reader's own. They write to the file $LOG.
var programs = map[string]string{
	"backup.sh":             `echo backup >>"$LOG"`,
	"page-someone":          `echo paged >>"$LOG"`,
	"scheduler":             `trap 'echo reloaded >>"$LOG"' HUP; echo started >>"$LOG"; while :; do sleep 0.05; done`,
	"train.sh":              `echo "$CUDA_VISIBLE_DEVICES" >>"$LOG"; until [ -e "$LOG.end" ]; do sleep 0.05; done`,
	"drain-and-reboot.sh":   `echo rebooting >>"$LOG"`,
	"wait-until-healthy.sh": `true`,
}

// commandLines returns the page's shell snippets, and the commands of its units and manifests as shell text.
func commandLines(t *testing.T) []string {
	const page = "recipes.md"
	lines := snippets(t, page, "sh")
	for _, match := range regexp.MustCompile(`(?m)^Exec\w+=(.*)|^ +command: (.*)`).FindAllStringSubmatch(read(t, page), -1) {
		if match[2] == "" {
			lines = append(lines, match[1])
			continue
		}
		var words []string
		if err := json.Unmarshal([]byte(match[2]), &words); err != nil {
			t.Fatal(err)
		}
		lines = append(lines, strings.Join(words, " "))
	}
	return lines
}

// site is the hosts of one recipe. Each host is a directory.
type site struct {
	t   *testing.T
	log string
	env []string
}

func (s site) start(host, line string) *exec.Cmd {
	s.t.Helper()
	if strings.HasPrefix(line, "holdfast lead") {
		line = "exec " + line // so that signals reach it
	}
	cmd := exec.CommandContext(s.t.Context(), "sh", "-ec", line)
	cmd.Dir, cmd.Env = filepath.Join(filepath.Dir(s.log), host), s.env
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err := errors.Join(os.MkdirAll(cmd.Dir, 0o755), cmd.Start()); err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = cmd.Wait() }) // unless the test has
	return cmd
}

func (s site) succeed(cmds ...*exec.Cmd) {
	s.t.Helper()
	for _, cmd := range cmds {
		if err := cmd.Wait(); err != nil {
			s.t.Fatalf("%v from %s", err, cmd)
		}
	}
}

// awaitLog waits until the programs have written just these lines, in any order.
func (s site) awaitLog(want ...string) {
	s.t.Helper()
	want = slices.Sorted(slices.Values(want))
	testenv.Eventually(s.t, fmt.Sprint("the log to be ", want), func() bool {
		log, _ := os.ReadFile(s.log)
		return slices.Equal(slices.Sorted(strings.FieldsSeq(string(log))), want)
	})
}

func (s site) awaitWaiter(name string) {
	s.t.Helper()
	testenv.Eventually(s.t, "a waiter for "+name, func() bool {
		return s.start("", `case $(holdfast status `+name+`) in *waiting*) ;; *) exit 1; esac`).Wait() == nil
	})
}

func TestRecipesWork(t *testing.T) {
	bin := t.TempDir()
	if output, err := exec.Command("go", "build", "-o", bin, "../cmd/holdfast").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	for name, text := range programs {
		if err := os.WriteFile(filepath.Join(bin, name), []byte("#!/bin/sh\n"+text+"\n"), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	untried := commandLines(t)
	take := func(text string) (lines []string) {
		untried = slices.DeleteFunc(untried, func(line string) bool {
			if strings.Contains(line, text) {
				lines = append(lines, line)
			}
			return strings.Contains(line, text)
		})
		return lines
	}
	one := func(text string) string {
		lines := take(text)
		if len(lines) != 1 {
			t.Fatalf("want one command line with %q, got %q", text, lines)
		}
		return lines[0]
	}
	for name, try := range map[string]func(site){
		"nightly": nightly(take("--once"), one("history nightly"), one("--max-age"), one("forget")),
		"daemon":  daemon(take("lead"), one("MAINPID")),
		"pool":    pool(one("--or"), one("--and")),
		"reboot":  reboot(one("acquire"), one("release")),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			log := filepath.Join(t.TempDir(), "log")
			try(site{t, log, []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "LOG=" + log, "HOLDFAST_REDIS=" + testenv.NewServer(t).Addr()}})
		})
	}
	if len(untried) > 0 {
		t.Errorf("no test runs %q", untried)
	}
}

func nightly(jobs []string, show, alert, forget string) func(site) {
	return func(s site) {
		s.succeed(s.start("monitor", alert))
		want := []string{"paged"}
		for _, first := range jobs {
			s.succeed(s.start("a", first))
			for _, other := range jobs {
				s.succeed(s.start("b", other))
			}
			s.succeed(s.start("monitor", alert), s.start("a", show), s.start("a", forget))
			want = append(want, "backup")
			s.awaitLog(want...)
		}
	}
}

func daemon(leaders []string, reload string) func(site) {
	return func(s site) {
		leader, want := s.start("a", leaders[len(leaders)-1]), []string{"started"}
		for _, line := range leaders {
			s.awaitLog(want...)
			standby := s.start("b", line)
			s.awaitWaiter("leader")
			for _, host := range []*exec.Cmd{standby, leader} {
				s.succeed(s.start("", fmt.Sprintf("MAINPID=%d; %s", host.Process.Pid, reload)))
			}
			if !signal.Ignored(syscall.SIGHUP) { // as by nohup, which holdfast then respects
				want = append(want, "reloaded")
			}
			s.awaitLog(want...)
			if err := errors.Join(leader.Process.Signal(syscall.SIGTERM), leader.Wait()); leader.ProcessState.ExitCode() != 143 {
				s.t.Fatalf("the leader ended with %v", err)
			}
			leader, want = standby, append(want, "started")
		}
		s.awaitLog(want...)
	}
}

func pool(anyDevice, twoDevices string) func(site) {
	return func(s site) {
		jobs := []*exec.Cmd{s.start("", anyDevice), s.start("", anyDevice), s.start("", anyDevice)}
		s.awaitLog("0", "1", "2")
		jobs = append(jobs, s.start("", twoDevices))
		s.awaitWaiter("lab-1:gpu0")
		s.succeed(append(jobs, s.start("", `: >"$LOG.end"`))...)
		s.awaitLog("0", "1", "2", "0,1")
	}
}

func reboot(before, after string) func(site) {
	return func(s site) {
		s.succeed(s.start("a", before), s.start("b", before))
		third := s.start("c", before)
		s.awaitWaiter("reboot")
		s.awaitLog("rebooting", "rebooting")
		s.succeed(s.start("a", after), third)
		s.awaitLog("rebooting", "rebooting", "rebooting")
		s.succeed(s.start("a", after)) // a boot that is no part of a rollout
	}
}
