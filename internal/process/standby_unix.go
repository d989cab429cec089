//go:build unix

package process

import "syscall"

// standby is the watchdog between two Runs, if there is one: Prepare has started it, or it has done its work. reaping
// guards it.
var standby *link

// Prepare starts the helper processes for the next Run, which must be of the same Path and Args. It is for a caller
// that waits for its lease: starting them takes longer than all the rest of a hand-off.
func Prepare(cmd Command) {
	reaping.Lock()
	defer reaping.Unlock()
	_ = ensureStandby(cmd) // Run tries again, and reports a failure
}

// Dismiss ends the helpers that Prepare or Run has left. It can wait until the lock has been released.
func Dismiss() {
	reaping.Lock()
	defer reaping.Unlock()
	dismissStandby()
}

// ensureStandby replaces a standby that is spent, or to which something has happened during the wait.
func ensureStandby(cmd Command) (err error) {
	if l := standby; l != nil {
		l.reap()
		if gateIsUntouched := len(l.reports) <= 1; gateIsUntouched && !l.reaped && !l.spent {
			return nil
		}
	}
	dismissStandby()
	standby, err = startWatchdog(cmd)
	return err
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
