package httplock_test

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/httplock"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// byPath names each lock for the request's path. Its TTL outlasts any test.
func byPath(t *testing.T, rdb *redis.Client) httplock.Middleware {
	t.Helper()
	locks, err := holdfast.New(rdb, holdfast.WithTTL(time.Hour), holdfast.WithOwner("secret-host"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = locks.Close() })
	return httplock.Middleware{Locks: locks, Name: func(r *http.Request) string { return r.URL.Path[1:] }}
}

func newMiddleware(t *testing.T) httplock.Middleware {
	t.Helper()
	return byPath(t, testenv.NewServer(t).Client())
}

func unreachableMiddleware(t *testing.T) httplock.Middleware {
	t.Helper()
	rdb := redis.NewClient(&redis.Options{Addr: testenv.UnusedAddr(t)})
	t.Cleanup(func() { _ = rdb.Close() })
	return byPath(t, rdb)
}

func hold(t *testing.T, m httplock.Middleware, name string) {
	t.Helper()
	if _, err := m.Locks.TryAcquire(t.Context(), name); err != nil {
		t.Fatal(err)
	}
}

func serve(handler http.Handler, path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(http.MethodPost, path, nil))
	return response
}

func wantStatus(t *testing.T, response *httptest.ResponseRecorder, want int) {
	t.Helper()
	if response.Code != want {
		t.Errorf("got %d %q, want %d", response.Code, response.Body, want)
	}
}

func mustNotRun(t *testing.T) http.HandlerFunc {
	return func(http.ResponseWriter, *http.Request) { t.Error("the handler ran without its lock") }
}

var created = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) })

func TestAHeldLockGives409AndLeavesOtherNamesAlone(t *testing.T) {
	t.Parallel()
	for _, wait := range []time.Duration{0, 50 * time.Millisecond} {
		m := newMiddleware(t)
		m.Wait = wait
		hold(t, m, "ann")

		began := time.Now()
		response := serve(m.Wrap(mustNotRun(t)), "/ann")
		if waited := time.Since(began); waited < wait {
			t.Errorf("refused after %s, with a wait of %s", waited, wait)
		}
		wantStatus(t, response, http.StatusConflict)
		if got := response.Header().Get("Retry-After"); got != "1" {
			t.Errorf("Retry-After is %q", got)
		}
		if strings.Contains(response.Body.String(), "secret-host") {
			t.Errorf("the body reveals the holder: %q", response.Body)
		}
		m.Wait = 0
		wantStatus(t, serve(m.Wrap(created), "/bob"), http.StatusCreated)
	}
}

func TestWaitingRequestsAreServedOneAtATimeAcrossInstances(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	var inside atomic.Int32
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if inside.Add(1) > 1 {
			t.Error("two handlers overlap")
		}
		defer inside.Add(-1)
		time.Sleep(time.Millisecond)
		created(w, r)
	})
	var requests sync.WaitGroup
	for range 3 {
		m := byPath(t, server.Client())
		m.Wait = time.Minute
		instance := m.Wrap(handler)
		for range 10 {
			requests.Go(func() { wantStatus(t, serve(instance, "/ann"), http.StatusCreated) })
		}
	}
	requests.Wait()
}

func TestAnUnreachableServerGives503(t *testing.T) {
	t.Parallel()
	response := serve(unreachableMiddleware(t).Wrap(mustNotRun(t)), "/ann")
	wantStatus(t, response, http.StatusServiceUnavailable)
	if strings.Contains(response.Body.String(), "127.0.0.1") {
		t.Errorf("the body reveals the server: %q", response.Body)
	}
}

func TestAnUnusableNameGives400(t *testing.T) {
	t.Parallel()
	handler := newMiddleware(t).Wrap(mustNotRun(t))
	for _, name := range []string{"", strings.Repeat("x", 1025), "ann:~hf:queue"} {
		wantStatus(t, serve(handler, "/"+name), http.StatusBadRequest)
	}
}

func TestOnRefusalReplacesBothAnswers(t *testing.T) {
	t.Parallel()
	held := newMiddleware(t)
	hold(t, held, "ann")
	for want, m := range map[error]httplock.Middleware{holdfast.ErrLocked: held, holdfast.ErrUnavailable: unreachableMiddleware(t)} {
		m.OnRefusal = func(w http.ResponseWriter, _ *http.Request, err error) {
			if !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
			w.WriteHeader(http.StatusTooManyRequests)
		}
		wantStatus(t, serve(m.Wrap(mustNotRun(t)), "/ann"), http.StatusTooManyRequests)
	}
}

func TestOptionsReachTheLock(t *testing.T) {
	t.Parallel()
	m := newMiddleware(t)
	m.Options = []holdfast.Option{holdfast.WithMinHold(time.Hour)}
	handler := m.Wrap(created)
	wantStatus(t, serve(handler, "/ann"), http.StatusCreated)
	wantStatus(t, serve(handler, "/ann"), http.StatusConflict)
}

func TestTheLockIsKeptAfterTheClientDisconnects(t *testing.T) {
	t.Parallel()
	m := newMiddleware(t)
	ctx, disconnect := context.WithCancel(t.Context())
	server := httptest.NewServer(m.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		disconnect()
		<-r.Context().Done()
		if lease, ok := holdfast.FromContext(r.Context(), "ann"); !ok || lease.Renew(t.Context()) != nil {
			t.Error("the lease ended with the connection")
		}
		wantStatus(t, serve(m.Wrap(created), "/ann"), http.StatusConflict)
	})))
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/ann", nil)
	if err != nil {
		t.Fatal(err)
	}
	if response, err := server.Client().Do(request); err == nil { // the answer can beat the cancellation
		_ = response.Body.Close()
	}
	server.Close() // waits for the handler
	wantStatus(t, serve(m.Wrap(created), "/ann"), http.StatusCreated)
}

func TestAPanicKeepsTheLockWhileItUnwindsAndThenFreesIt(t *testing.T) {
	t.Parallel()
	m := newMiddleware(t)
	defer func() {
		if got := recover(); got != "boom" {
			t.Errorf("recovered %v", got)
		}
		wantStatus(t, serve(m.Wrap(created), "/ann"), http.StatusCreated)
	}()
	serve(m.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		defer func() { wantStatus(t, serve(m.Wrap(created), "/ann"), http.StatusConflict) }()
		panic("boom")
	})), "/ann")
}

func TestALostLockEndsTheRequestsContextAndGives503UnlessAnswered(t *testing.T) {
	t.Parallel()
	for answer, want := range map[string]int{"": http.StatusServiceUnavailable, "done": http.StatusOK} {
		m := newMiddleware(t)
		server := httptest.NewUnstartedServer(m.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			lease, _ := holdfast.FromContext(r.Context(), "ann")
			_ = m.Locks.ForceRelease(t.Context(), "ann")
			_ = lease.Renew(t.Context())
			if cause := context.Cause(r.Context()); !errors.Is(cause, holdfast.ErrLost) {
				t.Errorf("the context's cause is %v", cause)
			}
			if answer != "" {
				_, _ = io.WriteString(w, answer)
			}
		})))
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.Start()
		t.Cleanup(server.Close)

		response, err := server.Client().Get(server.URL + "/ann")
		if err != nil {
			t.Fatal(err)
		}
		body, err := io.ReadAll(response.Body)
		_ = response.Body.Close()
		if err != nil || response.StatusCode != want || string(body) != answer {
			t.Errorf("got %d %q, %v; want %d %q", response.StatusCode, body, err, want, answer)
		}
	}
}

func TestWrapPanicsWithoutLocksOrName(t *testing.T) {
	t.Parallel()
	defer func() {
		if recover() == nil {
			t.Error("no panic")
		}
	}()
	httplock.Middleware{}.Wrap(created)
}
