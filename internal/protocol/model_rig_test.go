package protocol

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/tasks"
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

func newModelRig(t *testing.T, recovery time.Duration) *modelRig {
	rdb := testenv.NewServer(t).Client()
	rdb.AddHook(modelClockHook{})
	server, err := NewServer(rdb, Config{Recovery: recovery, Tasks: new(tasks.Group)})
	mustSucceed(t, err)
	server.Close() // the rig's subscriber is the only one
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

type answers chan store.Answer

func (a answers) Hear(answer store.Answer) { a <- answer }

// acquire sends a request as a client that believes it listens on channel.
func (r *modelRig) acquire(t modelT, request modelRequest, channel string) store.Answer {
	heard := make(answers, 1)
	call := &askCall{Claim: r.server.OpenAs(request.ID, request.Request), ask: store.Ask{Number: request.Number, Limit: request.Limit}, asker: heard}
	call.state = holding // so that it listens for nothing
	r.server.transport.Send(callWithInbox{call, channel})
	answer := <-heard
	mustAnswer(t, answer.Fault)
	return answer
}

// attach takes no lease for a bare token.
func (r *modelRig) attach(token store.Token, lease *modelRequest) *Claim {
	if lease == nil {
		return r.server.AttachAs(token.ID, store.Request{Key: machineKey})
	}
	return r.server.AttachAs(token.ID, lease.Request)
}

// renew returns no standing if it is told to wait for the window.
func (r *modelRig) renew(t modelT, renewal store.Renewal, lease *modelRequest) store.Standing {
	if lease != nil {
		renewal.ValidUntil = time.Now().Add(time.Hour)
	}
	var standing store.Standing
	faults := make(chan *store.Fault)
	r.attach(renewal.Token, lease).Renew(renewal, func(got store.Standing, fault *store.Fault) {
		standing = got
		faults <- fault
	})
	if fault := <-faults; fault == nil || fault.Recovering == 0 {
		mustAnswer(t, fault)
	}
	return standing
}

// release takes a token with no fence for an undo.
func (r *modelRig) release(t modelT, token store.Token, lease *modelRequest, barring bool) store.Standing {
	claim := r.attach(token, lease)
	if barring {
		claim.trace = unknownTrace
	}
	ending := store.Ending{Valid: lease != nil}
	if token.Fence != 0 {
		ending.Token = token
	}
	standing, fault := claim.End(ending)
	mustAnswer(t, fault)
	return standing
}

func (r *modelRig) evict(t modelT, eviction store.Eviction) {
	mustAnswer(t, r.server.Evict(t.Context(), eviction))
}

func (r *modelRig) status(t modelT) store.Snapshot {
	snapshot, fault := r.server.Status(t.Context(), machineKey, store.Everything)
	mustAnswer(t, fault)
	return snapshot
}

type callWithInbox struct {
	*askCall
	channel string
}

func (c callWithInbox) Command(route transport.Route) transport.Command {
	route.Inbox = transport.Subscription{Channel: c.channel, Proven: true}
	return c.askCall.Command(route)
}

// Finish keeps the inbox for a request that has to be sent again.
func (c callWithInbox) Finish(result transport.Result) {
	go func() { c.report(c.server.followUp(c, result)) }()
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
			if parseNotice("", notice).Verdict == store.HandedOff {
				published = append(published, received.Channel+": "+received.Payload)
			}
		}
	}
}

func mustAnswer(t modelT, fault *store.Fault) {
	t.Helper()
	if fault != nil {
		t.Fatal(fault)
	}
}

func mustSucceed(t modelT, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
