package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/httplock"
)

// creditLimit is how much one user may spend.
const creditLimit = 1000

var errNoCredit = errors.New("the order is over the user's credit limit")

func userLock(r *http.Request) string { return "user:" + r.PathValue("user") }

func (s *shop) routes() http.Handler {
	// A real shop takes the user from the session, or anybody could hold another's lock.
	perUser := httplock.Middleware{
		Locks:   s.locks,
		Name:    userLock,
		Wait:    10 * time.Second,
		Options: []holdfast.Option{holdfast.WithMaxWaiters(20)},
	}
	mux := http.NewServeMux()
	mux.Handle("PUT /users/{user}/orders/{order}", perUser.Wrap(http.HandlerFunc(s.putOrder)))
	mux.HandleFunc("GET /ready", s.ready)
	return mux
}

// putOrder may be sent any number of times: the caller chooses the order's id.
func (s *shop) putOrder(w http.ResponseWriter, r *http.Request) {
	lease, held := holdfast.FromContext(r.Context(), userLock(r))
	if !held {
		return // the lock has been lost already, and the middleware answers 503
	}
	err := s.placeOrder(r.Context(), lease, r.PathValue("user"), r.PathValue("order"))
	switch {
	case err == nil:
		w.Write([]byte("placed\n")) //nolint:errcheck // a caller that has gone sends the order again
	case errors.Is(err, errNoCredit):
		http.Error(w, err.Error(), http.StatusPaymentRequired)
	case errors.Is(err, holdfast.ErrInDoubt):
		// Neither "failed" nor a second try under this lease. The next request takes the lock anew, and looks.
		http.Error(w, "the order may have been placed: send it again", http.StatusServiceUnavailable)
	default:
		slog.Warn("cannot place an order", "error", err)
		http.Error(w, "the shop is unavailable: send the order again", http.StatusServiceUnavailable)
	}
}

// placeOrder records the order in the transaction that charges for it, so it is safe to repeat.
func (s *shop) placeOrder(ctx context.Context, lease *holdfast.Lease, user, order string) error {
	if err := s.checkData(ctx); err != nil {
		return err
	}
	placed, err := s.rdb.SIsMember(ctx, "orders:"+user, order).Result()
	if err != nil || placed {
		return err
	}
	price, err := s.rdb.Get(ctx, "price").Int()
	if err != nil {
		return err
	}
	spent, err := s.rdb.Get(ctx, "spent:"+user).Int()
	if err != nil && !errors.Is(err, redis.Nil) {
		return err
	}
	if spent+price > creditLimit {
		return errNoCredit
	}
	entry, err := json.Marshal(sale{User: user, Order: order, Amount: price})
	if err != nil {
		return err
	}

	_, err = lease.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		tx.SAdd(ctx, "orders:"+user, order)
		tx.Set(ctx, "spent:"+user, spent+price, 0)
		tx.RPush(ctx, s.partitionOf(user), entry)
		return nil
	})
	return err
}

// ready takes a lock that nobody else wants. PING and Status also succeed on a server that is full or recovering.
func (s *shop) ready(w http.ResponseWriter, r *http.Request) {
	nothing := func(context.Context, *holdfast.Lease) error { return nil }
	if err := s.locks.Do(r.Context(), "probe:"+rand.Text(), nothing, holdfast.WithWait(0)); err != nil {
		http.Error(w, "Redis grants no locks", http.StatusServiceUnavailable)
		return
	}
	if err := s.checkData(r.Context()); err != nil {
		http.Error(w, "the shop's data cannot be read", http.StatusServiceUnavailable)
	}
}
