package process

import "golang.org/x/sys/unix"

const uptimeClock = unix.CLOCK_BOOTTIME

// executable names this very program, even if an upgrade replaced its file
// while it waited for the lock.
func executable() (string, error) { return "/proc/self/exe", nil }

// adoptOrphans makes the command's orphans our children. The init of a
// container may never reap them, and their group would never look empty.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }
