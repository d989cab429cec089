//go:build unix

package process

import (
	"encoding/binary"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// clockCheck is the longest that the watchdog sleeps. Go's timers stand still
// while the machine is suspended, and the server's clock does not.
const clockCheck = 250 * time.Millisecond

// watchdog is the supervisor's handle on the watchdog process.
type watchdog struct {
	pid       int
	reaped    bool
	deadlines *os.File
}

// startWatchdog starts a process that opens gate, and then kills g at the
// latest deadline it was told, or as soon as the supervisor is gone.
func startWatchdog(g group, gate *os.File, deadline time.Time) (*watchdog, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	dog := &watchdog{deadlines: w}
	dog.killAt(deadline)

	cmd := helper(watchdogArg, g.leader())
	cmd.Stdin, cmd.Stdout = r, gate
	// In a session of its own, nothing aimed at the supervisor's job reaches it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if dog.pid, err = start(cmd); err != nil {
		w.Close()
		return nil, err
	}
	return dog, nil
}

// killAt replaces the deadline. It travels as a reading of the machine's clock,
// taken before the time left is, so that no delay on the way can extend it.
func (w *watchdog) killAt(deadline time.Time) {
	now := uptime()
	// This fails only if the watchdog is dead, which reaping it shows.
	_ = binary.Write(w.deadlines, binary.BigEndian, now+until(deadline))
}

// dismiss ends the watchdog without letting it fire: the group's id is free for
// reuse by now.
func (w *watchdog) dismiss() {
	if !w.reaped {
		_ = syscall.Kill(w.pid, syscall.SIGKILL)
		_, _ = syscall.Wait4(w.pid, nil, 0, nil)
	}
	w.deadlines.Close()
}

func runWatchdog(g group) {
	// A service manager signals every process of a service. Outlive the command.
	signal.Ignore(append(endingSignals, syscall.SIGPIPE)...)
	defer g.signal(syscall.SIGKILL)

	deadlines := make(chan time.Duration)
	go func() {
		defer close(deadlines)
		var deadline time.Duration
		for binary.Read(os.Stdin, binary.BigEndian, &deadline) == nil {
			deadlines <- deadline
		}
	}()

	deadline, supervised := <-deadlines
	if supervised && uptime() < deadline {
		_, _ = os.Stdout.Write([]byte{0}) // opens the gate, unless a signal has ended it
	}
	for supervised && uptime() < deadline {
		select {
		case deadline, supervised = <-deadlines:
		case <-time.After(min(deadline-uptime(), clockCheck)):
		}
	}
}

// until consults the wall clock too, in case the machine has been suspended.
func until(t time.Time) time.Duration { return min(time.Until(t), time.Until(t.Round(0))) }

// uptime reads a clock that all processes share, that is never set, and that
// runs while the machine is suspended.
func uptime() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(uptimeClock, &now); err != nil {
		panic(err)
	}
	return time.Duration(now.Nano())
}
