//go:build unix

package process

import "syscall"

// Pause freezes a process, as a long garbage collection or a migrating VM would.
func Pause(pid int) error { return syscall.Kill(pid, syscall.SIGSTOP) }

// Resume undoes Pause.
func Resume(pid int) error { return syscall.Kill(pid, syscall.SIGCONT) }
