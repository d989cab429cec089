package httplock_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/httplock"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// A double-submitted order is placed once: the second request waits for the first, and finds the cart empty.
func Example() {
	var scope testenv.Scope
	defer scope.Close()
	locks, err := holdfast.New(testenv.NewServer(&scope).Client())
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	var carts sync.Map
	carts.Store("42", "a teapot")
	placeOrder := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cart, ok := carts.Load(r.PathValue("user"))
		if !ok {
			fmt.Println("the cart is empty")
			w.WriteHeader(http.StatusGone)
			return
		}
		time.Sleep(50 * time.Millisecond) // the payment
		carts.Delete(r.PathValue("user"))
		fmt.Println("ordered", cart)
		w.WriteHeader(http.StatusCreated)
	})

	mux := http.NewServeMux()
	perUser := httplock.Middleware{
		Locks: locks,
		Name:  func(r *http.Request) string { return "user:" + r.PathValue("user") },
		Wait:  10 * time.Second,
	}
	mux.Handle("POST /users/{user}/orders", perUser.Wrap(placeOrder))

	var clicks sync.WaitGroup
	for range 2 {
		clicks.Go(func() {
			mux.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/users/42/orders", nil))
		})
	}
	clicks.Wait()
	// Output:
	// ordered a teapot
	// the cart is empty
}
