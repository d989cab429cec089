// Package protocol is the store of one server, Sentinel group or cluster. It is all that knows the stored format:
// keys, tokens and the Lua scripts. docs/format.md describes the format.
//
// The first reply to a request is handled on the transport's goroutine, which must not wait. An unusual one starts
// a goroutine, which sees the matter through in straight code: see [Server.followUp].
package protocol

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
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
	// Recovery is how long a server grants nothing after it may have lost locks. Zero turns that off.
	Recovery time.Duration
	// InQuorum says that the server is one of several, whose clients put a missing grant back also without recovery.
	InQuorum bool
	// Tasks counts the work that goes on after a call has returned.
	Tasks *tasks.Group
}

// Server is a [store.Store].
type Server struct {
	Config
	rdb                redis.UniversalClient
	transport          *transport.Transport
	opaque             bool
	fence              string
	marker, markerStem string
	markers            atomic.Pointer[map[nodeID]*markerView]
	// restoredAt is when a renewal last put a grant back.
	restoredAt atomic.Pointer[time.Time]
	pulse      retry.Pulse
	lastTerms  atomic.Pointer[termsText]
	contended  contendedNames
	bars       barRation
	idleCalls  sync.Pool // of *firstCall
	keepers    keepers
}

// NewServer returns the locks on rdb. It does no I/O.
func NewServer(rdb redis.UniversalClient, config Config) (*Server, error) {
	s := &Server{Config: config, rdb: rdb, opaque: transport.Opaque(rdb), fence: config.Prefix + Reserved + "fence"}
	var err error
	s.transport, err = transport.New(rdb, config.Prefix+Reserved, s.merge, config.Tasks)
	if err != nil {
		return nil, err
	}
	s.transport.Preloaded = []*transport.Script{takeScript, freeScript, acquireScript, releaseScript, renewScript, renewBatchScript, sharesScript, manyScript}
	if transport.IsCluster(rdb) {
		s.transport.Preloaded = append(s.transport.Preloaded, manyClusterScript)
	}
	s.markerStem = config.Prefix + Reserved + "marker:" + strconv.Itoa(transport.Database(rdb)) + ":"
	s.marker = s.markerStem + "0"
	s.markers.Store(&map[nodeID]*markerView{})
	return s, nil
}

// Check is part of [store.Store].
func (s *Server) Check(request *store.Request) error {
	if s.opaque && request.Replicas > 0 {
		return errors.New("waiting for replicas needs the *redis.Client or *redis.ClusterClient itself, and not a wrapper that hides it")
	}
	return nil
}

// Scan is part of [store.Store].
func (s *Server) Scan(ctx context.Context, glob string) iter.Seq2[[]string, *store.Fault] {
	return s.transport.Scan(ctx, glob, valuePrefix)
}

// TakeConnection is [transport.Transport.TakeConnection].
func (s *Server) TakeConnection(ctx context.Context, key string) (giveBack func(), err error) {
	return s.transport.TakeConnection(ctx, key)
}

// Close is part of [store.Store].
func (s *Server) Close() {
	s.transport.Close()
	s.keepers.close()
}

// do sends a request, and waits for its final result.
func (s *Server) do(request transport.Request) transport.Result {
	return s.followUp(request, s.transport.Do(request))
}

// isUsual reports whether a result is final as it is, so that followUp would do nothing.
func isUsual(result transport.Result) bool {
	return result.Fault == nil && !slices.Equal(result.Reply, replyUnmarked) && !slices.Contains(result.Reply, "more")
}

// followUp does whatever a request's first result calls for, and returns the final one. It blocks.
func (s *Server) followUp(request transport.Request, result transport.Result) transport.Result {
	for {
		result = s.awaitWitness(request, result)
		if slices.Equal(result.Reply, replyUnmarked) { // also if replicas have not confirmed it
			result = s.vouch(request, result)
		}
		if result.Fault != nil || !slices.Equal(result.Reply, []string{"more"}) {
			break
		}
		result = s.resend(request, result) // the script had no steps left before it could answer
	}
	if last := len(result.Reply) - 1; last > 0 && result.Reply[last] == "more" {
		// It has answered, and left work undone. If this client dies meanwhile, the next to ask for the lock carries on.
		result.Reply = result.Reply[:last]
		s.Tasks.Go(func() { _, _ = s.run(context.Background(), sweepScript, request.Key()) })
	}
	if result.Fault != nil && transport.HasCode(result.Fault, "WRONGTYPE") {
		result.Fault = s.nameWrongKey(request.Key(), *result.Fault)
	}
	return result
}

// resend is for a request that the server has answered once, whatever becomes of it now.
func (s *Server) resend(request transport.Request, earlier transport.Result) transport.Result {
	result := s.transport.Do(request).After(earlier)
	if result.Fault != nil && (result.Fault.Fate == store.NotSent || result.Fault.TurnedAway) {
		fault := *result.Fault
		fault.Fate = store.Answered
		fault.TurnedAway = false
		result.Fault = &fault
	}
	return result
}

// nameWrongKey adds what Redis leaves out of its error.
func (s *Server) nameWrongKey(key string, fault store.Fault) *store.Fault {
	reply := s.transport.Do(s.queryOn(key, wrongTypeScript, nil)).Reply
	if len(reply) == 3 {
		fault.Err = fmt.Errorf("the key %q holds a %s, not a %s: %w", reply[0], reply[1], reply[2], fault.Err)
	}
	return &fault
}

// A query is a request that belongs to no claim.
type query struct {
	key     string
	class   transport.Class
	command func(transport.Route) transport.Command
	wanted  func() bool // nil for always
	caller  context.Context
}

func (q query) Key() string                                     { return q.key }
func (q query) Class() transport.Class                          { return q.class }
func (q query) Depart(transport.Route) bool                     { return q.wanted == nil || q.wanted() }
func (q query) Command(route transport.Route) transport.Command { return q.command(route) }

// queryOn calls a script with all of a lock's keys.
func (s *Server) queryOn(key string, script *transport.Script, args []string) query {
	return query{key: key, command: func(route transport.Route) transport.Command {
		keys := s.scriptKeys(key, route.Slotted, allKeys)
		return transport.Command{Script: script, Keys: keys, Args: append([]string{s.recoveryArg(route, false)}, args...)}
	}}
}

// run calls a script with all of a lock's keys, and again if the reply is lost.
func (s *Server) run(ctx context.Context, script *transport.Script, key string, args ...string) ([]string, *store.Fault) {
	reply, _, fault := retry.Do(ctx, retry.Briefly, func(try *retry.Try[[]string]) {
		q := s.queryOn(key, script, args)
		q.wanted, q.caller = try.Depart, ctx
		go func() {
			result := s.do(q)
			try.Done(result.Reply, result.Fault)
		}()
	})
	return reply, fault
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
