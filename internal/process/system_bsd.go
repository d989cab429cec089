//go:build unix && !linux

package process

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const uptimeClock = unix.CLOCK_MONOTONIC

func executable() (string, error) { return os.Executable() }

// adoptOrphans leaves them to init, which reaps them.
func adoptOrphans(bool) {}

// descendants cannot be found here, so a family is one process group.
func descendants(reach, strangers) (map[group][]target, error) {
	return nil, errors.ErrUnsupported
}

// presentDescendants finds none, and so none can be mistaken for family either.
func presentDescendants() strangers { return strangers{} }
