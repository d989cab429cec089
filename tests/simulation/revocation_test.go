package simulation

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
)

// A lease checks its grant once it has subscribed.
func TestYoungLeaseHearsOfItsRevocation(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h, admin := w.newHost(holdfast.WithTTL(time.Hour)), w.newHost()
		rounds := 70 // the inbox closes for idleness after each
		if w.isQuorum() {
			rounds = 1
		}
		for range rounds {
			lease := w.hold(h, "job")
			began := w.now()
			w.must(admin.Revoke(w.Context(), "job"))
			<-lease.Context().Done()
			w.wantWithin("the revocation", w.now(), began, began+time.Second)
			w.wantError(lease.Release(w.Context()), holdfast.ErrRevoked, "revoked")
			w.pass(70 * time.Second)
		}
	})
}

// A lease checks its grant again after each new subscription.
func TestRevocationDuringAnOutageIsHeardSoonAfterIt(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithTTL(time.Hour))
		lease := w.hold(h, "job")
		w.pass(time.Second)
		outage := h.link.Refuse()
		h.link.Cut()
		w.must(w.newHost().Revoke(w.Context(), "job"))
		w.pass(time.Minute)
		outage.Lift()
		began := w.now()
		<-lease.Context().Done()
		w.wantWithin("the revocation", w.now(), began, began+2*time.Second) // go-redis takes a second to dial again
	})
}

// A crowd's revocation is one short message, and the holders that get it ask the server.
func TestRevocationOfACrowdIsOneShortMessage(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost(holdfast.WithTTL(time.Hour))
		bystander := w.hold(h, "other")
		var readers []*holdfast.Lease
		for range 150 {
			readers = append(readers, w.hold(h, "job", holdfast.Shared()))
		}
		w.pass(time.Second)
		spy := w.newHost().rdb.Subscribe(w.Context(), ":~hf:inbox:all")
		defer spy.Close()
		w.must(errOf(spy.Receive(w.Context())))
		messages := spy.Channel()

		w.must(w.newHost().Revoke(w.Context(), "job"))
		w.pass(time.Second / 10)
		isLive := func(lease *holdfast.Lease) bool { return !errors.Is(lease.Err(), holdfast.ErrRevoked) }
		if slices.ContainsFunc(readers, isLive) || bystander.Err() != nil {
			w.Error("a reader has not heard, or the bystander has")
		}
		if count := len(messages); count != 1 || len((<-messages).Payload) > 20 {
			w.Errorf("there were %d messages, or a long one", count)
		}
	})
}
