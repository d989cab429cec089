package interop_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

const (
	prefix, name = "lock:", "counter"
	key          = prefix + name
)

// A peer is another library's lock on key, with a TTL that outlasts any test. Each function tries once, reports
// whether it succeeded, and fails the test on a fault.
type peer struct{ lock, unlock func() bool }

func forEachPeer(t *testing.T, test func(*testing.T, *testenv.Server, peer)) {
	for library, newPeer := range map[string]func(*testing.T, *testenv.Server) peer{
		"redsync": newRedsync, "redislock": newRedislock, "redis-py": newRedisPy,
	} {
		t.Run(library, func(t *testing.T) {
			t.Parallel()
			server := testenv.NewServer(t)
			test(t, server, newPeer(t, server))
		})
	}
}

func succeeded(t *testing.T, err error, refused bool) bool {
	t.Helper()
	if err != nil && !refused {
		t.Fatal(err)
	}
	return err == nil
}

func newRedsync(t *testing.T, server *testenv.Server) peer {
	mutex := redsync.New(goredis.NewPool(server.Client())).NewMutex(key, redsync.WithExpiry(time.Hour))
	outcome := func(err error) bool {
		var taken *redsync.ErrTaken
		return succeeded(t, err, errors.As(err, &taken) || errors.Is(err, redsync.ErrFailed))
	}
	return peer{
		lock: func() bool { return outcome(mutex.TryLock()) },
		unlock: func() bool {
			ok, err := mutex.Unlock()
			return outcome(err) && ok
		},
	}
}

func newRedislock(t *testing.T, server *testenv.Server) peer {
	client := redislock.New(server.Client())
	var lock *redislock.Lock
	return peer{
		lock: func() bool {
			var err error
			lock, err = client.Obtain(t.Context(), key, time.Hour, nil)
			return succeeded(t, err, errors.Is(err, redislock.ErrNotObtained))
		},
		unlock: func() bool {
			err := lock.Release(t.Context())
			return succeeded(t, err, errors.Is(err, redislock.ErrLockNotHeld))
		},
	}
}

func newRedisPy(t *testing.T, server *testenv.Server) peer {
	python := cmp.Or(os.Getenv("HOLDFAST_TEST_PYTHON"), "python3")
	check := func(err error) {
		if err != nil {
			t.Fatalf("%s: %v; set HOLDFAST_TEST_PYTHON to a Python that has the redis package", python, err)
		}
	}
	cmd := exec.CommandContext(t.Context(), python, "testdata/peer.py", server.Addr(), key)
	cmd.Stderr = t.Output()
	requests, err := cmd.StdinPipe()
	check(err)
	answers, err := cmd.StdoutPipe()
	check(err)
	check(cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })

	ask := func(request string) (done bool) {
		_, err := fmt.Fprintln(requests, request)
		check(err)
		_, err = fmt.Fscanln(answers, &done)
		check(err)
		return done
	}
	return peer{lock: func() bool { return ask("lock") }, unlock: func() bool { return ask("unlock") }}
}
