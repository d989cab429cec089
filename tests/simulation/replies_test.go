package simulation

import (
	"context"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
)

// A reply without the stamp of its request grants nothing.
func TestReplyToAnotherRequestGrantsNothing(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		w.hold(w.newHost(), "taken")
		swapper := new(replySwapper)
		h.rdb.AddHook(swapper)
		w.hold(h, "free")
		w.wantError(errOf(h.TryAcquire(w.Context(), "taken")), holdfast.ErrLocked, "taken")
		if !swapper.struck {
			w.Error("no reply was swapped")
		}
	})
}

// A request whose reply has the wrong stamp may have run.
func TestRequestThatGotAnothersReplyIsUndone(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		holder := w.hold(w.newHost(), "taken")
		h.rdb.AddHook(new(replySwapper))
		w.hold(h, "free")
		ctx, cancel := context.WithTimeout(w.Context(), time.Microsecond) // before it asks again
		defer cancel()
		w.wantError(errOf(h.Acquire(ctx, "taken")), context.DeadlineExceeded, "not to this request")
		w.pass(0)
		w.must(holder.Release(w.Context()))
		w.wantFree("taken")
	})
}

// A replySwapper gives the request that follows a grant the reply of that grant, as a faulty proxy can.
type replySwapper struct {
	grant  string
	struck bool
}

func (*replySwapper) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*replySwapper) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (s *replySwapper) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		inner := reflect.Indirect(reflect.ValueOf(cmd)).FieldByName("Cmder") // holdfast's own commands wrap go-redis's
		if err != nil || !inner.IsValid() {
			return err
		}
		if script, isLean := inner.Interface().(*redis.StringCmd); isLean && strings.Contains(script.Val(), " unlisted ") {
			s.grant = script.Val()
		} else if isLean && s.grant != "" && !s.struck {
			s.struck = true
			script.SetVal(s.grant)
		}
		return err
	}
}
