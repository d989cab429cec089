// Package embedded runs a Redis look-alike inside the process, for trying
// things and for tests. It keeps its data in memory only.
package embedded

import "github.com/alicebob/miniredis/v2"

// Server is a running miniredis whose keys expire in real time. Addr, Close
// and the methods that read and change keys, such as Del, are miniredis's own.
type Server struct {
	*miniredis.Miniredis
}

// New returns a server that has no socket. Its Dial connects to it.
func New() *Server {
	server := miniredis.NewMiniRedis()
	server.ClockTTL(true)
	return &Server{server}
}

// Start listens on addr. Port 0 picks a free port, which Addr then reports.
func Start(addr string) (*Server, error) {
	server := New()
	if err := server.StartAddr(addr); err != nil {
		return nil, err
	}
	return server, nil
}
