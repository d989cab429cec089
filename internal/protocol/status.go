package protocol

import (
	"context"
	"slices"
	"strings"

	"github.com/holdfast-go/holdfast/internal/store"
)

// Status is part of [store.Store].
func (s *Server) Status(ctx context.Context, key string) (store.Snapshot, *store.Fault) {
	reply, fault := s.run(ctx, statusScript, key)
	const rowLength = 6
	if fault == nil && len(reply)%rowLength != 1 {
		fault = unexpected(reply)
	}
	if fault != nil {
		return store.Snapshot{}, fault
	}
	snapshot := store.Snapshot{Recovering: parseMillis(reply[0])}
	for row := range slices.Chunk(reply[1:], rowLength) {
		state, mode, grant := row[0], store.Mode(row[1]), row[2]
		permits, owner, span := int(parseInt(row[3])), parseTerms(row[4]).Owner, parseMillis(row[5])
		if state == "w" {
			snapshot.Waiters = append(snapshot.Waiters, store.Waiter{Owner: owner, Mode: mode, Permits: permits, Waited: span})
			continue
		}
		_, fence, _ := strings.Cut(grant, ":")
		snapshot.Holders = append(snapshot.Holders, store.Holder{
			Grant: grant, Owner: owner, Mode: mode, Permits: permits, Fence: parseInt(fence), Remaining: span,
			Foreign: state == "f", Revoked: state == "r", Cooling: state == "c",
		})
	}
	return snapshot, nil
}

// Evict is part of [store.Store].
func (s *Server) Evict(ctx context.Context, eviction store.Eviction) *store.Fault {
	action := "revoke"
	if eviction.Force {
		action = "force"
	}
	_, fault := s.run(ctx, evictScript, eviction.Key, append([]string{action}, eviction.Grants...)...)
	return fault
}
