package protocol

import (
	"context"
	"slices"

	"github.com/holdfast-go/holdfast/internal/transport"
)

// sweepIfAsked carries on, in the background, where a script ran out of its allowance. It returns the result
// without that request. If this client dies meanwhile, the next to ask for the lock carries on.
func (s *Server) sweepIfAsked(key string, result transport.Result) transport.Result {
	if last := len(result.Reply) - 1; last > 0 && result.Reply[last] == "more" {
		result.Reply = result.Reply[:last]
		s.Tasks.Go(func() { s.sweep(context.Background(), key) })
	}
	return result
}

func (s *Server) sweep(ctx context.Context, key string) {
	for more := true; more; {
		reply, _ := s.run(ctx, sweepScript, key)
		more = slices.Contains(reply, "more")
	}
}
