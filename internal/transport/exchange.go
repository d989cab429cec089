package transport

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/store"
)

// An exchange runs commands on one connection.
type exchange struct {
	connections *connections
	replicas    int
	// asking is for a cluster node that is still importing the slot.
	asking bool
	// caller is set for a request that goes alone.
	caller context.Context
}

// run returns a result for each command. It sends one again if the server did not know the script, or if another
// connection may do better: a pool can be full of spoiled ones, and each shows only when it is used.
func (e exchange) run(commands []Command) []Result {
	sources := noSources
	results := e.roundTrip(commands, sources)
	var search search
	for {
		unknownScript := func(r Result) bool { return sources != allSources && r.Fault != nil && HasCode(r.Fault, "NOSCRIPT") }
		var indexes []int
		var again []Command
		for i, result := range results {
			if unknownScript(result) || result.Fault != nil && needsAnotherConnection(result.Fault) {
				indexes = append(indexes, i)
				again = append(again, commands[i])
			}
		}
		switch {
		case len(again) == 0:
			return results
		case slices.ContainsFunc(results, unknownScript):
			sources++
			if e.connections.lackedScript != nil {
				e.connections.lackedScript()
			}
		case !search.goesOn(e.connections, results[indexes[0]].Fault):
			return results
		}
		for i, result := range e.roundTrip(again, sources) {
			results[indexes[i]] = result.After(results[indexes[i]])
		}
	}
}

// sourceRule says which commands of a pipeline spell their script out. Each rule is tried after the one before it.
type sourceRule int

const (
	noSources sourceRule = iota
	// firstSources is for the first command of each script, which teaches it to the server.
	firstSources
	// allSources is for a proxy with several servers behind it, or a first command that was turned away.
	allSources
)

// After adds what is not known of an earlier try of the same request.
func (r Result) After(earlier Result) Result {
	mayHaveRun := earlier.Fault != nil && earlier.Fault.Fate == store.Unknown
	r.Repeated = r.Repeated || earlier.Repeated || mayHaveRun
	return r
}

func (e exchange) roundTrip(commands []Command, sources sourceRule) []Result {
	if e.connections.renaming.hideCaller.Load() {
		e.caller = nil
	}
	w := e.connections.borrow()
	first := commands[0].encode(sources != noSources)
	ctx := first.contextFor(w.wait, e.caller)
	var results []Result
	var err error
	if len(commands) == 1 && e.replicas == 0 && !e.asking && !w.pipelined {
		err = w.Process(ctx, first)
		results = []Result{first.result(w.explain(err))}
	} else {
		results, err = e.pipeline(ctx, w, first, commands, sources)
	}
	e.connections.giveBack(w, err)
	switch admitted := e.connections.admitted.Load(); {
	case err == nil && !admitted:
		e.connections.admitted.Store(true)
	case err != nil && admitted:
		for _, result := range results {
			if result.Fault != nil {
				result.Fault.PasswordChanged = badPassword(result.Fault)
			}
		}
	}

	if e.caller != nil && len(commands[0].Keys) > 0 && !e.isUsual(commands[0].Keys[0], first.firstKey()) {
		e.caller = nil
		again := e.roundTrip(commands, sources)
		again[0].Repeated = true // the two keys may be one after all
		return again
	}
	return results
}

// pipeline takes the first command as it has been encoded already.
func (e exchange) pipeline(ctx context.Context, w way, first *scriptCmd, commands []Command, sources sourceRule) ([]Result, error) {
	pipe := w.Pipeline()
	cmds := make([]*scriptCmd, len(commands))
	var taught []*Script
	for i, command := range commands {
		if e.asking {
			pipe.Do(ctx, "asking")
		}
		teaches := sources == firstSources && !slices.Contains(taught, command.Script)
		if teaches {
			taught = append(taught, command.Script)
		}
		if cmds[i] = first; i > 0 {
			cmds[i] = command.encode(teaches || sources == allSources)
		}
		_ = pipe.Process(ctx, cmds[i]) // only queues
	}
	replicated := e.awaitReplicas(pipe)
	_, pipeErr := pipe.Exec(ctx)

	results := make([]Result, len(cmds))
	for i, cmd := range cmds {
		err := cmd.Err()
		if _, stamp := cmd.reply(); err == nil && stamp == "" {
			// A hook that stops the pipeline need not mark its commands.
			err = errors.Join(errors.New("the request got no reply"), pipeErr)
		}
		results[i] = cmd.result(w.explain(err))
		if results[i].Fault == nil {
			results[i].Fault = replicated()
		}
	}
	return results, pipeErr
}

// awaitReplicas ends the pipeline with WAIT, which vouches only for the connection that it is sent on.
// A refusal needs the replicas too: a primary that has lost them may have been replaced.
func (e exchange) awaitReplicas(pipe redis.Pipeliner) (outcome func() *store.Fault) {
	if e.replicas == 0 {
		return func() *store.Fault { return nil }
	}
	limit := store.MaxReplicaWait
	if client, ok := e.connections.rdb.(singleClient); ok && client.Options().ReadTimeout > 0 {
		limit = min(limit, client.Options().ReadTimeout/2) // which would cut the connection
	}
	wait := pipe.Do(background, "wait", e.replicas, max(limit, time.Millisecond).Milliseconds())
	return func() *store.Fault {
		acknowledged, err := wait.Int()
		if err == nil && acknowledged < e.replicas {
			err = fmt.Errorf("%d of the %d required replicas acknowledged within %s", acknowledged, e.replicas, limit)
		}
		if err == nil {
			return nil
		}
		fault := classify(err)
		fault.Fate = store.Answered // the script has run
		fault.TurnedAway = false
		return fault
	}
}
