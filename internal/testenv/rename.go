package testenv

import (
	"bufio"
	"fmt"
	"io"
	"net"
)

// NewRenamingRelay returns the address of a relay to target that turns requests
// for one command into requests for another. Before a server that was started
// with "--rename-command", it makes a command that only scripts lack.
func NewRenamingRelay(t T, target, from, to string) string {
	t.Helper()
	listener, err := net.Listen("tcp", addrOf(0))
	must(t, "listening", err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relayRenaming(client, target, from, to)
		}
	}()
	return listener.Addr().String()
}

func relayRenaming(client net.Conn, target, from, to string) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	go io.Copy(client, server) //nolint:errcheck // it ends when either side is closed
	for in := bufio.NewReader(client); ; {
		request, err := readFrame(in)
		if err != nil {
			return
		}
		if Command(from)(request.words) {
			request.words[0] = to
		}
		renamed := fmt.Appendf(nil, "*%d\r\n", len(request.words))
		for _, word := range request.words {
			renamed = fmt.Appendf(renamed, "$%d\r\n%s\r\n", len(word), word)
		}
		if _, err := server.Write(renamed); err != nil {
			return
		}
	}
}
