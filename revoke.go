package holdfast

import (
	"context"
	"fmt"

	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// Revoke makes the next renewal of a lock's present holders fail with [ErrRevoked]. The lock stays taken until
// they release it or it expires, so nobody overlaps with them. A free lock is no error. A holder that is not
// holdfast cannot be told, and gives [ErrLocked].
func (c *Client) Revoke(ctx context.Context, name string) error {
	return c.evict(ctx, name, false)
}

// ForceRelease frees a lock now, also if its key is a string that holdfast did not write. The present holders
// hear only at their next renewal, and until then overlap with the next: prefer [Client.Revoke].
//
// A foreign holder is known by its value alone. If the request has to be resent, it also frees a foreign
// successor that wrote the same value.
func (c *Client) ForceRelease(ctx context.Context, name string) error {
	return c.evict(ctx, name, true)
}

// evict reads the holders first and acts on exactly those, so that a resend cannot hit a successor.
func (c *Client) evict(ctx context.Context, name string, force bool) error {
	key, snapshot, err := c.snapshot(ctx, name)
	if err != nil || len(snapshot.Grants) == 0 {
		return err
	}
	if !force && len(snapshot.Holders) > 0 && snapshot.Holders[0].Foreign {
		return fmt.Errorf("%w, and cannot be revoked", &LockedError{Name: name, Remaining: snapshot.Holders[0].Remaining})
	}
	eviction := protocol.Eviction{Key: key, Grants: snapshot.Grants, Force: force}
	if _, _, err := transport.Resend(ctx, askPolicy, func(done func(struct{}, error)) { c.store.Evict(eviction, done) }); err != nil {
		if force {
			return failed("free", name, err)
		}
		return failed("revoke", name, err)
	}
	return nil
}
