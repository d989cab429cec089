package doctor

import (
	"context"
	"time"
)

// recovery looks for a window on every primary, since each has its own.
func (p Setup) recovery(ctx context.Context) Finding {
	if p.Recovery == 0 {
		return found(Warn, "off: after a restart, a failover, a flush or an eviction a lock can get a second holder").remedy(leaveRecoveryOn)
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	locks, err := p.NewLocks()
	if err != nil {
		return failed(Fail, "the option", err)
	}
	defer locks.Close()

	var left time.Duration
	for _, name := range p.NameOnEachPrimary {
		status, err := locks.Status(ctx, name)
		if err != nil {
			return failed(Warn, "looking for a window", err)
		}
		left = max(left, status.Recovering)
	}
	if left > 0 {
		return found(Warn, "a server has just started or may have lost locks, and grants nothing for %v more", left.Round(100*time.Millisecond)).
			remedy("Wait for that long. In tests, set HOLDFAST_RECOVERY=0.")
	}
	return found(OK, "a server that may have lost locks grants none for %v, while their holders put them back", p.Recovery)
}
