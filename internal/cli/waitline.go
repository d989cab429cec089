package cli

import (
	"context"
	"time"

	"github.com/holdfast-go/holdfast"
)

// waitLine shows a person who holds the lock, and how long they have waited.
type waitLine struct{ statusLine }

// start redraws the line every second until it is closed.
func (l *waitLine) start(ctx context.Context, locks *holdfast.Client, locked *holdfast.LockedError, limit int) {
	began := time.Now()
	holders := ownerText(holdfast.Holder{Owner: locked.Owner, Foreign: locked.Owner == ""})
	go func() {
		for second := time.Tick(time.Second); ; {
			l.showf("waiting %v for %q, held by %s", time.Since(began).Truncate(time.Second), locked.Name, holders)
			if <-second; l.isClosed() {
				return
			}
			if !watched() {
				continue
			}
			if status, err := locks.Status(ctx, locked.Name); err == nil && len(status.Holders) > 0 {
				holders = occupancyText(status.Holders, limit)
			}
		}
	}()
}
