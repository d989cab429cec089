package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast-go/holdfast"
)

// statusPatience bounds a look at the holders that only serves a message.
const statusPatience = time.Second

// explain improves on locked, which names one holder even of a lock that has several.
func (c *contender) explain(locked *holdfast.LockedError) error {
	ctx, cancel := context.WithTimeout(c.ctx, statusPatience)
	defer cancel()
	status, err := c.locks.Status(ctx, locked.Name)
	if err != nil || len(status.Holders) == 0 || len(status.Holders) == 1 && status.Holders[0].Mode != holdfast.ModeSemaphore {
		return fmt.Errorf("%w%s", locked, poolText(c.alternatives))
	}
	return fmt.Errorf("%q is held by %s%s", locked.Name, occupancyText(status.Holders, c.limit), poolText(c.alternatives))
}

// occupancyText describes one or more holders to a caller with that --limit, or with none.
func occupancyText(holders []holdfast.Holder, limit int) string {
	text := holdersText(holders)
	if limit == 0 || holders[0].Mode != holdfast.ModeSemaphore {
		return text
	}
	taken := 0
	for _, h := range holders {
		taken += h.Permits
	}
	text += fmt.Sprintf(": %d of %d permits are taken", taken, limit)
	if taken < limit {
		text += ", but a holder has a lower limit or a waiter is ahead"
	}
	return text
}
