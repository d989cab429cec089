package protocol

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// Where a page of the status script starts.
const firstPage, noPage = "-inf", ""

// Status is part of [store.Store]. A long list takes several calls, between which it may change.
func (s *Server) Status(ctx context.Context, key string, detail store.Detail) (store.Snapshot, *store.Fault) {
	if detail == store.HoldersOnly {
		return s.readPages(ctx, key, firstPage, noPage, "")
	}
	return s.readPages(ctx, key, firstPage, firstPage, "")
}

// StatusOfShare is part of [store.Store].
func (s *Server) StatusOfShare(ctx context.Context, key, id string) (store.Snapshot, *store.Fault) {
	return s.readPages(ctx, key, "="+id, noPage, "")
}

// StatusIfChanged is part of [store.Store].
func (s *Server) StatusIfChanged(ctx context.Context, key, digest string) (store.Snapshot, *store.Fault) {
	return s.readPages(ctx, key, firstPage, firstPage, cmp.Or(digest, "none"))
}

// readPages asks for a digest only if it is given one to compare with.
func (s *Server) readPages(ctx context.Context, key, holdersFrom, waitersFrom, knownDigest string) (store.Snapshot, *store.Fault) {
	const headerLength, rowLength = 6, 7
	var snapshot store.Snapshot
	seen := map[string]bool{} // a share that is renewed moves to a later page
	for holdersFrom != noPage || waitersFrom != noPage {
		reply, fault := s.run(ctx, statusScript, key, holdersFrom, waitersFrom, knownDigest)
		switch {
		case fault != nil:
			return store.Snapshot{}, fault
		case slices.Equal(reply, []string{"same"}):
			return store.Snapshot{Unchanged: true, Digest: knownDigest}, nil
		case len(reply)%rowLength != headerLength:
			return store.Snapshot{}, unexpected(reply)
		}
		snapshot.Recovering = parseMillis(reply[0])
		now := parseInt(reply[1])
		snapshot.LastSuccess = parseInt(reply[2])
		holdersFrom, waitersFrom = reply[3], reply[4]
		snapshot.Digest = cmp.Or(snapshot.Digest, reply[5])
		knownDigest = "" // the first page has it

		for row := range slices.Chunk(reply[headerLength:], rowLength) {
			switch h := parseRow(row, now); {
			case row[0] == "w":
				snapshot.Waiters = append(snapshot.Waiters, store.Waiter{Owner: h.Owner, Mode: h.Mode, Permits: h.Permits, Waited: h.Remaining})
			case len(snapshot.Holders) > 0 && snapshot.Holders[0].Mode != h.Mode:
				snapshot.Holders = []store.Holder{h} // the lock has passed on since the last page
			case !seen[h.Grant]:
				snapshot.Holders = append(snapshot.Holders, h)
				seen[h.Grant] = true
			}
		}
	}
	if !strings.HasPrefix(snapshot.Digest, strconv.Itoa(len(snapshot.Holders))+" ") {
		snapshot.Digest = "" // the holders have changed between the pages
	}
	return snapshot, nil
}

func joinGrant(token store.Token) string { return token.ID + ":" + strconv.FormatInt(token.Fence, 10) }

// SplitGrant takes apart a [store.Holder]'s Grant. A foreign holder has no fence.
func SplitGrant(grant string) (id string, fence int64) {
	id, digits, _ := strings.Cut(grant, ":")
	return id, parseInt(digits)
}

func parseRow(row []string, nowMicros int64) store.Holder {
	state, grant := row[0], row[2]
	_, fence := SplitGrant(grant)
	h := store.Holder{
		Grant: grant, Mode: store.Mode(row[1]), Permits: int(parseInt(row[3])), Limit: int(parseInt(row[4])),
		Owner: parseTerms(row[5]).Owner, Remaining: parseMillis(row[6]), Fence: fence,
		Foreign: state == "f", Revoked: state == "r", Cooling: state == "c",
	}
	if h.Fence > 0 {
		h.Held = heldFor(h.Fence, nowMicros)
	}
	return h
}

// heldFor takes a fence as the time of its grant.
func heldFor(fence, nowMicros int64) time.Duration {
	return time.Duration(max(nowMicros-fence, 0)) * time.Microsecond
}

// Evict is part of [store.Store].
func (s *Server) Evict(ctx context.Context, eviction store.Eviction) *store.Fault {
	const grantsInACall = 100
	action := "revoke"
	if eviction.Force {
		action = "force"
	}
	isCrowd := len(eviction.Grants) > grantsInACall
	left := len(eviction.Grants)
	for grants := range slices.Chunk(eviction.Grants, grantsInACall) {
		left -= len(grants)
		// Every client gets every message, so a crowd gets one: all who hold this lock are to ask.
		var announcement string
		if !isCrowd {
			announcement = "each"
		} else if left == 0 {
			announcement = transport.Everybody + " " + keyMark(eviction.Key)
		}
		args := append([]string{s.transport.CommonChannel(), action, optionalMillis(s.endedFor(0)), announcement}, grants...)
		if _, fault := s.run(ctx, evictScript, eviction.Key, args...); fault != nil {
			return fault
		}
	}
	return nil
}

// Forget is part of [store.Store].
func (s *Server) Forget(ctx context.Context, key string) *store.Fault {
	_, fault := s.run(ctx, forgetScript, key)
	return fault
}
