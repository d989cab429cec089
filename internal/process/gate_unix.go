//go:build unix

package process

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"time"
)

// startGate starts a new process group whose leader becomes the command when
// openGate is called, and exits if gate is closed first. So the group can
// be known, and given the terminal, before the command has run a single instruction.
func startGate(path string, args []string) (_ group, gate *os.File, _ error) {
	r, gate, err := os.Pipe()
	if err != nil {
		return 0, nil, err
	}
	defer r.Close()
	pid, err := startHelper(gateArg, r, append([]string{path}, args...)...)
	if err != nil {
		gate.Close()
		return 0, nil, err
	}
	return group(pid), gate, nil
}

// openGate lets the command run, with env added to its environment. It does nothing if a signal has ended the gate.
func openGate(gate *os.File, env []string) { _ = gob.NewEncoder(gate).Encode(env) }

// runGate returns, with an exit code, only if it did not become the command.
func runGate(gate *os.File, path string, args []string) int {
	var env []string
	if gob.NewDecoder(gate).Decode(&env) != nil {
		return exitCannotRun
	}
	gate.Close()
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		_ = os.Setenv(name, value) // which refuses only what no argument can hold
	}

	err := syscall.Exec(path, args, os.Environ())
	if errors.Is(err, syscall.ENOEXEC) { // a script with no #! line
		err = syscall.Exec(defaultShell, append([]string{defaultShell, path}, args[1:]...), os.Environ())
	}
	failure := &StartError{Program: args[0], Err: err}
	if errors.Is(err, syscall.ENOENT) {
		failure.interpreter = interpreterOf(path)
	}
	// The lock is held until we exit, whether or not anybody reads stderr.
	SurviveWrites()
	time.AfterFunc(complaintPatience, func() { os.Exit(failure.ExitCode()) })
	fmt.Fprintln(os.Stderr, "holdfast:", failure)
	return failure.ExitCode()
}

const complaintPatience = 2 * time.Second

var interpreterLine = regexp.MustCompile(`^#![ \t]*([^ \t\n]+)`)

// interpreterOf returns the program on a script's #! line, as the kernel reads it.
func interpreterOf(script string) string {
	file, err := os.Open(script)
	if err != nil {
		return ""
	}
	defer file.Close()
	start, _ := bufio.NewReader(file).Peek(256) // all that the kernel looks at
	if match := interpreterLine.FindSubmatch(start); match != nil {
		return string(match[1])
	}
	return ""
}
