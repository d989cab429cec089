//go:build unix

package process

import (
	"encoding/gob"
	"os"
	"syscall"
	"time"
)

// launch is the supervisor's first message. In the watchdog's arguments, the
// command would make it a match for a "pkill -f" that is meant for the command.
type launch struct {
	Path string
	Args []string
}

// order is any later message to the watchdog. It has one of its parts.
type order struct {
	OpenGate bool
	Env      []string      // for the command, with OpenGate
	CutShort bool          // the command is not left to end by itself
	Deadline time.Duration // when to kill the family, as a reading of uptime
	Signal   syscall.Signal
	To       audience
}

// audience is who gets a signal. Once the command has ended, only toFamily has any.
type audience int

const (
	toCommand audience = iota
	toGroup
	toFamily
)

// report is all that the watchdog knows, so a later one can replace an earlier.
type report struct {
	Failure   string // why the gate could not be started
	Group     group
	StoppedBy syscall.Signal // not zero if the command has just stopped
	Killed    bool           // the deadline came before the command's end
	Ended     bool
	Status    syscall.WaitStatus // how the command ended
	Leftovers LeftoversEnd
	Done      bool // the rest of the family has ended too
}

// link is the supervisor's handle on the watchdog.
type link struct {
	pid       int
	spent     bool // its command has run
	reaped    bool
	strangers strangers // the descendants that we had before it
	socket    *os.File
	orders    *gob.Encoder
	reports   <-chan report // closed when the watchdog is dead
}

func startWatchdog(cmd Command) (*link, error) {
	strangers := presentDescendants()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := private(fds[0]), private(fds[1])
	pid, err := startHelper(watchdogArg, theirs)
	theirs.Close()
	if err != nil {
		ours.Close()
		return nil, err
	}
	l := &link{pid: pid, strangers: strangers, socket: ours, orders: gob.NewEncoder(ours), reports: receive[report](gob.NewDecoder(ours))}
	_ = l.orders.Encode(launch{Path: cmd.Path, Args: cmd.Args}) // see send
	return l, nil
}

// send fails only if the watchdog is dead, which reports shows.
func (l *link) send(o order) { _ = l.orders.Encode(o) }

// reap collects our children, and wakes the watchdog: stopped, it guards nothing.
func (l *link) reap() {
	for pid, status := range changedChildren {
		switch {
		case l.reaped || pid != l.pid:
		case hasEnded(status):
			l.reaped = true
		default:
			_ = syscall.Kill(pid, syscall.SIGCONT)
		}
	}
}

// close ends the watchdog, if it still lives.
func (l *link) close() {
	if !l.reaped {
		_ = syscall.Kill(l.pid, syscall.SIGKILL)
		_, _ = syscall.Wait4(l.pid, nil, 0, nil)
	}
	for range l.reports { //nolint:revive // lets the receiver end
	}
	l.socket.Close()
}

// receive returns the peer's messages, until it is gone.
func receive[T order | report](from *gob.Decoder) <-chan T {
	messages := make(chan T, 2) // so that a report after the first shows, while nobody reads
	go func() {
		defer close(messages)
		for {
			var message T
			if from.Decode(&message) != nil {
				return
			}
			messages <- message
		}
	}()
	return messages
}
