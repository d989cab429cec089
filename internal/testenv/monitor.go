package testenv

import (
	"bufio"
	"crypto/rand"
	"net"
	"strings"
)

// BusiestScript returns the most commands that one script ran on a plain TCP server while do did.
func (s *Server) BusiestScript(do func()) (commands int) {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.Addr())
	must(s.t, "connecting a monitor", err)
	defer conn.Close()
	_, err = conn.Write([]byte("MONITOR\r\n"))
	must(s.t, "starting a monitor", err)
	lines := bufio.NewScanner(conn)
	lines.Buffer(nil, 1<<26)
	lines.Scan() // its acknowledgement

	end, counted := rand.Text(), make(chan int, 1)
	go func() {
		run, most := 0, 0
		for lines.Scan() && !strings.Contains(lines.Text(), end) {
			if run++; !strings.Contains(lines.Text(), " lua] ") {
				run = 0
			}
			most = max(most, run)
		}
		counted <- most
	}()
	do()
	s.mustDo("echo", end)
	return <-counted
}
