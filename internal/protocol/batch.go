package protocol

import (
	"strconv"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// merge joins the calls that may turn out uncontended into one call of the batch script.
func (s *Server) merge(route transport.Route, calls []transport.Call) (merged transport.Merged, others []transport.Call) {
	primary, opens := s.guard(route)
	acquires, releases := make([]transport.Call, 0, len(calls)), make([]transport.Call, 0, len(calls))
	for _, call := range calls {
		if c, ok := call.(*askCall); ok && c.isPlain() && isOpen(opens) {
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
	args := make([]string, 2+len(joined))
	keys[0], args[0], args[1] = s.fence, primary, strconv.Itoa(len(acquires))
	var previous store.Terms
	for i, call := range joined {
		keys[1+i], keys[1+len(joined)+i] = call.Key(), placesKey(call.Key())
		switch c := call.(type) {
		case *askCall:
			if args[2+i] = c.id; c.request.Terms != previous {
				previous = c.request.Terms
				args[2+i] += ":" + encode(previous).text
			}
		case *releaseCall:
			args[2+i] = FormatToken(c.ending.Token)
		}
	}
	return transport.Merged{
		Command: transport.Command{Script: batchScript, Keys: keys, Args: args},
		Calls:   joined,
		Settle:  func(reply []string) []transport.Call { return s.settle(joined, reply) },
	}, others
}

func (s *Server) settle(calls []transport.Call, reply []string) (rest []transport.Call) {
	if len(reply) == 0 {
		return calls
	}
	fence, undone := parseInt(reply[0]), reply[1:]
	if len(undone) > 0 {
		s.contention.note()
	}
	for i, call := range calls {
		if len(undone) > 0 && parseInt(undone[0]) == int64(i+1) {
			rest, undone = append(rest, call), undone[1:]
			continue
		}
		switch c := call.(type) {
		case *askCall:
			c.granted(fence)
		case *releaseCall:
			c.done(store.Held, nil)
		}
	}
	return rest
}
