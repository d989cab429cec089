package cli

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/holdfast-go/holdfast"
)

// waitLine shows a person what they are waiting for, and how long they have.
type waitLine struct {
	statusLine
	awaited atomic.Pointer[string] // the name, which moves on under --and
}

// start redraws the line every second until it is closed.
func (l *waitLine) start(ctx context.Context, locks *holdfast.Client, limit int, suffix string) {
	began := time.Now()
	go func() {
		var reason string
		for second := time.Tick(time.Second); !l.isClosed(); <-second {
			if !watched() {
				continue
			}
			name := *l.awaited.Load()
			switch status, _ := locks.Status(ctx, name); {
			case status.Recovering > 0:
				reason = ": " + recoveringText(status.Recovering)
			case len(status.Holders) > 0:
				reason = ", held by " + occupancyText(status.Holders, limit) + suffix
			}
			l.showf("waiting %v for %q%s", time.Since(began).Truncate(time.Second), name, reason)
		}
	}()
}
