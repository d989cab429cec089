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

// maxKillLead is how long before Expiry KILL is sent, since dying takes time too.
const maxKillLead = 250 * time.Millisecond

// relayedSignals mean something only to the command. Go would swallow them.
var relayedSignals = []os.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGWINCH}

var (
	errUnwatched = errors.New("the watchdog process ended, so the command was killed")
	errOverdue   = errors.New("the watchdog process was not told of a renewal in time, so it killed the command")
)

// supervisor is the state of one Run. Only Run's goroutine touches it.
type supervisor struct {
	cmd      Command
	lease    Lease
	watchdog *link
	terminal *terminal // nil if there is none

	known      report           // the watchdog's latest
	leewayUp   <-chan time.Time // when leftovers get TERM
	stopping   bool             // the lease or the leeway has ended
	toldToStop bool
	reach      reach
	killBy     time.Time // zero while only the lease limits the family
	result     Result
}

// Run runs cmd for as long as lease allows, and returns when its whole family
// has ended. It reaps every child of this process, so nothing else may start
// one meanwhile. The caller calls Dismiss before it exits.
func Run(lease Lease, cmd Command) (Result, error) {
	reaping.Lock()
	defer reaping.Unlock()
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	defer signal.Stop(children)
	if err := ensureStandby(cmd); err != nil {
		return Result{}, fmt.Errorf("cannot start the watchdog: %w", err)
	}
	adoptOrphans(true)        // the family is ours if the watchdog dies
	defer adoptOrphans(false) // so that one which is dismissed leaves the command's daemons to init

	s := &supervisor{cmd: cmd, lease: lease, watchdog: standby}
	standby = nil
	err := s.supervise(children)
	if err == nil {
		s.watchdog.spent = true
		standby = s.watchdog // its end would take a fifth of a hand-off
	} else {
		s.watchdog.close()
		s.killUnwatched()
	}
	s.result.Leftovers = s.known.Leftovers
	s.result.ToldToStop = s.toldToStop || cmd.stopIsPending()
	s.result.hadTerminal = s.terminal.close(err != nil || s.result.Code > 128)
	if err == nil && s.known.Killed && s.killBy.IsZero() {
		err = errOverdue
	}
	return s.result, err
}

func (s *supervisor) supervise(children <-chan os.Signal) error {
	relayed := make(chan os.Signal, len(relayedSignals)+1)
	signal.Notify(relayed, relayedSignals...)
	if s.cmd.Reloads {
		notify(relayed, syscall.SIGHUP)
	}
	defer signal.Stop(relayed)

	leaseEnded := s.lease.Context().Done()
	for !s.known.Done {
		select {
		case r, alive := <-s.watchdog.reports:
			if !alive {
				return errUnwatched
			} else if r.Failure != "" {
				return errors.New("cannot start the command: " + r.Failure)
			}
			s.learn(r)
		case <-children:
			s.watchdog.reap()
		case <-s.cmd.ExpiryMoved:
			s.sendDeadline()
		case <-leaseEnded:
			leaseEnded = nil
			s.cutShort()
			s.stop()
		case <-s.leewayUp:
			s.stop()
		case sig := <-s.cmd.Signals:
			s.passOn(sig.(syscall.Signal))
		case sig := <-relayed:
			s.relay(sig.(syscall.Signal))
		case sig := <-s.terminal.signals():
			s.terminal.handle(sig)
		}
	}
	return nil
}

func (s *supervisor) learn(r report) {
	before := s.known
	s.known = r
	switch {
	case before.Ended:
	case r.Ended:
		s.commandEnded(r.Status)
	case before.Group == 0:
		signalGroup := func(sig syscall.Signal) { s.watchdog.send(order{Signal: sig, To: toGroup}) }
		s.terminal = openTerminal(r.Group, signalGroup, s.cmd.Suspending)
		s.sendDeadline()
		s.watchdog.send(order{OpenGate: true, Env: s.cmd.Env})
	case r.StoppedBy != 0:
		s.terminal.commandStopped(r.StoppedBy)
	}
}

func (s *supervisor) commandEnded(status syscall.WaitStatus) {
	s.result.Code = status.ExitStatus()
	if status.Signaled() {
		s.result = Interruption(status.Signal())
	}
	s.terminal.commandEnded()
	s.leewayUp = s.cmd.leewayEnds()
}

// passOn passes on a signal that asks us to end.
func (s *supervisor) passOn(sig syscall.Signal) {
	if asksToStop(sig) {
		s.toldToStop = true
		s.cutShort()
	}
	switch {
	case sig == syscall.SIGTERM, s.known.Ended && sig == syscall.SIGINT: // a shell's background jobs ignore INT
		s.deliver(syscall.SIGTERM, toFamily)
	case s.known.Ended:
		s.deliver(sig, toFamily)
	default:
		// As from a terminal. A program with groups of its own passes these on
		// itself, and to many a second INT means "abort".
		s.deliver(sig, toGroup)
	}
	if s.cmd.timesOut(sig) {
		s.killWithin(s.cmd.StopTimeout)
	}
}

// relay passes on one of the relayedSignals. Most would kill a helper that does
// not expect them, so they are for the command alone.
func (s *supervisor) relay(sig syscall.Signal) {
	if sig == syscall.SIGWINCH {
		s.watchdog.send(order{Signal: sig, To: toGroup})
	} else {
		s.watchdog.send(order{Signal: sig, To: toCommand})
	}
}

// deliver also wakes its audience, as a stopped process handles no signal.
func (s *supervisor) deliver(sig syscall.Signal, to audience) {
	s.watchdog.send(order{Signal: sig, To: to})
	s.watchdog.send(order{Signal: syscall.SIGCONT, To: to})
}

// cutShort makes what the command has started under setsid part of its family.
func (s *supervisor) cutShort() {
	s.reach = everySession
	s.watchdog.send(order{CutShort: true})
}

// stop sends TERM and schedules KILL.
func (s *supervisor) stop() {
	if !s.stopping {
		s.stopping = true
		s.deliver(syscall.SIGTERM, toFamily)
		s.killWithin(s.cmd.Grace)
	}
}

func (s *supervisor) killWithin(d time.Duration) {
	if by := time.Now().Add(d); s.killBy.IsZero() || by.Before(s.killBy) {
		s.killBy = by
	}
	s.sendDeadline()
}

func (s *supervisor) sendDeadline() { s.watchdog.send(order{Deadline: asUptime(s.deadline())}) }

// deadline is when the family is killed, unless the lease is renewed first.
func (s *supervisor) deadline() time.Time {
	deadline := s.lease.Expiry().Add(-min(s.cmd.Grace/4, maxKillLead))
	if !s.killBy.IsZero() && until(s.killBy) < until(deadline) {
		return s.killBy
	}
	return deadline
}

// killUnwatched kills the family that a dead watchdog has left to us.
func (s *supervisor) killUnwatched() {
	if s.known.Group != 0 { // else the gate was never opened
		// For all we know the watchdog has reaped the command.
		orphans := family{group: s.known.Group, reach: s.reach, strangers: s.watchdog.strangers, endedAt: time.Now()}
		if !s.known.Ended {
			orphans.reach = everySession
		}
		orphans.kill()
	}
}
