package retry

import (
	"context"
	"time"
)

// RideOut calls attempt until that succeeds, gives an error that mayPass refuses, or ctx ends. It pauses for longer
// after each failure, and returns the last attempt's error.
func RideOut(ctx context.Context, attempt func() error, mayPass func(error) bool) error {
	for failures := 1; ; failures++ {
		err := attempt()
		if err == nil || ctx.Err() != nil || !mayPass(err) {
			return err
		}
		if Sleep(ctx, Backoff(failures)) != nil {
			return err
		}
	}
}

// Sleep pauses until d has passed or ctx has ended, and returns ctx's error.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// Interruptibly returns when ctx ends, and leaves call to finish by itself. A read in go-redis cannot be cancelled.
func Interruptibly[T any](ctx context.Context, call func() (T, error)) (T, error) {
	var value, none T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = call()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
