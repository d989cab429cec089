//go:build unix

package process

import "syscall"

// standby is the watchdog that Prepare has started, until Run or Dismiss takes it. reaping guards it.
var standby *link

// Prepare starts the helper processes for the next Run, which must be of the same Path and Args. It is for a caller
// that waits for its lease: starting them takes longer than all the rest of a hand-off.
func Prepare(cmd Command) {
	reaping.Lock()
	defer reaping.Unlock()
	if standby == nil {
		standby, _ = startWatchdog(cmd) // Run tries again, and reports a failure
	}
}

// Dismiss ends the helpers that Prepare has started, unless Run has used them.
func Dismiss() {
	reaping.Lock()
	defer reaping.Unlock()
	dismissStandby()
}

// watchdogFor returns the standby if nothing has happened to it during the wait, and otherwise a new watchdog.
func watchdogFor(cmd Command) (*link, error) {
	if l := standby; l != nil {
		l.reap()
		if gateIsUntouched := len(l.reports) <= 1; gateIsUntouched && !l.reaped {
			standby = nil
			return l, nil
		}
	}
	dismissStandby()
	return startWatchdog(cmd)
}

// dismissStandby lets the watchdog collect its gate, so that init inherits no zombie.
func dismissStandby() {
	l := standby
	if l == nil {
		return
	}
	standby = nil
	l.reap()
	_ = syscall.Shutdown(int(l.socket.Fd()), syscall.SHUT_WR) // which ends its orders
	for range l.reports {                                     //nolint:revive // until it has exited
	}
	l.close()
}
