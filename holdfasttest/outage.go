package holdfasttest

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/redis/go-redis/v9"
)

// Outage makes the server refuse connections until restore is called, for the locks and for [Locks.Redis] alike.
// It keeps its data, and its keys go on expiring. So calls fail with [holdfast.ErrUnavailable] or wait, and a lease
// is lost if the outage outlasts it.
func (l *Locks) Outage() (restore func()) {
	l.outage.count.Add(1)
	return sync.OnceFunc(func() { l.outage.count.Add(-1) })
}

// outage is a hook, because a pool that had really failed to connect would take a second to try again.
type outage struct{ count atomic.Int32 }

func (o *outage) refuse(cmds ...redis.Cmder) error {
	if o.count.Load() == 0 {
		return nil
	}
	err := &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	for _, cmd := range cmds {
		cmd.SetErr(err)
	}
	return err
}

func (*outage) DialHook(next redis.DialHook) redis.DialHook { return next }

func (o *outage) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if err := o.refuse(cmd); err != nil {
			return err
		}
		return next(ctx, cmd)
	}
}

func (o *outage) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if err := o.refuse(cmds...); err != nil {
			return err
		}
		return next(ctx, cmds)
	}
}
