package protocol

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/testenv"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// A modelRig is a real server whose scripts read a clock that the test sets, and a subscriber that the test
// controls. So an outcome depends on the steps alone, however slow the machine is.
type modelRig struct {
	rdb        *redis.Client
	server     *Server
	subscriber *redis.PubSub
}

// modelT is a testing.T or a rapid.T.
type modelT interface {
	Helper()
	Fatal(args ...any)
	Context() context.Context
}

const modelClockKey = "clock"

// modelPrelude goes before each script, and changes nothing but the answer to TIME.
const modelPrelude = `
local redis = setmetatable({call = function(command, ...)
  if command == 'TIME' then
    return {string.match(redis.call('GET', '` + modelClockKey + `'), '^(.+)(......)$')}
  end
  return redis.call(command, ...)
end}, {__index = redis})
`

func newModelRig(t *testing.T) *modelRig {
	rdb := testenv.NewServer(t).Client()
	rdb.AddHook(modelClockHook{})
	server, err := NewServer(rdb, "", new(transport.Tasks))
	mustSucceed(t, err)
	subscriber := rdb.Subscribe(t.Context())
	t.Cleanup(func() { _ = subscriber.Close() })
	return &modelRig{rdb: rdb, server: server, subscriber: subscriber}
}

type modelClockHook struct{}

func (modelClockHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (modelClockHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (modelClockHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if args := cmd.Args(); cmd.Name() == "eval" {
			args[1] = fmt.Sprint(modelPrelude, args[1])
		}
		return next(ctx, cmd)
	}
}

func (r *modelRig) setClock(t modelT, now time.Time) {
	mustSucceed(t, r.rdb.Set(t.Context(), modelClockKey, now.UnixMicro(), 0).Err())
}

// acquire sends a request as a client that believes it listens on channel.
func (r *modelRig) acquire(t modelT, request Request, channel string) Answer {
	return replyTo(t, func(done func(Answer, error)) {
		r.server.transport.Send(transport.Class{}, callWithInbox{&acquireCall{r.server, request, done}, channel})
	})
}

type callWithInbox struct {
	transport.Call
	channel string
}

func (c callWithInbox) Command(route transport.Route) transport.Command {
	route.Inbox = transport.Subscription{Channel: c.channel, Proven: true}
	return c.Call.Command(route)
}

func (c callWithInbox) Finish(_ transport.Route, reply []string, err error) {
	c.Call.Finish(transport.Route{}, reply, err) // with no inbox to open
}

// handOffs returns those published since the last call. The server has then seen every change of subscription.
func (r *modelRig) handOffs(t modelT) []string {
	mustSucceed(t, r.subscriber.Ping(t.Context()))
	var published []string
	for {
		received, err := r.subscriber.ReceiveTimeout(t.Context(), time.Minute)
		mustSucceed(t, err)
		switch received := received.(type) {
		case *redis.Pong:
			return published
		case *redis.Message:
			_, notice, _ := strings.Cut(received.Payload, " ")
			if _, _, ok := ParseHandOff(notice); ok {
				published = append(published, received.Channel+": "+received.Payload)
			}
		}
	}
}

func replyTo[T any](t modelT, send func(done func(T, error))) T {
	var reply T
	failure := make(chan error)
	send(func(value T, err error) {
		reply = value
		failure <- err
	})
	mustSucceed(t, <-failure)
	return reply
}

func mustSucceed(t modelT, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
