package holdfast

import (
	"context"
	"fmt"
	"slices"

	"github.com/holdfast-go/holdfast/internal/leftover"
	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/store"
)

// Revoke ends the leases of a lock's present holders with [ErrRevoked], and leaves the lock taken while they stop.
// A free lock is no error. A holder that is not holdfast cannot be told, and gives [ErrLocked].
//
// A function that runs under the lock, as in [Client.Do], keeps it until it has returned, so nobody overlaps with it:
// its lease is renewed as before, up to any [WithMaxHold]. One that hangs takes [Client.ForceRelease]. A lease from
// [Client.Acquire] may have been forgotten, so its lock stays only until it is released or expires.
//
// A holder whose client has the same prefix, and may subscribe, hears within about a second. Any other finds out
// when it next renews.
//
// While the server recovers, a holder may be missing from it. Revoke then
// revokes those that are there and gives [ErrRecovering].
func (c *Client) Revoke(ctx context.Context, name string) error {
	_, err := c.RevokeHolders(ctx, name, Revocation{})
	return err
}

// ForceRelease frees a lock now, also if its key is a string that holdfast did not write. The present holders
// find out as for a revocation, and until they have stopped they overlap with the next: prefer [Client.Revoke].
//
// A foreign holder is known by its value alone. If the request has to be resent, it also frees a foreign
// successor that wrote the same value.
func (c *Client) ForceRelease(ctx context.Context, name string) error {
	_, err := c.RevokeHolders(ctx, name, Revocation{Force: true})
	return err
}

// A Revocation says which holders [Client.RevokeHolders] acts on, and how.
type Revocation struct {
	// Fence and Owner choose the holders that have them. A zero value matches all.
	Fence int64
	Owner string
	// Force frees the lock now, as [Client.ForceRelease] does.
	Force bool
	// SpareForeign keeps Force from deleting a key that holdfast did not write, which then gives [ErrLocked].
	SpareForeign bool
}

// RevokeHolders revokes the holders that match, as [Client.Revoke] does, and returns them as they were just before.
// It reads the holders once and acts on exactly those, so it cannot hit a successor. If none matches, it returns
// none and no error. While the server recovers, Force does nothing and gives [ErrRecovering]. So does any revocation
// that may have missed a holder, beside those that it has revoked.
func (c *Client) RevokeHolders(ctx context.Context, name string, r Revocation) ([]Holder, error) {
	key, snapshot, err := c.snapshot(ctx, name, store.HoldersOnly)
	if err != nil {
		return nil, err
	}
	spared := func(h store.Holder) bool {
		return r.Fence != 0 && h.Fence != r.Fence || r.Owner != "" && h.Owner != r.Owner
	}
	protected := func(h store.Holder) bool { return h.Foreign && (!r.Force || r.SpareForeign) }
	holders := slices.DeleteFunc(snapshot.Holders, spared)
	if len(holders) > 0 && protected(holders[0]) {
		return nil, fmt.Errorf("%w, and cannot be revoked", &LockedError{Name: name, Remaining: holders[0].Remaining})
	}

	if snapshot.Recovering > 0 && (r.Force || len(holders) == 0) {
		// A holder that has been freed, or is not back yet, would put its lock back.
		return nil, recovering("revoke", name, snapshot.Recovering)
	}

	eviction := store.Eviction{Key: key, Force: r.Force}
	for _, h := range slices.Concat(holders, snapshot.Minority) {
		if !spared(h) && !protected(h) {
			eviction.Grants = append(eviction.Grants, h.Grant)
		}
	}
	if len(eviction.Grants) == 0 {
		return nil, nil
	}
	switch fault := c.store.Evict(ctx, eviction); {
	case fault != nil && r.Force:
		return nil, failed("free", name, fault)
	case fault != nil:
		return nil, failed("revoke", name, fault)
	}
	c.evictOwnHandles(name, eviction)
	if snapshot.Recovering > 0 && r.Fence == 0 { // even an exclusive holder may be an old one, back with old data
		return holdersOf(holders), recovering("revoke every holder of", name, snapshot.Recovering)
	}
	return holdersOf(holders), nil
}

// evictOwnHandles spares the client's own leases the wait for the notice.
func (c *Client) evictOwnHandles(name string, eviction store.Eviction) {
	c.sharedEndings.Add(1)
	var handles []*Lease
	for _, text := range eviction.Grants {
		grant := leftover.Grant{Name: name}
		grant.ID, grant.Fence = protocol.SplitGrant(text)
		handles = append(handles, c.handlesOf(grant)...)
		if eviction.Force {
			c.leftovers.Remove(grant)
		}
	}
	standing := store.Revoked
	if eviction.Force {
		standing = store.Gone
	}
	loseAll(handles, evictionError(name, standing), standing)
}
