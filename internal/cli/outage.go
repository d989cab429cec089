package cli

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast-go/holdfast"
)

// outagePause keeps a wait that fails at once from spinning.
const outagePause = 250 * time.Millisecond

// isOutage reports whether err may pass by itself.
func isOutage(err error) bool {
	return errors.Is(err, holdfast.ErrUnavailable) && !errors.Is(err, holdfast.ErrRejected)
}

// rideOut calls wait again, for the rest of limit, whenever the library has
// given up on a server that is away, or the outage has cost a wait for several
// names those that it had.
func rideOut(ctx context.Context, limit time.Duration, wait func(left time.Duration) error) error {
	began := time.Now()
	for left := limit; ; {
		err := wait(left)
		passing := isOutage(err) || errors.Is(err, holdfast.ErrLost) && !errors.Is(err, holdfast.ErrRevoked)
		if left = limit - time.Since(began) - outagePause; !passing || left <= 0 {
			return err
		}
		if err := sleep(ctx, outagePause); err != nil {
			return err
		}
	}
}

// sleep returns ctx's error if that ends first.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
