package docs_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/holdfasttest"
)

func checkOut(locks *holdfast.Client) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		user := r.PathValue("user")
		err := locks.Do(r.Context(), "user:"+user, func(ctx context.Context, _ *holdfast.Lease) error {
			return charge(ctx, user) // ctx ends with the request, or before another can get the lock
		}, holdfast.WithWait(time.Second))
		if errors.Is(err, holdfast.ErrLocked) {
			http.Error(w, "busy", http.StatusConflict)
		} else if err != nil { // charge's own, ErrLost or ErrUnavailable
			http.Error(w, "failed", http.StatusServiceUnavailable)
		}
	}
}

func charge(ctx context.Context, _ string) error { return ctx.Err() }

func TestBusyUser(t *testing.T) {
	locks := holdfasttest.New(t)
	if _, err := locks.Acquire(t.Context(), "user:42"); err != nil {
		t.Fatal(err)
	}
	w, r := httptest.NewRecorder(), httptest.NewRequest("POST", "/", nil)
	r.SetPathValue("user", "42")
	checkOut(locks.Client)(w, r)
	if w.Code != http.StatusConflict {
		t.Error(w.Code)
	}
}
