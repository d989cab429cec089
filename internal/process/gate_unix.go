//go:build unix

package process

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// startGate starts a new process group whose leader becomes the command when a
// byte is written to gate, and exits if gate is closed first. That lets the
// watchdog know the group before the command has run a single instruction.
func startGate(cmd Command) (_ group, gate *os.File, _ error) {
	r, gate, err := os.Pipe()
	if err != nil {
		return 0, nil, err
	}
	defer r.Close()
	// A duplicate is inherited under its own number. ExtraFiles would replace a
	// descriptor 3 that our caller means for the command.
	fd, err := syscall.Dup(int(r.Fd()))
	if err != nil {
		gate.Close()
		return 0, nil, err
	}
	defer syscall.Close(fd)

	leader := helper(gateArg, fd, append([]string{cmd.Path}, cmd.Args...)...)
	leader.Env = append(os.Environ(), cmd.Env...)
	leader.Stdin, leader.Stdout, leader.Stderr = os.Stdin, os.Stdout, os.Stderr
	leader.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	pid, err := start(leader)
	if err != nil {
		gate.Close()
		return 0, nil, err
	}
	return group(pid), gate, nil
}

// runGate returns, with an exit code, only if it did not become the command.
func runGate(fd int, path string, args []string) int {
	gate := os.NewFile(uintptr(fd), "gate")
	if _, err := gate.Read(make([]byte, 1)); err != nil {
		return exitCannotRun
	}
	gate.Close()

	err := syscall.Exec(path, args, os.Environ())
	if errors.Is(err, syscall.ENOEXEC) { // a script with no #! line
		err = syscall.Exec(defaultShell, append([]string{defaultShell, path}, args[1:]...), os.Environ())
	}
	failure := &StartError{Program: args[0], Err: err}
	fmt.Fprintln(os.Stderr, "holdfast:", failure)
	return failure.ExitCode()
}
