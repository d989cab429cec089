//go:build unix && !linux

package process

import (
	"os"

	"golang.org/x/sys/unix"
)

const uptimeClock = unix.CLOCK_MONOTONIC

func executable() (string, error) { return os.Executable() }

// adoptOrphans leaves them to init, which reaps them.
func adoptOrphans() {}
