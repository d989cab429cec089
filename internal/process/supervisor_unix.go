//go:build unix

package process

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	// maxKillLead is how long before Expiry KILL is sent, since dying takes time too.
	maxKillLead = 250 * time.Millisecond
	// killPatience bounds the wait for a killed group to empty. What is left
	// after it can run no more: zombies, and processes stuck in the kernel.
	killPatience = 2 * time.Second
	// emptyPoll is how often a group is probed once the command has ended. Only
	// the deaths of our own children are signalled.
	emptyPoll = 10 * time.Millisecond
)

var errUnwatched = errors.New("the watchdog process ended, so the command was stopped")

// supervisor is the state of one Run. Only Run's goroutine touches it.
type supervisor struct {
	cmd      Command
	lease    Lease
	group    group
	watchdog *watchdog
	terminal *terminal // nil if there is none

	ended    bool // the command itself; others of its group may be left
	stopping bool
	graceUp  <-chan time.Time
	killedAt time.Time
	result   Result
	err      error
}

// Run runs cmd for as long as lease allows, and returns when its whole process
// group has ended. It reaps every child of this process, so nothing else may
// start one meanwhile.
func Run(lease Lease, cmd Command) (Result, error) {
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	defer signal.Stop(children)
	adoptOrphans()

	group, gate, err := startGate(cmd)
	if err != nil {
		return Result{}, fmt.Errorf("cannot start the command: %w", err)
	}
	s := &supervisor{cmd: cmd, lease: lease, group: group, terminal: openTerminal(group, cmd.Suspending)}
	s.watchdog, err = startWatchdog(group, gate, s.deadline())
	gate.Close()
	if err != nil {
		s.terminal.close(false)
		return Result{}, fmt.Errorf("cannot start the watchdog: %w", err)
	}
	defer s.watchdog.dismiss()

	s.supervise(children)
	s.result.hadTerminal = s.terminal.close(s.result.Code > 128)
	return s.result, s.err
}

func (s *supervisor) supervise(children <-chan os.Signal) {
	leaseEnded := s.lease.Context().Done()
	for !s.finished() {
		var poll <-chan time.Time
		if s.ended {
			poll = time.After(emptyPoll)
		}
		select {
		case <-children:
			s.reap()
		case <-s.cmd.ExpiryMoved:
			s.watchdog.killAt(s.deadline())
		case <-leaseEnded:
			leaseEnded = nil
			s.stop()
		case <-s.graceUp:
			s.group.signal(syscall.SIGKILL)
			s.killedAt = time.Now()
		case sig := <-s.cmd.Signals:
			s.group.deliver(sig.(syscall.Signal))
		case sig := <-s.terminal.signals():
			s.terminal.handle(sig)
		case <-poll:
		}
	}
}

func (s *supervisor) finished() bool {
	return s.ended && (s.group.empty() || !s.killedAt.IsZero() && time.Since(s.killedAt) > killPatience)
}

// deadline is when the group is killed, unless the lease is renewed first.
func (s *supervisor) deadline() time.Time {
	return s.lease.Expiry().Add(-min(s.cmd.Grace/4, maxKillLead))
}

// stop sends TERM and schedules KILL.
func (s *supervisor) stop() {
	if s.stopping {
		return
	}
	s.stopping = true
	s.group.deliver(syscall.SIGTERM)
	s.graceUp = time.After(min(s.cmd.Grace, until(s.deadline())))
}

// reap collects every child that has ended or stopped, adopted ones included.
func (s *supervisor) reap() {
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil)
		switch {
		case pid <= 0:
			return
		case pid == s.group.leader():
			s.commandChanged(status)
		case pid == s.watchdog.pid && !status.Exited() && !status.Signaled():
			_ = syscall.Kill(pid, syscall.SIGCONT) // a stopped watchdog guards nothing
		case pid == s.watchdog.pid:
			s.watchdog.reaped = true
			s.err = errUnwatched
			s.stop()
		}
	}
}

func (s *supervisor) commandChanged(status syscall.WaitStatus) {
	switch {
	case status.Exited():
		s.result.Code = status.ExitStatus()
	case status.Signaled():
		s.result.Code = SignalCode(status.Signal())
		s.result.interrupted = status.Signal() == syscall.SIGINT
	default:
		s.terminal.commandStopped(status.StopSignal())
		return
	}
	s.ended = true
	s.stop()
}

// group is a process group, named by its leader: the command.
type group int

func (g group) leader() int { return int(g) }

// signal ignores failure: the group is gone, or belongs to another user now.
func (g group) signal(sig syscall.Signal) { _ = syscall.Kill(-int(g), sig) }

// deliver also wakes the group, as a stopped process handles no signal.
func (g group) deliver(sig syscall.Signal) {
	g.signal(sig)
	g.signal(syscall.SIGCONT)
}

func (g group) empty() bool { return syscall.Kill(-int(g), 0) != nil }
