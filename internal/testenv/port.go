package testenv

import (
	"math/rand/v2"
	"net"
	"strconv"
)

// Ports and their cluster bus ports lie below the range that kernels give to outgoing connections,
// so none is taken by chance while its server is down.
const (
	loopback  = "127.0.0.1"
	firstPort = 12000
	busOffset = 10000
)

// UnusedAddr returns a loopback address that refuses connections: a server that is down.
func UnusedAddr(t T) string {
	t.Helper()
	addr := addrOf(reservePort(t))
	awaitRefusal(t, addr)
	return addr
}

// awaitRefusal outwaits a listener that was closed here, but lives on in a child that some
// goroutine has forked, until that child execs.
func awaitRefusal(t T, addr string) {
	t.Helper()
	Eventually(t, addr+" to refuse connections", func() bool {
		conn, err := net.Dial("tcp", addr)
		if err == nil {
			conn.Close()
		}
		return err != nil
	})
}

func addrOf(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }

// reservePort returns a free TCP port that no other test process picks before t's cleanup.
// The reservation is the UDP port of the same number, which the kernel frees if this process dies.
func reservePort(t T) int {
	t.Helper()
	var port int
	Eventually(t, "a free port", func() bool {
		port = firstPort + rand.IntN(busOffset)
		claim, err := net.ListenPacket("udp", addrOf(port))
		if err != nil {
			return false
		}
		if !canListen(port) || !canListen(port+busOffset) {
			claim.Close()
			return false
		}
		t.Cleanup(func() { claim.Close() })
		return true
	})
	return port
}

func canListen(port int) bool {
	listener, err := net.Listen("tcp", addrOf(port))
	return err == nil && listener.Close() == nil
}
