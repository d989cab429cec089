//go:build unix

package process

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// reaping is held by whoever may collect this process's children. Run holds it throughout, since it must be the one
// to learn of its watchdog's end.
var reaping sync.Mutex

// ReapOrphans collects, from now on, the children that end while no Run is going on. The first process of a container
// inherits every orphan in it, and any program inherits the children of the shell that exec'ed it.
// The caller must start no child of its own, except with Prepare and Run.
func ReapOrphans() {
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	go func() {
		for {
			reaping.Lock()
			if standby != nil {
				standby.reap()
			} else {
				changedChildren(func(int, syscall.WaitStatus) bool { return true })
			}
			reaping.Unlock()
			<-children
		}
	}()
}

// SurviveWrites keeps a write to stdout or stderr from killing this process if the reader has gone, and from stopping
// it if it is in the background of a terminal. A command that it runs inherits neither.
func SurviveWrites() {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signal.Ignore(syscall.SIGTTOU) // the watchdog undoes this
}
