//go:build unix

package process

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// terminal does job control for a command that sits in a process group of its
// own, which the user's shell knows nothing about. A nil *terminal does nothing.
//
// An interactive command is given the terminal at once. Any other gets it when
// it first tries to use it, since a pager further down the pipeline may need it.
type terminal struct {
	tty        *os.File
	group      group
	signal     func(syscall.Signal) // sends to the group
	suspending func()
	jobSignals chan os.Signal

	wanted    bool        // the command should have the terminal whenever our job does
	stopAsked bool        // we passed a Ctrl-Z on
	hadIt     bool        // the command had the terminal when it ended
	modes     *term.State // from before the command first had the terminal
}

func openTerminal(g group, send func(syscall.Signal), suspending func()) *terminal {
	tty, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	t := &terminal{tty: tty, group: g, signal: send, suspending: suspending, jobSignals: make(chan os.Signal, 4)}
	signal.Notify(t.jobSignals, syscall.SIGTSTP, syscall.SIGCONT)
	signal.Ignore(syscall.SIGTTOU) // or taking the terminal back would stop us
	t.wanted = InForeground(os.Stdin) && InForeground(os.Stdout)
	t.offer()
	return t
}

// commandEnded takes the terminal back, as a shell would, so that Ctrl-C
// reaches us while we wait for the rest of the family.
func (t *terminal) commandEnded() {
	if t != nil {
		t.wanted, t.hadIt = false, t.takeBack()
	}
}

// close reports whether the command had the terminal. A command that was killed
// had no chance to restore the terminal's modes, or to get it back from a job
// of its own, which is dead by now.
func (t *terminal) close(killed bool) (hadIt bool) {
	if t == nil {
		return false
	}
	defer t.tty.Close()
	signal.Stop(t.jobSignals)
	if t.modes == nil {
		return t.hadIt
	}
	if holder := group(foreground(t.tty)); holder > 1 && holder.empty() {
		t.giveTo(syscall.Getpgrp())
		t.hadIt = true
	}
	if t.hadIt && killed && InForeground(t.tty) {
		_ = term.Restore(int(t.tty.Fd()), t.modes)
	}
	return t.hadIt
}

func (t *terminal) signals() <-chan os.Signal {
	if t == nil {
		return nil
	}
	return t.jobSignals
}

// handle passes on what the terminal or the shell sent to our job.
func (t *terminal) handle(sig os.Signal) {
	switch sig {
	case syscall.SIGTSTP:
		t.stopAsked = true
	case syscall.SIGCONT:
		t.stopAsked = false
		t.offer()
	}
	t.signal(sig.(syscall.Signal))
}

// commandStopped stops our own job too, where the shell should see it stop.
func (t *terminal) commandStopped(by syscall.Signal) {
	if t == nil {
		return
	}
	needsTerminal := by == syscall.SIGTTIN || by == syscall.SIGTTOU
	switch {
	case needsTerminal:
		t.wanted = true
		if !t.offer() {
			t.suspend(0, syscall.SIGTTIN)
			return
		}
		t.signal(syscall.SIGCONT)
		if t.stopAsked { // CONT has discarded the Ctrl-Z that came meanwhile
			t.signal(syscall.SIGTSTP)
		}
	case !t.stopAsked && !t.commandHasIt():
		// Somebody else stopped it, and it is theirs to continue.
	case sessionLeader() == syscall.Getpgrp():
		// No shell would ever continue us, as under ssh -t. Ctrl-Z does nothing there.
		t.handle(syscall.SIGCONT)
	case t.takeBack():
		t.suspend(0, syscall.SIGSTOP)
	default:
		t.suspend(os.Getpid(), syscall.SIGSTOP) // the rest of our job saw the Ctrl-Z itself
	}
}

func (t *terminal) suspend(pid int, by syscall.Signal) {
	t.suspending()
	_ = syscall.Kill(pid, by)
}

// offer gives the command the terminal if it wants it and it is ours to give,
// and reports whether the command now has it.
func (t *terminal) offer() bool {
	if t.wanted && InForeground(t.tty) {
		if t.modes == nil {
			t.modes, _ = term.GetState(int(t.tty.Fd()))
		}
		t.giveTo(t.group.leader())
	}
	return t.commandHasIt()
}

func (t *terminal) takeBack() (hadIt bool) {
	if hadIt = t.commandHasIt(); hadIt {
		t.giveTo(syscall.Getpgrp())
	}
	return hadIt
}

func (t *terminal) commandHasIt() bool { return foreground(t.tty) == t.group.leader() }

func (t *terminal) giveTo(pgid int) {
	_ = unix.IoctlSetPointerInt(int(t.tty.Fd()), unix.TIOCSPGRP, pgid) // fails only after a hang-up
}

// Suspendable lets Ctrl-Z stop this process between one Run and the next, until
// end is called. Go swallows a TSTP that it has once caught.
func Suspendable() (end func()) {
	keys := make(chan os.Signal, 1)
	signal.Notify(keys, syscall.SIGTSTP)
	go func() {
		for range keys {
			if sessionLeader() != syscall.Getpgrp() { // else no shell would continue us
				_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
			}
		}
	}()
	return sync.OnceFunc(func() {
		signal.Stop(keys)
		close(keys)
	})
}

// InForeground reports whether f is our terminal and we are its foreground job.
func InForeground(f *os.File) bool { return foreground(f) == syscall.Getpgrp() }

func foreground(f *os.File) int {
	pgid, err := unix.IoctlGetInt(int(f.Fd()), unix.TIOCGPGRP)
	if err != nil {
		return -1
	}
	return pgid
}

func sessionLeader() int {
	sid, _ := unix.Getsid(0)
	return sid
}

// Exit ends this process with r's code. After Ctrl-C it dies of SIGINT instead,
// which a shell also reports as 130: only that makes the shell abandon the loop
// or script that it is running.
func (r Result) Exit() {
	underShell := sessionLeader() != os.Getpid() && (InForeground(os.Stdin) || InForeground(os.Stderr))
	if r.interrupted && underShell {
		target := os.Getpid()
		if r.hadTerminal {
			target = 0 // our whole job, as the terminal would have done
		}
		signal.Reset(syscall.SIGINT)
		_ = syscall.Kill(target, syscall.SIGINT)
		time.Sleep(time.Second) // the signal lands on another thread
	}
	os.Exit(r.Code)
}
