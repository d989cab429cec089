// Package httplock is net/http middleware that serves one request at a time for each lock name, such as a
// user's id, across all the instances of a service.
package httplock

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/felixge/httpsnoop"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/store"
)

// Middleware runs handlers under a lock. Locks and Name are required.
type Middleware struct {
	Locks *holdfast.Client
	// Name returns the name of a request's lock. A request with an empty name is refused, not let through.
	Name func(*http.Request) string
	// Wait is how long a request waits for a held lock. Zero refuses it at once. It takes the place of
	// [holdfast.WithWait], and so also bounds the wait for a recovery window.
	Wait time.Duration
	// Options apply to every lock.
	Options []holdfast.Option
	// OnRefusal answers a request that did not get its lock, in place of the handler. The default is [Refuse].
	OnRefusal func(http.ResponseWriter, *http.Request, error)
}

// Wrap returns a handler that runs next under the request's lock. It panics if Locks or Name is nil.
//
// The lock is kept until next returns or panics, even if the client disconnects. The request's context also ends
// if the lock is lost, and [holdfast.FromContext] finds the lease in it. If the lease ends early or the client shuts
// down, and next has written nothing, the status is 503. To know that, next gets a wrapper of the writer, which has
// the same optional interfaces of net/http.
func (m Middleware) Wrap(next http.Handler) http.Handler {
	if m.Locks == nil || m.Name == nil {
		panic("httplock: a Middleware needs Locks and Name")
	}
	if m.OnRefusal == nil {
		m.OnRefusal = Refuse
	}
	opts := append(slices.Clone(m.Options), holdfast.WithWait(m.Wait))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		served := false
		var answered atomic.Bool
		err := m.Locks.Do(r.Context(), m.Name(r), func(ctx context.Context, _ *holdfast.Lease) error {
			served = true
			next.ServeHTTP(noteAnswer(w, &answered), r.WithContext(ctx))
			if cause := context.Cause(ctx); errors.Is(cause, holdfast.ErrClosed) {
				return cause // Shutdown keeps the lease, so Do would not tell
			}
			return nil
		}, opts...)
		switch {
		case !served:
			m.OnRefusal(w, r, err)
		case err != nil && !answered.Load():
			// A handler that just returns when its context ends would answer 200.
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
}

// noteAnswer returns a writer that sets answered once the response's status is settled.
func noteAnswer(w http.ResponseWriter, answered *atomic.Bool) http.ResponseWriter {
	return httpsnoop.Wrap(w, httpsnoop.Hooks{
		WriteHeader: func(writeHeader httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			return func(status int) {
				if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
					answered.Store(true)
				}
				writeHeader(status)
			}
		},
		Write: func(write httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(body []byte) (int, error) {
				answered.Store(true)
				return write(body)
			}
		},
		ReadFrom: func(readFrom httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(body io.Reader) (int64, error) {
				copied, err := readFrom(body)
				if copied > 0 {
					answered.Store(true)
				}
				return copied, err
			}
		},
		Flush: func(flush httpsnoop.FlushFunc) httpsnoop.FlushFunc {
			return func() {
				answered.Store(true)
				flush()
			}
		},
		Hijack: func(hijack httpsnoop.HijackFunc) httpsnoop.HijackFunc {
			return func() (net.Conn, *bufio.ReadWriter, error) {
				conn, buffer, err := hijack()
				if err == nil {
					answered.Store(true)
				}
				return conn, buffer, err
			}
		},
	})
}

// Refuse answers 409 if the lock is held and 429 if its queue is full, both with "Retry-After: 1"; 400 with the reason
// if its name or options are invalid; and otherwise 503, with a Retry-After if a recovery window is the cause. It
// reveals neither the lock's holder nor the server's address.
func Refuse(w http.ResponseWriter, _ *http.Request, err error) {
	switch {
	case errors.Is(err, holdfast.ErrQueueFull):
		w.Header().Set("Retry-After", "1")
		http.Error(w, "too many requests are waiting", http.StatusTooManyRequests)
	case errors.Is(err, holdfast.ErrLocked):
		// Not the lock's remaining time: that is how long a dead holder keeps it, and a live one is soon done.
		w.Header().Set("Retry-After", "1")
		http.Error(w, "another request is in progress", http.StatusConflict)
	case errors.Is(err, holdfast.ErrInvalid):
		http.Error(w, err.Error(), http.StatusBadRequest)
	default:
		if fault, ok := errors.AsType[*store.Fault](err); ok && fault.Recovering > 0 {
			w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(fault.Recovering.Seconds()))))
		}
		http.Error(w, "the lock service is unavailable", http.StatusServiceUnavailable)
	}
}
