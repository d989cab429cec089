package transport

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// MaxReplicaWait bounds one WAIT. It is also kept below the read timeout, which would cut the connection.
const MaxReplicaWait = time.Second

// An exchange runs commands on one connection.
type exchange struct {
	rdb      redis.UniversalClient
	replicas int
	// asking is for a cluster node that is still importing the slot.
	asking bool
}

type result struct {
	reply []string
	err   error
}

// run returns a result for each command. It teaches the server any script that it does not know.
func (e exchange) run(commands []Command) []result {
	results := e.pipeline(commands, false)
	var unknown []int
	var retries []Command
	for i, result := range results {
		if result.err != nil && hasCode(result.err, "NOSCRIPT") {
			unknown = append(unknown, i)
			retries = append(retries, commands[i])
		}
	}
	if len(retries) > 0 {
		for i, result := range e.pipeline(retries, true) {
			results[unknown[i]] = result
		}
	}
	return results
}

func (e exchange) pipeline(commands []Command, withSource bool) []result {
	if len(commands) == 1 && e.replicas == 0 && !e.asking {
		cmd := commands[0].encode(withSource)
		err := e.rdb.Process(background, cmd)
		return []result{{cmd.Val(), err}}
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

	results := make([]result, len(cmds))
	for i, cmd := range cmds {
		reply, err := cmd.Result()
		switch {
		case err != nil:
		case reply == nil:
			// A hook that stops the pipeline need not mark its commands.
			err = errors.Join(errors.New("the request got no reply"), pipeErr)
		default:
			err = replicated()
		}
		results[i] = result{reply, err}
	}
	return results
}

// awaitReplicas ends the pipeline with WAIT, which vouches only for the connection that it is sent on.
// A refusal needs the replicas too: a primary that has lost them may have been replaced.
func (e exchange) awaitReplicas(pipe redis.Pipeliner) (outcome func() error) {
	if e.replicas == 0 {
		return func() error { return nil }
	}
	limit := MaxReplicaWait
	if client, ok := e.rdb.(singleClient); ok && client.Options().ReadTimeout > 0 {
		limit = min(limit, client.Options().ReadTimeout/2)
	}
	wait := pipe.Do(background, "wait", e.replicas, max(limit.Milliseconds(), 1))
	return func() error {
		acknowledged, err := wait.Int()
		switch {
		case err != nil && strings.Contains(err.Error(), "WAIT cannot be used with"):
			// Its code is a plain ERR, which would count as lasting.
			return errors.New("the server has become a replica")
		case err == nil && acknowledged < e.replicas:
			return fmt.Errorf("%d of the %d required replicas acknowledged within %s", acknowledged, e.replicas, limit)
		}
		return err
	}
}
