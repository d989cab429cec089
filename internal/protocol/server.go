// Package protocol is all that knows the stored format: keys, tokens, the Lua scripts, and typed calls to them.
// docs/format.md describes the format.
//
// Each call is one attempt. It returns at once, and reports to a callback that must not block.
package protocol

import (
	"context"
	"fmt"
	"iter"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/transport"
)

// Server is the locks on one server, Sentinel group or cluster.
type Server struct {
	transport  *transport.Transport
	fence      string
	contention contention
}

// NewServer returns the locks on rdb whose keys start with prefix. It does no I/O.
func NewServer(rdb redis.UniversalClient, prefix string, tasks *transport.Tasks) (*Server, error) {
	s := &Server{fence: prefix + Reserved + "fence"}
	var err error
	s.transport, err = transport.New(rdb, prefix+Reserved+"inbox:", s.merge, tasks)
	return s, err
}

// Listen delivers the notices for a request id; see ParseHandOff.
func (s *Server) Listen(id string, notices chan<- string) { s.transport.Listen(id, notices) }

// Unlisten undoes Listen.
func (s *Server) Unlisten(id string) { s.transport.Unlisten(id) }

// Scan yields pages of the lock keys that match glob. A page may be empty, and a key may come twice.
func (s *Server) Scan(ctx context.Context, glob string) iter.Seq2[[]string, error] {
	return s.transport.Scan(ctx, glob, valuePrefix)
}

// Close ends the notices. Calls keep working.
func (s *Server) Close() { s.transport.Close() }

// call is a script call for the less frequent operations.
type call[T any] struct {
	key     string
	command func(transport.Route) transport.Command
	parse   func(reply []string) (T, error)
	done    func(T, error)
}

func (c call[T]) Key() string { return c.key }

func (c call[T]) Command(route transport.Route) transport.Command { return c.command(route) }

func (c call[T]) Finish(_ transport.Route, reply []string, err error) {
	var value T
	if err == nil {
		value, err = c.parse(reply)
	}
	c.done(value, err)
}

// Standing is what the server found of a grant.
type Standing string

// The standings, as the scripts spell them.
const (
	Held    Standing = "held"
	Revoked Standing = "revoked"
	Gone    Standing = "gone"
)

func parseStanding(reply []string) (Standing, error) {
	if len(reply) == 1 {
		switch standing := Standing(reply[0]); standing {
		case Held, Revoked, Gone:
			return standing, nil
		}
	}
	return "", unexpected(reply)
}

func unexpected(reply []string) error { return fmt.Errorf("unexpected reply %q", reply) }

func boolArg(on bool) string {
	if on {
		return "1"
	}
	return ""
}
