package cli

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/display"
	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/waiting"
)

// maxOverrun is how long after its wait a command may take to leave. With the end of the process, that is under 5 s.
const maxOverrun = waiting.TryLimit + 250*time.Millisecond

// patience is how long a command waits, by -w and -n.
type patience struct {
	began   time.Time
	limited bool
	limit   time.Duration // for the server and the lock together

	rejectedSince time.Time // zero unless the server has rejected every request since then
}

func (p *patience) left() time.Duration { return max(p.limit-time.Since(p.began), 0) }

// beginAgain has a limited wait start anew after a delay. One of no length stays a single try.
func (p *patience) beginAgain(delay time.Duration) {
	p.began = time.Now()
	if p.limit > 0 {
		p.began = p.began.Add(delay)
	}
}

// bound ends ctx so long after a limited wait does.
func (p *patience) bound(ctx context.Context, overrun time.Duration) (context.Context, context.CancelFunc) {
	if !p.limited {
		return context.WithCancel(ctx)
	}
	return context.WithDeadline(ctx, p.began.Add(p.limit).Add(overrun))
}

// outlasts reports whether to wait for an error that may pass. Without a limit, a server that does not answer more
// likely means a wrong address, and one that answers with an error gets as long as the library gives it.
func (p *patience) outlasts(err error) bool {
	var reply redis.Error
	switch {
	case p.limited:
		return p.left() > 0
	case errors.Is(err, holdfast.ErrRecovering):
		return true
	case errors.Is(err, holdfast.ErrRejected): // which the library does not wait for at all
		if p.rejectedSince.IsZero() {
			p.rejectedSince = time.Now()
		}
		return time.Since(p.rejectedSince) < retry.SilenceLimit
	}
	return errors.As(err, &reply) && time.Since(p.began) < retry.SilenceLimit
}

// persist calls attempt until it gives an error that will not pass in time, or none.
func (p *patience) persist(ctx context.Context, attempt func() error, mayPass func(error) bool, note func(error)) error {
	pauses, cancel := p.bound(ctx, 0)
	defer cancel()
	err := retry.RideOut(pauses, attempt, func(err error) bool {
		waits := mayPass(err) && p.outlasts(err)
		if waits {
			note(err)
		}
		return waits
	})
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// outageLog tells of an outage at once, and then once a minute, so as not to fill the log.
type outageLog struct{ noted time.Time }

func (l *outageLog) note(outage error) {
	if time.Since(l.noted) >= time.Minute {
		l.noted = time.Now()
		display.Notef("%v; trying again", outage)
		if hint := hintFor(outage); hint != "" {
			display.Hint(hint)
		}
	}
}

func (l *outageLog) passed() { l.noted = time.Time{} }
