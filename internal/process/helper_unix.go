//go:build unix

package process

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
)

// The first argument of a helper process. The second is a file descriptor.
const (
	gateArg     = "__gate"
	watchdogArg = "__watchdog"
)

const defaultShell = "/bin/sh"

// noShells are what a service account has for a shell. They would end at once, and not run the text.
var noShells = []string{"false", "true", "nologin"}

// Shell returns the arguments that run text in the user's shell, as flock(1) does, or else in the system's.
func Shell(text string) []string {
	shell := os.Getenv("SHELL")
	if shell == "" || slices.Contains(noShells, filepath.Base(shell)) {
		shell = defaultShell
	}
	return []string{shell, "-c", text}
}

// RunHelper returns at once unless Run started this process as a helper. Then
// it does the helper's job and exits.
func RunHelper() {
	if len(os.Args) < 3 {
		return
	}
	fd, err := strconv.Atoi(os.Args[2])
	switch {
	case err != nil:
	case os.Args[1] == gateArg && len(os.Args) > 4:
		os.Exit(runGate(private(fd), os.Args[3], os.Args[4:]))
	case os.Args[1] == watchdogArg:
		runWatchdog(private(fd))
		os.Exit(0)
	}
}

// Check says what Run would lack on this system, if anything.
func Check() error {
	_, err := executable()
	return err
}

// private returns fd as a file that the command does not inherit.
func private(fd int) *os.File {
	syscall.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), "helper")
}

// startHelper starts a helper that has file, and returns its pid. The caller
// reaps it. In a process group of its own, nothing aimed at our job reaches it.
func startHelper(role string, file *os.File, args ...string) (int, error) {
	path, err := executable()
	if err != nil {
		return 0, err
	}
	// A duplicate is inherited under its own number. ExtraFiles would replace a
	// descriptor 3 that our caller means for the command.
	fd, err := syscall.Dup(int(file.Fd()))
	if err != nil {
		return 0, err
	}
	defer syscall.Close(fd)

	helper := &exec.Cmd{
		Path: path, Args: append([]string{os.Args[0], role, strconv.Itoa(fd)}, args...),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	if err := helper.Start(); err != nil {
		return 0, err
	}
	pid := helper.Process.Pid
	return pid, helper.Process.Release()
}
