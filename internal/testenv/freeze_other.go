//go:build !unix

package testenv

import (
	"errors"
	"os"
)

// Freeze needs SIGSTOP, which this system lacks.
func Freeze(*os.Process) error { return errors.ErrUnsupported }

// Thaw needs SIGCONT, which this system lacks.
func Thaw(*os.Process) error { return errors.ErrUnsupported }
