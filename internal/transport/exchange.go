package transport

import (
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/store"
)

// An exchange runs commands on one connection.
type exchange struct {
	rdb      redis.UniversalClient
	replicas int
	// asking is for a cluster node that is still importing the slot.
	asking bool
}

// run returns a result for each command. It sends one again if the server did not know the script, or if the
// connection was spoiled: a pool can be full of those, and each shows only when it is used.
func (e exchange) run(commands []Command) []Result {
	results := e.pipeline(commands, false)
	for spareConnections, taught := -1, false; ; {
		var again []int
		var retries []Command
		unknownScript := false
		for i, result := range results {
			if result.Fault == nil {
				continue
			}
			if !taught && HasCode(result.Fault, "NOSCRIPT") {
				unknownScript = true
			} else if spareConnections == 0 || !spoiledConnection(result.Fault) {
				continue
			}
			again, retries = append(again, i), append(retries, commands[i])
		}
		switch {
		case len(again) == 0:
			return results
		case unknownScript:
			taught = true
		case spareConnections < 0:
			spareConnections = e.idleConnections() // and then one that is new
		default:
			spareConnections--
		}
		for i, result := range e.pipeline(retries, taught) {
			results[again[i]] = result.after(results[again[i]])
		}
	}
}

func (e exchange) idleConnections() int {
	stats := e.rdb.PoolStats()
	if stats.PipelineStats != nil {
		return int(stats.IdleConns + stats.PipelineStats.IdleConns)
	}
	return int(stats.IdleConns)
}

// after adds what is not known of an earlier try.
func (r Result) after(earlier Result) Result {
	r.Repeated = r.Repeated || earlier.Repeated || earlier.Fault != nil && earlier.Fault.Fate == store.Unknown
	return r
}

func resultOf(cmd scriptCmd, err error) Result {
	if err != nil {
		return Result{Fault: classify(err)}
	}
	return Result{Reply: cmd.Val()}
}

func (e exchange) pipeline(commands []Command, withSource bool) []Result {
	if len(commands) == 1 && e.replicas == 0 && !e.asking {
		cmd := commands[0].encode(withSource)
		return []Result{resultOf(cmd, e.rdb.Process(background, cmd))}
	}

	pipe := e.rdb.Pipeline()
	cmds := make([]scriptCmd, len(commands))
	for i, command := range commands {
		if e.asking {
			pipe.Do(background, "asking")
		}
		cmds[i] = command.encode(withSource)
		_ = pipe.Process(background, cmds[i]) // only queues
	}
	replicated := e.awaitReplicas(pipe)
	_, pipeErr := pipe.Exec(background)

	results := make([]Result, len(cmds))
	for i, cmd := range cmds {
		switch reply, err := cmd.Result(); {
		case err != nil:
			results[i].Fault = classify(err)
		case reply == nil:
			// A hook that stops the pipeline need not mark its commands.
			results[i].Fault = classify(errors.Join(errors.New("the request got no reply"), pipeErr))
		default:
			results[i] = Result{Reply: reply, Fault: replicated()}
		}
	}
	return results
}

// awaitReplicas ends the pipeline with WAIT, which vouches only for the connection that it is sent on.
// A refusal needs the replicas too: a primary that has lost them may have been replaced.
func (e exchange) awaitReplicas(pipe redis.Pipeliner) (outcome func() *store.Fault) {
	if e.replicas == 0 {
		return func() *store.Fault { return nil }
	}
	limit := store.MaxReplicaWait
	if client, ok := e.rdb.(singleClient); ok && client.Options().ReadTimeout > 0 {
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
		return fault
	}
}
