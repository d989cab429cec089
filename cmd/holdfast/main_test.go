//go:build unix

package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

// nowhere keeps a test that names no server away from the default address.
const nowhere = "unix:///nonexistent/holdfast-test.sock"

// TestMain puts this binary on the PATH as holdfast.
func TestMain(m *testing.M) {
	testscript.Main(withTestEnv{m}, map[string]func(){"holdfast": main})
}

type withTestEnv struct{ *testing.M }

func (m withTestEnv) Run() int {
	os.Setenv("HOLDFAST_REDIS", nowhere)
	os.Unsetenv("HOLDFAST_PASSWORD_FILE")
	os.Unsetenv("HOLDFAST_PREFIX")
	os.Setenv("SHELL", "/bin/sh")
	os.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1")
	return m.M.Run()
}

// transcript collects output while a test reads it.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// program is a process that a test has started.
type program struct {
	*exec.Cmd
	t      *testing.T
	output transcript // stdout and stderr
	seen   int        // how much of it expect has passed
	ended  chan struct{}
}

// prepare makes a program that runs in a new directory, with the server at addr.
func prepare(t *testing.T, addr, name string, args ...string) *program {
	p := &program{Cmd: exec.Command(name, args...), t: t, ended: make(chan struct{})}
	p.Dir = t.TempDir()
	p.Env = append(os.Environ(), "HOLDFAST_REDIS="+addr)
	p.Stdout, p.Stderr = &p.output, &p.output
	p.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // away from the developer's terminal
	p.WaitDelay = time.Second
	return p
}

func (p *program) start() *program {
	p.t.Helper()
	if err := p.Start(); err != nil {
		p.t.Fatal(err)
	}
	go func() {
		_ = p.Wait() // ProcessState has the outcome
		close(p.ended)
	}()
	p.t.Cleanup(func() {
		_ = p.Process.Kill()
		<-p.ended
		if p.t.Failed() {
			p.t.Logf("output of %v:\n%s", p.Args, &p.output)
		}
	})
	return p
}

func start(t *testing.T, addr string, args ...string) *program {
	t.Helper()
	return prepare(t, addr, "holdfast", args...).start()
}

// expect waits for output that matches pattern, after the previous match, and
// returns the pattern's last group.
func (p *program) expect(pattern string) string {
	p.t.Helper()
	var text string
	var match []int
	testenv.Eventually(p.t, "output matching "+pattern, func() bool {
		text = p.output.String()[p.seen:]
		match = regexp.MustCompile(pattern).FindStringSubmatchIndex(text)
		return match != nil
	})
	p.seen += match[1]
	return text[match[len(match)-2]:match[len(match)-1]]
}

func (p *program) exits(want int) {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(time.Minute):
		p.t.Fatal("the program did not end")
	}
	if p.ProcessState.ExitCode() != want {
		p.t.Fatalf("%v, want exit status %d", p.ProcessState, want)
	}
}

func (p *program) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

func (p *program) signal(sig syscall.Signal) {
	p.t.Helper()
	if err := p.Process.Signal(sig); err != nil {
		p.t.Fatal(err)
	}
}

func (p *program) created(file string) bool {
	_, err := os.Stat(filepath.Join(p.Dir, file))
	return err == nil
}

// askToEnd creates the file "end", which the tests' commands wait for.
func (p *program) askToEnd() {
	p.t.Helper()
	if err := os.WriteFile(filepath.Join(p.Dir, "end"), nil, 0o644); err != nil {
		p.t.Fatal(err)
	}
}

func jobIsHeld(t *testing.T, server *testenv.Server) bool {
	t.Helper()
	count, err := server.Client().Exists(t.Context(), "job").Result()
	if err != nil {
		t.Fatal(err)
	}
	return count == 1
}
