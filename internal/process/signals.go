package process

import (
	"os"
	"os/signal"
	"syscall"
)

// NotifyEnding returns a channel of the signals that ask a program to end. One
// that is being ignored, as under nohup, stays ignored, for the command too.
func NotifyEnding() <-chan os.Signal {
	return notify(make(chan os.Signal, 4), syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP)
}

// NotifyStopping is NotifyEnding for a daemon, which takes HUP for "reload".
// From now on HUP is dropped, except by a Run whose command Reloads.
func NotifyStopping() <-chan os.Signal {
	notify(make(chan os.Signal, 1), syscall.SIGHUP) // caught, since the command would inherit an Ignore
	return notify(make(chan os.Signal, 3), syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT)
}

func notify(to chan os.Signal, signals ...os.Signal) <-chan os.Signal {
	for _, sig := range signals {
		if !signal.Ignored(sig) {
			signal.Notify(to, sig)
		}
	}
	return to
}

// SignalCode is the exit code that stands for being ended by sig.
func SignalCode(sig os.Signal) int { return 128 + int(sig.(syscall.Signal)) }

// Interruption is the Result of work that sig cut short.
func Interruption(sig os.Signal) Result {
	return Result{Code: SignalCode(sig), interrupted: sig == os.Interrupt}
}
