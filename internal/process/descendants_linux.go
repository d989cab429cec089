package process

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// descendants returns this process's descendants within reach, by process
// group, less the strangers and what descends from them.
//
// A search can miss a process that is born meanwhile. Yet it never finds nobody
// while somebody lives: that one descends from a child of ours, which stays in
// view, if only as a zombie, until we reap it.
func descendants(within reach, strangers strangers) (map[group][]target, error) {
	if childless() {
		return nil, nil
	}
	table, err := processes(within)
	if err != nil {
		return nil, err
	}
	self := os.Getpid()
	targets := map[group][]target{}
	pinned, shared := map[group]bool{}, map[group]bool{}
	for _, p := range table {
		switch {
		case !table.descends(p, self, strangers):
			shared[p.group] = true
		case p.parent == self:
			pinned[p.group] = true
			fallthrough
		case !p.dead:
			targets[p.group] = append(targets[p.group], p)
		}
	}
	// No fork outruns a signal to a group. That is safe to send if a child of
	// ours keeps the group's id from reuse, and the group has nobody else in it.
	for g := range pinned {
		if !shared[g] {
			targets[g] = []target{g}
		}
	}
	return targets, nil
}

// presentDescendants are those that we have now. If they cannot be found, they cannot be mistaken for family.
func presentDescendants() strangers {
	if childless() {
		return strangers{}
	}
	present := strangers{groups: map[group]bool{}, started: map[int]uint64{}}
	table, _ := processes(everySession)
	for _, p := range table {
		if table.descends(p, os.Getpid(), strangers{}) {
			present.groups[p.group] = true
			present.started[p.pid] = p.started
		}
	}
	return present
}

func (s strangers) include(p proc) bool {
	started, isKnown := s.started[p.pid]
	return s.groups[p.group] || isKnown && started == p.started
}

func childless() bool {
	err := unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil)
	return errors.Is(err, unix.ECHILD)
}

// procTable is some of the machine's processes, by pid.
type procTable map[int]proc

func processes(within reach) (procTable, error) {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil, errors.New("/proc shows the pids of another namespace")
	}
	dir, err := os.Open("/proc")
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	table, session := procTable{}, sessionLeader()
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		// On a busy machine, reading every process's file would delay a KILL.
		if sid, _ := unix.Getsid(pid); within == ownSession && sid != session {
			continue
		}
		if p, ok := readProc(pid); ok && (within == everySession || p.session == session) {
			table[pid] = p
		}
	}
	return table, err
}

func (t procTable) descends(p proc, ancestor int, strangers strangers) bool {
	for !strangers.include(p) {
		if p.parent == ancestor {
			return true
		}
		parent, ok := t[p.parent]
		if !ok {
			parent, ok = readProc(p.parent)
		}
		if ok && parent.started <= p.started {
			p = parent
		} else if adopted, ok := p.reread(); ok && adopted.parent != p.parent {
			p = adopted // its parent died as we looked
		} else {
			break
		}
	}
	return false
}

// proc is what /proc/PID/stat said of a process.
type proc struct {
	pid, parent, session int
	group                group
	started              uint64 // tells it from a later process with the same pid
	dead                 bool
}

func readProc(pid int) (_ proc, ok bool) {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	// Indexes into the fields after the program's name, which may hold anything.
	const state, parent, pgrp, session, threads, started = 0, 1, 2, 3, 17, 19
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= started {
		return proc{}, false
	}
	number := func(field int) uint64 {
		n, _ := strconv.ParseUint(fields[field], 10, 64)
		return n
	}
	return proc{
		pid: pid, parent: int(number(parent)), session: int(number(session)), group: group(number(pgrp)), started: number(started),
		dead: fields[state] == "Z" && number(threads) <= 1, // the state is only the first thread's
	}, true
}

func (p proc) reread() (_ proc, ok bool) {
	now, ok := readProc(p.pid)
	return now, ok && now.started == p.started
}

// signal takes a pidfd before it checks that the pid is still p's, so that no
// reuse can come between the check and the signal.
func (p proc) signal(sig syscall.Signal) {
	handle, err := os.FindProcess(p.pid)
	if err != nil {
		return
	}
	defer handle.Release() //nolint:errcheck // it cannot fail on Unix
	if now, ok := p.reread(); ok && now.session == p.session {
		_ = handle.Signal(sig)
	}
}
