//go:build unix

package process

import (
	"errors"
	"maps"
	"slices"
	"syscall"
	"time"
)

// killPatience bounds the wait for a killed family to end. What is left after
// it is stuck in the kernel, or belongs to another user.
const killPatience = 2 * time.Second

// reach says which descendants belong to a family.
type reach int

const (
	// ownSession leaves out what has called setsid, which is how a command that ends by itself leaves a daemon.
	ownSession reach = iota
	// everySession is for a command that is cut short. Many programs start their workers under setsid.
	everySession
)

// family is the command and its descendants within reach. Where descendants
// cannot be found, it is the command's process group.
//
// Only the process that reaps a family may signal it, and from one goroutine:
// until a child is reaped, its id and its group's cannot go to a stranger.
type family struct {
	group     group // the command's
	reach     reach
	strangers strangers

	endedAt   time.Time          // when the command was reaped
	status    syscall.WaitStatus // how it ended
	stoppedBy syscall.Signal     // the latest signal that stopped it, until the caller clears this
}

func (f *family) ended() bool { return !f.endedAt.IsZero() }

// target is a process or a process group. Signalling it may fail, since it is
// gone or belongs to another user.
type target interface{ signal(syscall.Signal) }

// targets reach each member of the family once, and nobody else.
func (f *family) targets() []target {
	byGroup, err := descendants(f.reach, f.strangers)
	if err != nil && !f.group.empty() {
		return []target{f.group}
	}
	return slices.Concat(slices.Collect(maps.Values(byGroup))...)
}

// signal reports whether there was anybody to send sig to.
func (f *family) signal(sig syscall.Signal) (anybody bool) {
	targets := f.targets()
	for _, t := range targets {
		t.signal(sig)
	}
	return len(targets) > 0
}

func (f *family) empty() bool { return len(f.targets()) == 0 }

// kill reports whether the whole family is dead. It repeats itself, since a
// process may fork between being found and being killed.
func (f *family) kill() (dead bool) {
	if !f.ended() {
		f.group.signal(syscall.SIGKILL) // without the delay of a search
		f.reach = everySession
	}
	if f.reach == everySession { // that search is slow on a busy machine
		near := *f
		near.reach = ownSession
		near.signal(syscall.SIGKILL)
	}
	for began := time.Now(); time.Since(began) < killPatience; time.Sleep(pollGap(began)) {
		f.reap()
		if !f.signal(syscall.SIGKILL) {
			return true
		}
	}
	return false
}

// pollGap is short at first, when an end is most likely.
func pollGap(began time.Time) time.Duration { return time.Millisecond + time.Since(began)/8 }

// reap collects every child that has ended or stopped, adopted ones included.
func (f *family) reap() {
	for pid, status := range changedChildren {
		switch {
		case f.ended() || pid != f.group.leader():
		case hasEnded(status):
			f.endedAt, f.status = time.Now(), status
			if status.Signaled() && asksToStop(status.Signal()) { // as by Ctrl-C, which the supervisor may not see
				f.reach = everySession
			}
		default:
			f.stoppedBy = status.StopSignal()
		}
	}
}

func changedChildren(yield func(pid int, status syscall.WaitStatus) bool) {
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil)
		if pid <= 0 || !yield(pid, status) {
			return
		}
	}
}

func hasEnded(status syscall.WaitStatus) bool { return status.Exited() || status.Signaled() }

// strangers are descendants that did not come from the command. A program that a shell has exec'ed inherits the
// shell's children, such as the tee of ">(tee log)".
type strangers struct {
	groups map[group]bool
	// started has when each began, by its pid, since it may yet leave its group, as "setsid daemon &" is about to.
	started map[int]uint64
}

// group is a process group, named by its leader.
type group int

func (g group) leader() int { return int(g) }

func (g group) signal(sig syscall.Signal) { _ = syscall.Kill(-int(g), sig) }

func (g group) empty() bool { return errors.Is(syscall.Kill(-int(g), 0), syscall.ESRCH) }
