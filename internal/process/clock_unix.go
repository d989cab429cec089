//go:build unix

package process

import (
	"time"

	"golang.org/x/sys/unix"
)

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

// asUptime is how a deadline travels. The clock is read before the time left
// is, so that no delay on the way can extend it.
func asUptime(deadline time.Time) time.Duration {
	now := uptime()
	return max(now+until(deadline), 1) // zero would be no deadline
}
