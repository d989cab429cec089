// Package store is the seam between the lock's logic and Redis. It has types only, and knows nothing of go-redis.
// Package protocol implements it for one server, and package quorum for several.
package store

import (
	"context"
	"iter"
	"time"
)

// A Store is where locks are kept. Its calls that block resend their requests by themselves.
type Store interface {
	// Check says why the store cannot serve such a request. The key is not looked at.
	Check(*Request) error
	// Open returns a claim with a new id. It sends nothing.
	Open(Request) Claim
	// Try is Open for a caller that is about to ask. Where the lock is likely to be free it sends the first request, and
	// waits a moment. TryAll is that for requests that are to travel together.
	Try(Request) Tried
	TryAll([]Request) []Tried
	// EndUsual sends those releases together that need nothing special, and waits a moment. A claim may be nil. End must
	// follow for each other, and returns at once for those that this reports.
	EndUsual([]Claim, []Ending) (freed []bool)
	// Attach returns a claim for a grant that was made earlier, perhaps to another process.
	Attach(id string, request Request) Claim

	Status(ctx context.Context, key string, detail Detail) (Snapshot, *Fault)
	// StatusIfChanged reads everything, unless the holders still have the digest of an earlier snapshot.
	StatusIfChanged(ctx context.Context, key, digest string) (Snapshot, *Fault)
	// StatusOfShare leaves out the waiters, and the shares that have another id.
	StatusOfShare(ctx context.Context, key, id string) (Snapshot, *Fault)
	// Glance reads many locks at once, and returns those whose whole state it can tell cheaply. The rest need Status.
	Glance(ctx context.Context, keys []string) map[string]Snapshot
	// Vacancies reads many locks at once, and returns for how many such requests each has room, if for any. It is a
	// hint, which may be wrong either way, and knows nothing of a recovery window. The request's key is not looked at.
	Vacancies(ctx context.Context, request Request, keys []string) (map[string]int, *Fault)
	Evict(context.Context, Eviction) *Fault
	// Forget clears the record of a run-once job.
	Forget(ctx context.Context, key string) *Fault
	// Scan yields pages of the lock keys that match a glob. A page may be empty, and a key may come twice.
	Scan(ctx context.Context, glob string) iter.Seq2[[]string, *Fault]

	// Close ends the notices. Calls keep working.
	Close()
}

// Tried is what has come of a first request so far. With a Fence, the claim holds that grant. With a Refusal, which ends
// the call, there is no claim. Otherwise the claim's first Ask takes the request over, if there was one.
type Tried struct {
	Claim   Claim
	ID      string
	Fence   int64
	Refusal *Refusal
}

// A Claim is one caller's id on one lock, from its first request until nothing sent under it can take effect.
type Claim interface {
	// Ask takes the lock, or keeps the place in its queue. It returns at once. The listener gets the reply, and
	// any notices. A request that has a higher number voids the answers to those before it, and takes the place of
	// one that has yet to be sent.
	Ask(Ask, Listener)
	// Listen is for a caller that has taken a grant: it says who gets the notices from now on, if anybody. The
	// listener is nudged whenever it may have missed one, which may be before Listen returns.
	Listen(Listener)
	// Watch has the renewals from now on look for a waiter whom the grant keeps out, and the listener nudged when one
	// comes. wanted is called once, and must not block. Watch sends nothing, and reports false if there is no queue.
	Watch(wanted func()) bool
	// Renew sends one renewal and returns at once. done must not block.
	Renew(renewal Renewal, done func(Standing, *Fault))
	// End gives up the grant or the place, within 5 s of its turn among the client's releases. If a request may
	// still be on its way, that takes nothing when it arrives. After a fault End may be called again.
	End(Ending) (Standing, *Fault)
	// GoneBy is when whatever the claim has on the server will have expired, for all that is known now.
	GoneBy() time.Time
}

// A Listener hears what comes of a claim's requests. It must not block.
type Listener interface {
	Hear(Answer)
}
