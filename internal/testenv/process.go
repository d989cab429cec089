package testenv

import (
	"os"
	"os/exec"
	"strconv"
)

// watchdogScript kills a server and removes its directory once its own input closes, which happens
// however this process dies. Unlike a parent-death signal, that works on macOS too.
const watchdogScript = `trap '' INT TERM HUP QUIT; read -r _; kill -9 "$1"; rm -rf "$2"`

// process is one run of a server.
type process struct {
	*os.Process
	exited chan struct{}
}

func startProcess(program, dir string, log *os.File, args []string) (*process, error) {
	server := exec.Command(program, args...)
	server.Stdout, server.Stderr = log, log
	if err := server.Start(); err != nil {
		return nil, err
	}
	watchdog := exec.Command("/bin/sh", "-c", watchdogScript, "watchdog", strconv.Itoa(server.Process.Pid), dir)
	_, err := watchdog.StdinPipe()
	if err == nil {
		err = watchdog.Start()
	}
	if err != nil {
		_ = server.Process.Kill()
		_ = server.Wait()
		return nil, err
	}
	p := &process{Process: server.Process, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = server.Wait()
		_ = watchdog.Process.Kill()
		_ = watchdog.Wait()
	}()
	return p, nil
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) stop() {
	_ = p.Kill() // fails only if it has exited
	<-p.exited
}
