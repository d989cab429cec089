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
	"time"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

// programs stand in for the reader's own. They write to the file $LOG.
var programs = map[string]string{
	"backup.sh":             `echo backup >>"$LOG"`,
	"page-someone":          `echo paged >>"$LOG"`,
	"scheduler":             `trap 'echo reloaded >>"$LOG"' HUP; echo started >>"$LOG"; while :; do sleep 0.05; done`,
	"train.sh":              `echo "$CUDA_VISIBLE_DEVICES" >>"$LOG"; until [ -e "$LOG.end" ]; do sleep 0.05; done`,
	"drain-and-reboot.sh":   `echo rebooting >>"$LOG"`,
	"deploy.sh":             `echo "deploying" >>"$LOG"`,
	"wait-until-healthy.sh": `true`,
}

// commandLines returns the page's shell snippets, and the commands of its crontab, units and manifests as shell text.
func commandLines(t *testing.T) []string {
	const page = "recipes.md"
	lines := snippets(t, page, "sh")
	for _, match := range regexp.MustCompile(`(?m)^(?:Exec\w+=|0 3 \* \* \* )(.*)|^ +command: (.*)`).FindAllStringSubmatch(read(t, page), -1) {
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
	t      *testing.T
	log    string
	env    []string
	server *testenv.Server
}

func (s site) start(host, line string) *exec.Cmd {
	s.t.Helper()
	if strings.HasPrefix(line, "holdfast lead") {
		line = "exec " + line // so that signals reach it
	}
	cmd := exec.CommandContext(s.t.Context(), "sh", "-ec", line)
	cmd.Dir, cmd.Env = filepath.Join(filepath.Dir(s.log), host), s.env
	cmd.Stderr = s.t.Output()
	cmd.WaitDelay = time.Second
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

func (s site) fail(cmd *exec.Cmd) {
	s.t.Helper()
	if cmd.Wait() == nil {
		s.t.Fatalf("%s succeeded", cmd)
	}
}

func (s site) write(file, text string) {
	s.t.Helper()
	if err := os.WriteFile(filepath.Join(filepath.Dir(s.log), file), []byte(text), 0o644); err != nil {
		s.t.Fatal(err)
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
	for name, text := range programs {
		if err := os.WriteFile(filepath.Join(bin, name), []byte("#!/bin/sh\n"+text+"\n"), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	t.Parallel() // only now: a process that is forked while a program is being written would keep it from running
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
		"nightly":       nightly(take("--once"), one("history nightly"), one("--max-age"), one("forget")),
		"daemon":        daemon(take("lead"), one("MAINPID")),
		"pool":          pool(one("--or"), one("--and")),
		"reboot":        reboot(one("drain-and-reboot"), one("wait-until-healthy")),
		"CI":            ciSteps(one("$CI_JOB_ID"), one("deploy.sh"), one("release staging")),
		"Prometheus":    prometheus(one("jq")),
		"Python":        python,
		"Python's wait": pythonEndedWhileWaiting,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			log := filepath.Join(t.TempDir(), "log")
			server := testenv.NewServer(t)
			try(site{t, log, append(environment(t, server, bin+":"+os.Getenv("PATH")), "LOG="+log), server})
		})
	}
	if len(untried) > 0 {
		t.Errorf("no test runs %q", untried)
	}
}

func nightly(jobs []string, show, alert, forget string) func(site) {
	return func(s site) {
		s.env = append(s.env, "HOLDFAST_RECOVERY=0") // or each restart would cost a window
		s.succeed(s.start("monitor", alert))
		want := []string{"paged"}
		for _, first := range jobs {
			s.server.Kill() // as the job is due
			s.write("stderr", "")
			job := s.start("", first+" 2>stderr")
			testenv.Eventually(s.t, "the job to wait", func() bool { return read(s.t, filepath.Join(job.Dir, "stderr")) != "" })
			s.server.Restart()
			s.succeed(job)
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
		s.succeed(s.start("a", before)) // a second time, which must not cost it its token
		s.fail(s.start("a", "HOLDFAST_REDIS="+testenv.UnusedAddr(s.t)+"\n"+after))
		s.succeed(s.start("a", after), third)
		s.awaitLog("rebooting", "rebooting", "rebooting")
		s.succeed(s.start("a", after)) // a boot that is no part of a rollout

		s.succeed(s.start("", "holdfast revoke --force reboot")) // as if b had taken too long
		s.succeed(s.start("b", after+"[ ! -e reboot.token ]"))
	}
}

func ciSteps(first, step, last string) func(site) {
	return func(s site) {
		s.succeed(s.start("a", first))
		second := s.start("b", first)
		s.awaitWaiter("staging")
		s.succeed(s.start("a", step))
		s.succeed(s.start("a", step))
		s.fail(s.start("b", step))
		s.succeed(s.start("a", last), second)
		s.fail(s.start("a", step))
		s.awaitLog("deploying", "deploying")
		s.succeed(s.start("never began", last))
	}
}

// ruleTest is for promtool. "fine" succeeds on the second day too, and "gone" loses its history.
const ruleTest = `rule_files: [rules.yml]
evaluation_interval: 15m
tests:
  - interval: 5m
    input_series:
      - {series: 'holdfast_last_success_timestamp_seconds{lock="fine"}', values: 0x287 86400x288}
      - {series: 'holdfast_last_success_timestamp_seconds{lock="broken"}', values: 0x576}
      - {series: 'holdfast_last_run_failed{lock="fine"}', values: 0x576}
      - {series: 'holdfast_last_run_failed{lock="broken"}', values: 0x287 1x288}
      - {series: 'holdfast_last_run_failed{lock="gone"}', values: 0x287}
    alert_rule_test:
      - {eval_time: 23h, alertname: JobOverdue}
      - {eval_time: 23h, alertname: JobForgotten}
      - {eval_time: 27h, alertname: JobOverdue, exp_alerts: [{exp_labels: {lock: broken}}]}
      - {eval_time: 27h, alertname: JobFailed, exp_alerts: [{exp_labels: {lock: broken}}]}
      - {eval_time: 27h, alertname: JobForgotten, exp_alerts: [{exp_labels: {lock: gone}}]}
`

func prometheus(export string) func(site) {
	return func(s site) {
		s.succeed(s.start("", export)) // with no job yet
		s.succeed(s.start("", `holdfast run --history 1h mended false || holdfast run --history 1h mended true
			holdfast run --history 1h broken true
			holdfast run --history 1h broken false || holdfast run --history 1h "$(printf 'a"\\\nz')" false || true`))
		s.write("export", export)
		s.succeed(s.start("", "holdfast run --history 1h broken sh export")) // a run that has not ended changes nothing
		s.fail(s.start("", "HOLDFAST_REDIS="+testenv.UnusedAddr(s.t)+" sh export"))
		metrics := read(s.t, filepath.Join(filepath.Dir(s.log), "holdfast.prom"))
		for _, want := range []string{
			`seconds{lock="mended"} [1-9]\d{9}`, `seconds{lock="broken"} [1-9]\d{9}`, `seconds{lock="a\\"\\\\\\nz"} 0`,
			`failed{lock="mended"} 0`, `failed{lock="broken"} 1`,
		} {
			if !regexp.MustCompile(want + "\n").MatchString(metrics) {
				s.t.Errorf("no %s in\n%s", want, metrics)
			}
		}

		manifests := snippets(s.t, "recipes.md", "yaml")
		s.write("rules.yml", manifests[slices.IndexFunc(manifests, func(text string) bool { return strings.HasPrefix(text, "groups:") })])
		s.write("test.yml", ruleTest)
		s.succeed(s.start("", "exec >&2; promtool check metrics <holdfast.prom; promtool check rules rules.yml; promtool test rules test.yml"))
	}
}

// pythonSetUp comes between the recipe and its use. The block is the program's argument.
const pythonSetUp = `import os, signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
def send_invoices(fence): exec(sys.argv[1])
`

func (s site) writePythonProgram() {
	code := snippets(s.t, "recipes.md", "python")
	s.write("program.py", code[0]+pythonSetUp+code[1])
}

func (s site) awaitLatestRun(name, outcome string) {
	s.t.Helper()
	testenv.Eventually(s.t, "a run to be recorded as "+outcome, func() bool {
		return s.start("", "holdfast history "+name+" | sed -n 2p | grep -q ' "+outcome+" '").Wait() == nil
	})
}

func python(s site) {
	s.writePythonProgram()
	for _, c := range []struct {
		block, outcome string
		succeeds       bool
	}{
		{"assert fence > 0 and os.system('holdfast run -n invoices true') != 0", "ok", true},
		{"raise ValueError", "failed", false},
		{"os.kill(os.getpid(), 9)", "failed", false},
		{"os.system('holdfast revoke --force invoices')", "lost", false},
	} {
		if err := s.start("", `python3 program.py "`+c.block+`"`).Wait(); (err == nil) != c.succeeds {
			s.t.Fatalf("%s: %v", c.block, err)
		}
		s.awaitLatestRun("invoices", c.outcome)
	}
}

func pythonEndedWhileWaiting(s site) {
	s.writePythonProgram()
	s.succeed(s.start("", "holdfast acquire --ttl 1h invoices"))
	endWith := func(sig syscall.Signal) {
		program := s.start("", "exec python3 program.py pass")
		s.awaitWaiter("invoices")
		if err := program.Process.Signal(sig); err != nil {
			s.t.Fatal(err)
		}
		overdue := time.AfterFunc(time.Minute, func() { _ = program.Process.Kill() })
		s.fail(program)
		if !overdue.Stop() {
			s.t.Fatalf("the program did not end on %v", sig)
		}
	}
	endWith(syscall.SIGTERM)
	s.succeed(s.start("", `case $(holdfast status invoices) in *waiting*) exit 1; esac`))

	endWith(syscall.SIGKILL)
	s.succeed(s.start("", "holdfast revoke --force invoices"))
	s.awaitLatestRun("invoices", "failed")
	s.succeed(s.start("", "holdfast run invoices true"))
}
