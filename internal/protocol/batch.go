package protocol

import (
	"strconv"

	"github.com/holdfast-go/holdfast/internal/transport"
)

// merge joins the calls that may turn out uncontended into one call of the batch script.
func (s *Server) merge(calls []transport.Call) (merged transport.Merged, others []transport.Call) {
	var acquires, releases []transport.Call
	for _, call := range calls {
		if c, ok := call.(*acquireCall); ok && c.request.Mode == Exclusive && c.request.Number == 1 && c.request.Window == 0 {
			acquires = append(acquires, c)
		} else if c, ok := call.(*releaseCall); ok && c.isDeletion() {
			releases = append(releases, c)
		} else {
			others = append(others, call)
		}
	}
	if len(acquires)+len(releases) < 2 {
		return transport.Merged{}, calls
	}

	joined := append(acquires, releases...)
	keys := make([]string, 1+2*len(joined))
	args := make([]string, 0, 1+3*len(acquires)+len(releases))
	keys[0], args = s.fence, append(args, strconv.Itoa(len(acquires)))
	for i, call := range joined {
		keys[1+i], keys[1+len(joined)+i] = call.Key(), sideKey(call.Key(), "places")
		switch c := call.(type) {
		case *acquireCall:
			args = append(args, c.request.ID, c.request.Terms.String(), millis(c.request.Terms.TTL))
		case *releaseCall:
			args = append(args, c.release.Token.String())
		}
	}
	return transport.Merged{
		Command: transport.Command{Script: batchScript, Keys: keys, Args: args},
		Calls:   joined,
		Settle:  func(reply []string) []transport.Call { return settle(joined, reply) },
	}, others
}

func settle(calls []transport.Call, reply []string) (rest []transport.Call) {
	if len(reply) != 2 || len(reply[1]) != len(calls) {
		return calls
	}
	fence, outcomes := parseInt(reply[0]), reply[1]
	for i, call := range calls {
		if outcomes[i] != '1' {
			rest = append(rest, call)
			continue
		}
		switch c := call.(type) {
		case *acquireCall:
			c.done(Answer{Verdict: Granted, Fence: fence}, nil)
		case *releaseCall:
			c.done(Held, nil)
		}
	}
	return rest
}
