package cli

import (
	"errors"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/connect"
	"github.com/holdfast-go/holdfast/internal/embedded"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func TestServerThatHoldsWritesDrawsOutALimitedWaitByUnderFiveSeconds(t *testing.T) {
	for _, wait := range []time.Duration{0, 200 * time.Millisecond, 10 * time.Second} {
		testenv.OnVirtualTime(t, func(t *testing.T) {
			t.Cleanup(func() { time.Sleep(time.Minute) }) // for what was left behind
			server := embedded.New()
			t.Cleanup(server.Close)
			link := testenv.NewVirtualProxy(t, 1, server.Dial)
			link.HoldRequests(testenv.Script)
			locks, err := holdfast.New(link.Client())
			if err != nil {
				t.Fatal(err)
			}
			c := &contender{
				acquiring: new(acquiring), names: []string{"job"}, backend: &connect.Backend{Config: new(connect.Config)},
				locks: locks, ctx: t.Context(), heedSignals: func() {},
				patience: patience{began: time.Now(), limited: true, limit: wait},
			}

			err = c.take(func(opts ...holdfast.Option) error {
				_, err := locks.Acquire(c.ctx, "job", opts...)
				return err
			})
			c.close()
			over := time.Since(c.patience.began) - wait
			if !errors.Is(err, holdfast.ErrUnavailable) || over < 0 || over >= 5*time.Second {
				t.Errorf("-w %v ran over by %v, and gave %v", wait, over, err)
			}
		})
	}
}
