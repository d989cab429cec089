package process

import "golang.org/x/sys/unix"

const uptimeClock = unix.CLOCK_BOOTTIME

// executable names this very program, even if an upgrade replaced its file
// while it waited for the lock.
func executable() (string, error) { return "/proc/self/exe", nil }

// adoptOrphans sets whether a descendant whose parent dies becomes our child.
// As a child of init, nothing would show where it came from.
func adoptOrphans(adopt bool) {
	var flag uintptr
	if adopt {
		flag = 1
	}
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, flag, 0, 0, 0)
}
