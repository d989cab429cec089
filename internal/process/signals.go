package process

import (
	"os"
	"os/signal"
	"syscall"
)

var endingSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}

// NotifyEnding returns a channel of the signals that ask a program to end. One
// that is being ignored, as under nohup, stays ignored, for the command too.
func NotifyEnding() <-chan os.Signal {
	signals := make(chan os.Signal, len(endingSignals))
	for _, sig := range endingSignals {
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	return signals
}

// SignalCode is the exit code that stands for being ended by sig.
func SignalCode(sig os.Signal) int { return 128 + int(sig.(syscall.Signal)) }

// Interruption is the Result of work that sig cut short.
func Interruption(sig os.Signal) Result {
	return Result{Code: SignalCode(sig), interrupted: sig == os.Interrupt}
}
