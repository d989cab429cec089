package main

import (
	"io"
	"net"
	"time"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

// startRelay returns an address that leads to target with delay added to each round trip. It suits one
// request at a time. testenv's proxy would sleep, which doubles so short a delay, and would allocate,
// which would count against the contenders.
func startRelay(t testenv.T, target string, delay time.Duration) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatalf("starting the relay: %v", err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(caller, target, delay)
		}
	}()
	return listener.Addr().String()
}

// relay ends when either side hangs up. The caller sees any fault as a broken connection.
func relay(caller net.Conn, target string, delay time.Duration) {
	defer caller.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(lateWriter{server, delay}, caller)
	}()
	_, _ = io.Copy(caller, server)
}

type lateWriter struct {
	to    io.Writer
	delay time.Duration
}

func (w lateWriter) Write(p []byte) (int, error) {
	spin(w.delay)
	return w.to.Write(p)
}
