package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/retry"
)

type errorReply string

func (e errorReply) Error() string { return string(e) }
func (errorReply) RedisError()     {}

func TestPatienceEndsWithItsLimit(t *testing.T) {
	const never, lastPause = time.Hour, 500 * time.Millisecond
	silence := fmt.Errorf("%w: %w", holdfast.ErrUnavailable, io.EOF)
	loading := fmt.Errorf("%w: %w", holdfast.ErrUnavailable, errorReply("LOADING"))
	limited := patience{limited: true, limit: 90 * time.Second}
	for name, c := range map[string]struct {
		patience      patience
		waited        time.Duration // before the outage
		outage        error
		lasts, signal time.Duration
		endsAfter     time.Duration
		want          error
	}{
		"-w, and the server returns":      {patience: limited, outage: silence, lasts: 50 * time.Second, signal: never, endsAfter: 50 * time.Second},
		"-w, and it stays away":           {patience: limited, outage: silence, lasts: never, signal: never, endsAfter: 90 * time.Second, want: silence},
		"-w, of which some is spent":      {patience: limited, waited: time.Minute, outage: silence, lasts: never, signal: never, endsAfter: 30 * time.Second, want: silence},
		"-w, and a signal":                {patience: limited, outage: silence, lasts: never, signal: time.Second + 1, endsAfter: time.Second + 1, want: context.DeadlineExceeded},
		"-n":                              {patience: patience{limited: true}, outage: loading, lasts: never, signal: never, want: loading},
		"no limit, and no answer":         {outage: silence, lasts: never, signal: never, want: silence},
		"no limit, and a passing error":   {outage: loading, lasts: never, signal: never, endsAfter: retry.SilenceLimit, want: loading},
		"no limit, and a recovery window": {outage: holdfast.ErrRecovering, lasts: time.Minute, signal: never, endsAfter: time.Minute},
		"no limit, and a late rejection":  {waited: time.Minute, outage: holdfast.ErrRejected, lasts: never, signal: never, endsAfter: retry.SilenceLimit, want: holdfast.ErrRejected},
	} {
		synctest.Test(t, func(t *testing.T) {
			c.patience.began = time.Now()
			time.Sleep(c.waited)
			ctx, cancel := context.WithTimeout(t.Context(), c.signal)
			defer cancel()
			began := time.Now()
			attempt := func() error {
				if time.Since(began) < c.lasts {
					return c.outage
				}
				return nil
			}
			err := c.patience.persist(ctx, attempt, func(err error) bool { return err != nil }, func(error) {})
			if took := time.Since(began); !errors.Is(err, c.want) || took < c.endsAfter || took > c.endsAfter+lastPause {
				t.Errorf("%s: %v after %v, want %v after %v", name, err, took, c.want, c.endsAfter)
			}
		})
	}
}
