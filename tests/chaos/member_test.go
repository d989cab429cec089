//go:build unix

package chaos

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

// A member is a worker as the schedule sees it: a process, and its own link to each server.
type member struct {
	t       *testing.T
	config  workerConfig
	history *history
	links   []*testenv.Proxy

	process *exec.Cmd // nil while none runs
	stdin   io.Closer
	stderr  bytes.Buffer
	drained chan struct{}
}

func newMember(t *testing.T, config workerConfig, d deployment, h *history) *member {
	m := &member{t: t, config: config, history: h}
	m.config.Routes = map[string]string{}
	for _, addr := range config.Addrs {
		m.config.Routes[addr] = d.via(config.Worker, addr) // Sentinels are reached with no link
	}
	for _, server := range d.servers {
		link := testenv.NewProxy(t, d.via(config.Worker, server.AnnouncedAddr()))
		m.links = append(m.links, link)
		m.config.Routes[server.AnnouncedAddr()] = link.Addr()
	}
	ok(t, m.start())
	t.Cleanup(m.kill)
	return m
}

func (m *member) start() error {
	m.config.Seed++
	config, err := json.Marshal(m.config)
	if err != nil {
		return err
	}
	process := exec.Command(os.Args[0])
	process.Env = append(os.Environ(), workerVariable+"="+string(config), "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	process.Stderr = &m.stderr
	stdin, stdinErr := process.StdinPipe()
	stdout, stdoutErr := process.StdoutPipe()
	// If this process dies, the kernel hangs up a stopped worker whose group is thereby orphaned.
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := errors.Join(stdinErr, stdoutErr, process.Start()); err != nil {
		return err
	}
	m.process, m.stdin, m.drained = process, stdin, make(chan struct{})
	go func() {
		defer close(m.drained)
		for reports := json.NewDecoder(stdout); ; {
			var r report
			if reports.Decode(&r) != nil {
				return
			}
			m.history.addReport(r)
		}
	}()
	return nil
}

func (m *member) kill() {
	if m.process != nil {
		_ = m.process.Process.Kill()
		m.wait()
	}
}

// retire lets the worker finish. One that cannot is made to print its goroutines.
func (m *member) retire() {
	if m.process != nil {
		process := m.process.Process
		defer time.AfterFunc(time.Minute, func() { _ = process.Signal(syscall.SIGQUIT) }).Stop()
		m.stdin.Close()
		m.wait()
	}
}

func (m *member) wait() {
	<-m.drained
	_ = m.process.Wait()
	if m.process.ProcessState.ExitCode() > 0 {
		m.t.Errorf("worker %d crashed:\n%s", m.config.Worker, &m.stderr)
	}
	m.process = nil
	m.stderr.Reset()
}
