//go:build unix

package testenv

import (
	"os"
	"syscall"
)

// Freeze stops a process with SIGSTOP.
func Freeze(p *os.Process) error { return p.Signal(syscall.SIGSTOP) }

// Thaw continues a frozen process.
func Thaw(p *os.Process) error { return p.Signal(syscall.SIGCONT) }
