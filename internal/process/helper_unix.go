//go:build unix

package process

import (
	"cmp"
	"os"
	"os/exec"
	"strconv"
)

// The first argument of a helper process. The second is a number.
const (
	gateArg     = "__gate"
	watchdogArg = "__watchdog"
)

const defaultShell = "/bin/sh"

// Shell returns the arguments that run text in the user's shell, as flock(1) does.
func Shell(text string) []string {
	return []string{cmp.Or(os.Getenv("SHELL"), defaultShell), "-c", text}
}

// RunHelper returns at once unless Run started this process as a helper. Then
// it does the helper's job and exits.
func RunHelper() {
	if len(os.Args) < 3 {
		return
	}
	number, err := strconv.Atoi(os.Args[2])
	switch {
	case err != nil:
	case os.Args[1] == gateArg && len(os.Args) > 4:
		os.Exit(runGate(number, os.Args[3], os.Args[4:]))
	case os.Args[1] == watchdogArg && number > 1: // to kill(2), 1 and below are not one group
		runWatchdog(group(number))
		os.Exit(0)
	}
}

func helper(role string, number int, args ...string) *exec.Cmd {
	path, err := executable()
	return &exec.Cmd{Path: path, Err: err, Args: append([]string{os.Args[0], role, strconv.Itoa(number)}, args...)}
}

// start starts a helper and returns its pid. The caller reaps it.
func start(helper *exec.Cmd) (int, error) {
	if err := helper.Start(); err != nil {
		return 0, err
	}
	pid := helper.Process.Pid
	return pid, helper.Process.Release()
}
