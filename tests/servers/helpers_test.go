package servers

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

const (
	// longTTL outlasts every test, so whatever happens under it did not wait for an expiry.
	longTTL = time.Hour
	// shortTTL is for a lease that is to run out. It must be taken with a wait, which outlasts answers that come
	// too late for it, and nothing may depend on its being held for any time.
	shortTTL = time.Second
	// patience is for what must happen, however slowly.
	patience = time.Minute
)

func TestMain(m *testing.M) {
	logging.Disable()
	goleak.VerifyTestMain(m, goleak.IgnoreCurrent())
}

// newLocks returns a client that is closed on cleanup.
func newLocks(t *testing.T, rdb redis.UniversalClient, opts ...holdfast.ClientOption) *holdfast.Client {
	t.Helper()
	locks, err := holdfast.New(rdb, opts...)
	must(t, err)
	t.Cleanup(func() { must(t, locks.Close()) })
	return locks
}

// noRecovery is for a test about something else, on a server that has been restarted or under an unusual prefix.
var noRecovery = holdfast.WithRecovery(0)

// newWaitingLocks also returns a channel that is closed when the first of the client's callers waits.
func newWaitingLocks(t *testing.T, rdb redis.UniversalClient, opts ...holdfast.ClientOption) (*holdfast.Client, <-chan struct{}) {
	waits := make(chan struct{})
	announce := sync.OnceFunc(func() { close(waits) })
	return newLocks(t, rdb, append(opts, holdfast.WithObserver(func(event holdfast.Event) {
		if event.Kind == holdfast.EventWaiting {
			announce()
		}
	}))...), waits
}

// hold takes a lock that must be free.
func hold(t *testing.T, locks *holdfast.Client, name string, opts ...holdfast.Option) *holdfast.Lease {
	t.Helper()
	lease, err := locks.TryAcquire(t.Context(), name, opts...)
	must(t, err)
	return lease
}

// pending is an Acquire that runs in the background.
type pending struct {
	t      *testing.T
	cancel context.CancelFunc
	done   chan struct{}
	lease  *holdfast.Lease
	err    error
}

func startAcquire(t *testing.T, locks *holdfast.Client, name string, opts ...holdfast.Option) *pending {
	ctx, cancel := context.WithCancel(t.Context())
	p := &pending{t: t, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.lease, p.err = locks.Acquire(ctx, name, opts...)
	}()
	return p
}

func (p *pending) result() (*holdfast.Lease, error) {
	p.t.Helper()
	await(p.t, "Acquire to return", p.done)
	return p.lease, p.err
}

func (p *pending) granted() *holdfast.Lease {
	p.t.Helper()
	lease, err := p.result()
	must(p.t, err)
	return lease
}

func (p *pending) returned() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func await(t *testing.T, what string, done <-chan struct{}) {
	t.Helper()
	select {
	case <-done:
	case <-time.After(patience):
		t.Fatalf("waited %s for %s", patience, what)
	}
}

func statusOf(t *testing.T, locks *holdfast.Client, name string) holdfast.Status {
	t.Helper()
	status, err := locks.Status(t.Context(), name)
	must(t, err)
	return status
}

func awaitWaiters(t *testing.T, locks *holdfast.Client, name string, n int) {
	t.Helper()
	testenv.Eventually(t, "the queue to have its length", func() bool { return len(statusOf(t, locks, name).Waiters) == n })
}

// lockKeys returns every key but the client's own, and those that only bar an id: one whose request has an unknown
// fate, or whose grant has been freed by token or by force.
func lockKeys(t *testing.T, rdb redis.UniversalClient) []string {
	t.Helper()
	keys, err := rdb.Keys(t.Context(), "*").Result()
	must(t, err)
	isNoBar := func(entry string) bool { return entry != "spent" && entry != "ended" }
	for _, key := range slices.Clone(keys) {
		name, _, isRequests := strings.Cut(key, ":~hf:requests")
		if isRequests && !slices.ContainsFunc(rdb.HVals(t.Context(), key).Val(), isNoBar) {
			keys = slices.DeleteFunc(keys, func(other string) bool { return other == key || strings.HasPrefix(other, name+":~hf:places") })
		}
	}
	return slices.DeleteFunc(keys, regexp.MustCompile(`:~hf:(fence|probe|marker)`).MatchString)
}

func awaitNoLockKeys(t *testing.T, rdb redis.UniversalClient) {
	t.Helper()
	testenv.Eventually(t, "every lock key to go", func() bool { return len(lockKeys(t, rdb)) == 0 })
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got error %v, want one that matches %q", err, target)
		}
	}
}

func wantText(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one that mentions %q", err, text)
	}
}

// scriptCalls is how many scripts the server has run by their digest.
func scriptCalls(t *testing.T, server *testenv.Server) int {
	t.Helper()
	rdb := server.Client()
	defer rdb.Close()
	stats := rdb.InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_evalsha")
	calls, _ := strconv.Atoi(regexp.MustCompile(`\d+`).FindString(stats))
	return calls
}
