package httplock_test

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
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

func TestARecoveryWindowGives503AndSaysWhenToComeBack(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	server.Restart()
	response := serve(byPath(t, server.Client()).Wrap(mustNotRun(t)), "/ann")
	wantStatus(t, response, http.StatusServiceUnavailable)
	if seconds, err := strconv.Atoi(response.Header().Get("Retry-After")); seconds < 1 || seconds > 21 {
		t.Errorf("Retry-After is %d (%v)", seconds, err)
	}
}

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

func TestAFullQueueGives429(t *testing.T) {
	m := newMiddleware(t)
	m.Wait = time.Hour
	m.Options = []holdfast.Option{holdfast.WithMaxWaiters(1)}
	hold(t, m, "busy")
	go func() { _, _ = m.Locks.Acquire(t.Context(), "busy") }()
	testenv.Eventually(t, "a waiter", func() bool {
		status, _ := m.Locks.Status(t.Context(), "busy")
		return len(status.Waiters) == 1
	})
	wantStatus(t, serve(m.Wrap(mustNotRun(t)), "/busy"), http.StatusTooManyRequests)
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

// loseLock takes the lock "ann" from the request.
func loseLock(t *testing.T, m httplock.Middleware, r *http.Request) {
	lease, _ := holdfast.FromContext(r.Context(), "ann")
	_ = m.Locks.ForceRelease(t.Context(), "ann")
	_ = lease.Renew(t.Context())
	if cause := context.Cause(r.Context()); !errors.Is(cause, holdfast.ErrLost) {
		t.Errorf("the context's cause is %v", cause)
	}
}

// get makes one request of a real server, and returns the status and what the server has logged.
func get(t *testing.T, handler http.Handler) (status int, logged string) {
	t.Helper()
	var errorLog strings.Builder
	done := make(chan struct{})
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer close(done)
		handler.ServeHTTP(w, r)
	}))
	server.Config.ErrorLog = log.New(&errorLog, "", 0)
	server.Start()
	defer server.Close()

	response, err := server.Client().Get(server.URL + "/ann")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	<-done
	return response.StatusCode, errorLog.String()
}

func TestALostLockEndsTheRequestsContextAndGivesOneStatus(t *testing.T) {
	t.Parallel()
	m := newMiddleware(t)
	for name, test := range map[string]struct {
		answer func(http.ResponseWriter)
		want   int
	}{
		"nothing":       {func(http.ResponseWriter) {}, http.StatusServiceUnavailable},
		"early hints":   {func(w http.ResponseWriter) { w.WriteHeader(http.StatusEarlyHints) }, http.StatusServiceUnavailable},
		"a failed copy": {func(w http.ResponseWriter) { _, _ = io.Copy(w, iotest.ErrReader(io.ErrClosedPipe)) }, http.StatusServiceUnavailable},
		"a status":      {func(w http.ResponseWriter) { w.WriteHeader(http.StatusCreated) }, http.StatusCreated},
		"bytes":         {func(w http.ResponseWriter) { _, _ = w.Write([]byte("done")) }, http.StatusOK},
		"a string":      {func(w http.ResponseWriter) { _, _ = io.WriteString(w, "done") }, http.StatusOK},
		"a copy":        {func(w http.ResponseWriter) { _, _ = w.(io.ReaderFrom).ReadFrom(strings.NewReader("done")) }, http.StatusOK},
		"a flush":       {func(w http.ResponseWriter) { w.(http.Flusher).Flush() }, http.StatusOK},
		"a controller":  {func(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() }, http.StatusOK},
		"a hijack": {func(w http.ResponseWriter) {
			conn, _, _ := w.(http.Hijacker).Hijack()
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 202 Accepted\r\n\r\n")
		}, http.StatusAccepted},
	} {
		// net/http logs a second status, and one that follows a hijack.
		status, logged := get(t, m.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			test.answer(w)
			loseLock(t, m, r)
		})))
		if status != test.want || logged != "" {
			t.Errorf("after %s got %d, want %d; the server logged %q", name, status, test.want, logged)
		}
	}
}

func TestAHandlerThatShutdownCutsShortGives503(t *testing.T) {
	m := newMiddleware(t)
	shutDown := make(chan error)
	handler := m.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		go func() { shutDown <- m.Locks.Shutdown(t.Context()) }()
		<-r.Context().Done()
	}))
	wantStatus(t, serve(handler, "/ann"), http.StatusServiceUnavailable)
	if err := <-shutDown; err != nil {
		t.Error(err)
	}
}

func TestTheWriterGainsNoInterfaceThatItLacked(t *testing.T) {
	t.Parallel()
	handler := newMiddleware(t).Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, ok := w.(http.Hijacker); ok {
			t.Error("a recorder has become a Hijacker")
		}
		created(w, r)
	}))
	wantStatus(t, serve(handler, "/ann"), http.StatusCreated)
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
