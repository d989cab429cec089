//go:build unix

package process

import (
	"encoding/gob"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// clockCheck is the longest that the watchdog sleeps. Go's timers stand still
// while the machine is suspended, and the server's clock does not.
const clockCheck = 250 * time.Millisecond

// watchdog is the state of the watchdog process. It stays in the supervisor's
// session: under a parent from another, the command would get no job control.
type watchdog struct {
	family    family
	gate      *os.File
	deadline  time.Duration // as a reading of uptime
	armed     bool          // from the order to open the gate on; until then there is no work to kill
	overdue   bool          // the deadline has been enforced
	leftovers LeftoversEnd
	report    report
	outbox    chan report
}

// runWatchdog returns when the supervisor is gone, and the family with it.
func runWatchdog(supervisor *os.File) {
	// A service manager signals every process of a service. Outlive the command.
	// These are caught and not ignored, since the command would inherit that, as
	// it would the TTOU that a supervisor ignores.
	NotifyEnding()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTTOU)
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	adoptOrphans(true)

	var cmd launch
	in, out := gob.NewDecoder(supervisor), gob.NewEncoder(supervisor)
	if in.Decode(&cmd) != nil {
		return
	}
	g, gate, err := startGate(cmd.Path, cmd.Args)
	if err != nil {
		_ = out.Encode(report{Failure: err.Error()})
		return
	}
	w := &watchdog{family: family{group: g}, gate: gate, report: report{Group: g}, outbox: make(chan report, 1)}
	go func() {
		for r := range w.outbox {
			_ = out.Encode(r) // the end of the orders shows a dead supervisor
		}
	}()
	orders := receive[order](in)
	w.watch(orders, children)
	for range orders { //nolint:revive // the supervisor has yet to read the last report
	}
}

func (w *watchdog) watch(orders <-chan order, children <-chan os.Signal) {
	w.tell()
	for !w.report.Done {
		select {
		case o, supervised := <-orders:
			if !supervised {
				w.family.kill()
				return
			}
			w.obey(o)
		case <-children:
		case <-time.After(w.nap()):
		}
		w.check()
	}
}

func (w *watchdog) nap() time.Duration {
	nap := clockCheck
	if w.armed && !w.overdue { // once overdue, we only wait for a command that cannot be killed
		nap = min(nap, w.deadline-uptime())
	}
	if w.family.ended() { // nothing announces that a leftover has called setsid
		nap = min(nap, pollGap(w.family.endedAt))
	}
	return nap
}

func (w *watchdog) obey(o order) {
	switch {
	case o.OpenGate:
		w.armed = true
		if uptime() < w.deadline {
			openGate(w.gate, o.Env)
		}
	case o.CutShort:
		w.family.reach = everySession
	case o.Deadline != 0:
		w.deadline = o.Deadline
	case o.To == toFamily:
		w.signalFamily(o.Signal)
	case w.family.ended(): // so its id may be a stranger's
	case o.To == toGroup:
		w.family.group.signal(o.Signal)
	default:
		_ = syscall.Kill(w.family.group.leader(), o.Signal)
	}
}

func (w *watchdog) signalFamily(sig syscall.Signal) {
	w.family.reap() // a zombie is no leftover
	if w.family.signal(sig) && w.family.ended() && (sig == syscall.SIGTERM || sig == syscall.SIGKILL) {
		w.leftovers = Stopped
	}
}

// check enforces the deadline, and reports what has changed.
func (w *watchdog) check() {
	f, before := &w.family, w.report
	f.reap()
	w.overdue = w.armed && uptime() >= w.deadline
	if w.overdue {
		if f.ended() {
			w.signalFamily(syscall.SIGKILL)
		} else {
			w.report.Killed = true
		}
		if !f.kill() && f.ended() { // else the survivor may be the command, which we wait for
			w.leftovers = Survived
		}
	}
	w.report.Ended, w.report.Status, w.report.Leftovers = f.ended(), f.status, w.leftovers
	w.report.Done = f.ended() && (w.overdue || f.empty())
	if w.report != before || f.stoppedBy != 0 {
		w.tell()
	}
}

// tell replaces a report that is still unsent. Waiting for a stopped supervisor
// to read it would keep us from the deadline.
func (w *watchdog) tell() {
	r := w.report
	r.StoppedBy, w.family.stoppedBy = w.family.stoppedBy, 0
	select {
	case <-w.outbox:
	default:
	}
	w.outbox <- r
}
