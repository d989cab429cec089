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
	life   atomic.Pointer[life]
	policy atomic.Pointer[Policy]
}

// A life is one run of a server, as INFO tells of it.
type life struct {
	id                        string
	began                     time.Time
	flushes, swaps, evictions atomic.Int64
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
	s.SetPolicy(NoEviction)
	s.Server().SetPreHook(s.answerInfo)
	return s
}

// SeemStarted makes the server pass for another, which started that long ago. It keeps its data. Until the
// first call it passes for plain miniredis, which never has a recovery window.
func (s *Server) SeemStarted(ago time.Duration) {
	s.life.Store(&life{id: rand.Text(), began: time.Now().Add(-ago)})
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
		peer.WriteBulk(fmt.Sprintf("# Memory\r\nmaxmemory_policy:%s\r\n", *s.policy.Load()))
	case "stats":
		peer.WriteBulk(fmt.Sprintf("# Stats\r\nevicted_keys:%d\r\n", l.evictions.Load()))
	case "commandstats":
		const counts = "# Commandstats\r\ncmdstat_flushall:calls=%d,usec=0\r\ncmdstat_swapdb:calls=%d,usec=0\r\n"
		peer.WriteBulk(fmt.Sprintf(counts, l.flushes.Load(), l.swaps.Load()))
	default:
		return false
	}
	return true
}
