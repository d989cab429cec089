package process

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
	"golang.org/x/term"
)

// exitKilled is the exit code given to a terminated command: that of KILL on Unix.
const exitKilled = 137

const emptyPoll = 10 * time.Millisecond

var shellFlags = []string{"/d", "/s", "/c"}

// Shell returns the arguments that run text in the command interpreter.
func Shell(text string) []string {
	return slices.Concat([]string{cmp.Or(os.Getenv("ComSpec"), "cmd.exe")}, shellFlags, []string{text})
}

// RunHelper does nothing: Windows has no helper processes.
func RunHelper() {}

// Prepare does nothing: Windows has no helper processes.
func Prepare(Command) {}

// Dismiss does nothing: Windows has no helper processes.
func Dismiss() {}

// ReapOrphans does nothing: Windows has no zombies.
func ReapOrphans() {}

// SurviveWrites does nothing: on Windows a write only fails.
func SurviveWrites() {}

// Check does nothing: Run needs nothing that Windows may lack.
func Check() error { return nil }

// Suspendable does nothing: Windows has no Ctrl-Z.
func Suspendable() (end func()) { return func() {} }

// InForeground reports whether f is a console.
func InForeground(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// Exit ends this process with r's code.
func (r Result) Exit() { os.Exit(r.Code) }

// Run runs cmd for as long as lease allows, in a job object that Windows
// terminates if this process dies. There is no TERM to send, so the job is
// terminated as soon as the lease ends. Ctrl-C reaches it through the console.
func Run(lease Lease, cmd Command) (Result, error) {
	job, err := newJob()
	if err != nil {
		return Result{}, fmt.Errorf("cannot create a job object: %w", err)
	}
	defer windows.CloseHandle(job)

	child := suspendedCommand(cmd)
	if err := child.Start(); err != nil {
		return Result{}, &StartError{Program: cmd.Args[0], Err: err}
	}
	if err := resumeInJob(child.Process.Pid, job); err != nil {
		return Result{}, errors.Join(fmt.Errorf("cannot put the command in a job object: %w", err), child.Process.Kill())
	}

	ended := make(chan struct{})
	go func() {
		_ = child.Wait() // ProcessState has the outcome
		close(ended)
	}()
	result := supervise(lease, cmd, job, ended)
	err = windows.TerminateJobObject(job, exitKilled)
	if err == nil {
		for !isEmpty(job) {
			time.Sleep(emptyPoll)
		}
	}
	<-ended
	result.ToldToStop = result.ToldToStop || cmd.stopIsPending()
	result.Code = child.ProcessState.ExitCode()
	return result, err
}

// supervise returns when job is empty, or has to be terminated.
func supervise(lease Lease, cmd Command, job windows.Handle, ended <-chan struct{}) (result Result) {
	var stopTimeout, leewayUp, poll <-chan time.Time
	for {
		select {
		case <-ended:
			ended = nil
			result.Leftovers = Stopped // unless they end in time
			leewayUp = cmd.leewayEnds()
			poll = time.Tick(emptyPoll)
		case <-poll:
		case sig := <-cmd.Signals:
			result.ToldToStop = result.ToldToStop || asksToStop(sig)
			if stopTimeout == nil && cmd.timesOut(sig) {
				stopTimeout = time.After(cmd.StopTimeout)
			}
		case <-stopTimeout:
			return result
		case <-leewayUp:
			return result
		case <-lease.Context().Done():
			return result
		}
		if ended == nil && isEmpty(job) {
			result.Leftovers = Ended
			return result
		}
	}
}

func suspendedCommand(cmd Command) *exec.Cmd {
	attributes := &syscall.SysProcAttr{CreationFlags: windows.CREATE_SUSPENDED}
	if text := cmd.Args[len(cmd.Args)-1]; slices.Equal(cmd.Args, Shell(text)) {
		// cmd.exe does not undo the usual quoting of arguments.
		attributes.CmdLine = windows.ComposeCommandLine(cmd.Args[:len(cmd.Args)-1]) + ` "` + text + `"`
	}
	return &exec.Cmd{
		Path: cmd.Path, Args: cmd.Args, Env: append(os.Environ(), cmd.Env...),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, SysProcAttr: attributes,
	}
}

func newJob() (windows.Handle, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return 0, err
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err != nil {
		return 0, errors.Join(err, windows.CloseHandle(job))
	}
	return job, nil
}

// resumeInJob lets a process that was created suspended run, inside job.
func resumeInJob(pid int, job windows.Handle) error {
	const access = windows.PROCESS_SET_QUOTA | windows.PROCESS_TERMINATE
	handle, err := windows.OpenProcess(access, false, uint32(pid))
	if err != nil {
		return err
	}
	defer windows.CloseHandle(handle)
	if err := windows.AssignProcessToJobObject(job, handle); err != nil {
		return err
	}
	return Resume(pid)
}

// isEmpty also reports true if Windows will not say.
func isEmpty(job windows.Handle) bool {
	var accounting struct { // JOBOBJECT_BASIC_ACCOUNTING_INFORMATION
		_      [4]int64
		_      [2]uint32
		active uint32
		_      uint32
	}
	err := windows.QueryInformationJobObject(job, windows.JobObjectBasicAccountingInformation,
		uintptr(unsafe.Pointer(&accounting)), uint32(unsafe.Sizeof(accounting)), nil)
	return err != nil || accounting.active == 0
}
