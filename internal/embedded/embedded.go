// Package embedded runs a Redis look-alike inside the process, for trying
// things and for tests. It keeps its data in memory only.
package embedded

import (
	"crypto/rand"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
)

// Server is a running miniredis whose keys expire in real time. Addr, Close
// and the methods that read and change keys, such as Del, are miniredis's own.
type Server struct {
	*miniredis.Miniredis
	life atomic.Pointer[life]
}

// A life is one run of a server, as INFO tells of it.
type life struct {
	id    string
	began time.Time
}

// New returns a server that has no socket. Its Dial connects to it.
func New() *Server {
	s := &Server{Miniredis: miniredis.NewMiniRedis()}
	if conn, err := s.Dial(); err == nil { // which starts it
		conn.Close()
	}
	return s.prepare()
}

// Start listens on addr. Port 0 picks a free port, which Addr then reports.
func Start(addr string) (*Server, error) {
	s := &Server{Miniredis: miniredis.NewMiniRedis()}
	if err := s.StartAddr(addr); err != nil {
		return nil, err
	}
	return s.prepare(), nil
}

func (s *Server) prepare() *Server {
	s.ClockTTL(true)
	s.Server().SetPreHook(s.answerInfo)
	return s
}

// SeemStarted makes the server pass for another, which started that long ago. It keeps its data. Until the
// first call it passes for plain miniredis, which never has a recovery window.
func (s *Server) SeemStarted(ago time.Duration) {
	s.life.Store(&life{rand.Text(), time.Now().Add(-ago)})
}

// Wipe is what a restart without persistence is to locks. Connections stay open.
func (s *Server) Wipe() {
	s.SeemStarted(0)
	s.FlushAll()
}

// answerInfo adds what recovery reads, and miniredis lacks.
func (s *Server) answerInfo(peer *server.Peer, command string, args ...string) (answered bool) {
	l := s.life.Load()
	if l == nil || command != "INFO" || len(args) != 1 {
		return false
	}
	switch strings.ToLower(args[0]) {
	case "server":
		peer.WriteBulk(fmt.Sprintf("# Server\r\nrun_id:%s\r\nuptime_in_seconds:%d\r\n", l.id, time.Now().Unix()-l.began.Unix()))
	case "replication":
		peer.WriteBulk(fmt.Sprintf("# Replication\r\nrole:master\r\nmaster_replid:%s\r\n", l.id))
	case "memory":
		peer.WriteBulk("# Memory\r\nmaxmemory_policy:noeviction\r\n")
	case "stats":
		peer.WriteBulk("# Stats\r\nevicted_keys:0\r\n")
	default:
		return false
	}
	return true
}
