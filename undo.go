package holdfast

import (
	"context"
	"time"

	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// undoWait is how long a caller that gives up stays to see its request undone. On a healthy link that is
// enough to leave nothing behind; on a bad one the undo goes on without the caller.
const undoWait = 50 * time.Millisecond

// withdraw takes back whatever the server holds, or is about to hold, for a caller that got no lease.
func (a *acquisition) withdraw() {
	if !a.needsUndo && !a.inFlight {
		return
	}
	key, id := a.request.Key, a.request.ID
	undone := a.client.undo(key, id)
	if a.inFlight {
		// The request may reach the server after that undo, so another follows its reply.
		first, both := undone, make(chan struct{})
		a.client.tasks.Go(func() {
			defer close(both)
			if r := <-a.replies; !r.answer.Spent && !transport.Unreached(r.err) {
				<-a.client.undo(key, id)
			}
			<-first
		})
		undone = both
	}
	awaitUndos(undone)
}

// undo removes a request's place or grant in the background. If it fails, they expire.
func (c *Client) undo(key, id string) <-chan struct{} {
	undone := make(chan struct{})
	c.tasks.Go(func() {
		defer close(undone)
		_, _, _ = c.sendRelease(protocol.Release{Key: key, Token: protocol.Token{ID: id}, Undo: true})
	})
	return undone
}

func awaitUndos(undos ...<-chan struct{}) {
	ctx, cancel := context.WithTimeout(context.Background(), undoWait)
	defer cancel()
	for _, undone := range undos {
		select {
		case <-undone:
		case <-ctx.Done():
		}
	}
}
