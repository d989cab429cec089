// Package protocol is the store of one server, Sentinel group or cluster. It is all that knows the stored format:
// keys, tokens and the Lua scripts. docs/format.md describes the format.
package protocol

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/tasks"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// Config is what a Server needs to know of its client.
type Config struct {
	// Prefix starts every key.
	Prefix string
	// Recovery is how long a server grants nothing after it has started or been promoted. Zero turns that off.
	Recovery time.Duration
	// Tasks counts the work that goes on after a call has returned.
	Tasks *tasks.Group
}

// Server is a [store.Store].
type Server struct {
	Config
	transport  *transport.Transport
	opaque     bool
	fence      string
	contention contention
	tenures    tenures
	pulse      retry.Pulse
}

// NewServer returns the locks on rdb. It does no I/O.
func NewServer(rdb redis.UniversalClient, config Config) (*Server, error) {
	s := &Server{Config: config, opaque: transport.Opaque(rdb), fence: config.Prefix + Reserved + "fence"}
	var err error
	s.transport, err = transport.New(rdb, config.Prefix+Reserved, s.merge, config.Tasks)
	return s, err
}

// Check is part of [store.Store].
func (s *Server) Check(request *store.Request) error {
	if s.opaque && request.Replicas > 0 {
		return errors.New("waiting for replicas needs the *redis.Client or *redis.ClusterClient itself, and not a wrapper that hides it")
	}
	if s.Recovery > 0 && request.Terms.TTL > s.Recovery {
		return fmt.Errorf("the TTL is %s, and may not be above the recovery window of %s", request.Terms.TTL, s.Recovery)
	}
	return nil
}

// Scan is part of [store.Store].
func (s *Server) Scan(ctx context.Context, glob string) iter.Seq2[[]string, *store.Fault] {
	return s.transport.Scan(ctx, glob, valuePrefix)
}

// Close is part of [store.Store].
func (s *Server) Close() { s.transport.Close() }

// A query is a script call that belongs to no claim.
type query struct {
	server  *Server
	key     string
	command func(transport.Route) transport.Command
	done    func(transport.Route, transport.Result)
}

func (q query) Key() string                                     { return q.key }
func (query) Depart() bool                                      { return true }
func (q query) Command(route transport.Route) transport.Command { return q.command(route) }

func (q query) Finish(route transport.Route, result transport.Result) {
	if !q.server.resendsIfStale(q, transport.Class{}, route, result) {
		q.done(route, result)
	}
}

// run calls a script with all of a lock's keys, and again if the reply is lost.
func (s *Server) run(ctx context.Context, script *transport.Script, key string, args ...string) ([]string, *store.Fault) {
	command := func(route transport.Route) transport.Command {
		primary, opens := s.guard(route)
		return transport.Command{Script: script, Keys: s.allKeys(key, route.Slotted), Args: append([]string{primary, opens}, args...)}
	}
	reply, _, fault := retry.Do(ctx, retry.Briefly, func(done func([]string, *store.Fault)) {
		s.transport.Send(transport.Class{}, query{s, key, command, func(_ transport.Route, result transport.Result) {
			s.explain(key, result.Fault, func(fault *store.Fault) { done(result.Reply, fault) })
		}})
	})
	return reply, fault
}

// explain passes a fault on, if there is one. If a key has the wrong type, it first finds out which.
func (s *Server) explain(key string, fault *store.Fault, then func(*store.Fault)) {
	if fault == nil || !transport.HasCode(fault, "WRONGTYPE") {
		then(fault)
		return
	}
	command := func(route transport.Route) transport.Command {
		return transport.Command{Script: misfitScript, Keys: s.allKeys(key, route.Slotted)}
	}
	s.transport.Send(transport.Class{}, query{s, key, command, func(_ transport.Route, result transport.Result) {
		named := *fault
		if misfit := result.Reply; len(misfit) == 3 {
			named.Err = fmt.Errorf("the key %q holds a %s, not a %s: %w", misfit[0], misfit[1], misfit[2], fault.Err)
		}
		then(&named)
	}})
}

func parseStanding(result transport.Result) (store.Standing, *store.Fault) {
	if result.Fault != nil {
		return "", result.Fault
	}
	if len(result.Reply) == 2 && result.Reply[0] == "recovering" {
		return "", &store.Fault{Err: errors.New("the server is recovering"), Fate: store.Answered, Recovering: parseMillis(result.Reply[1])}
	}
	if len(result.Reply) == 1 {
		switch standing := store.Standing(result.Reply[0]); standing {
		case store.Held, store.Restored, store.Revoked, store.Gone:
			return standing, nil
		default:
		}
	}
	return "", unexpected(result.Reply)
}

func unexpected(reply []string) *store.Fault {
	return &store.Fault{Err: fmt.Errorf("unexpected reply %q", reply)}
}

// yesOrNo is how a script is told yes or no.
func yesOrNo(on bool) string {
	if on {
		return "1"
	}
	return ""
}
