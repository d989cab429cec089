package protocol

import (
	"cmp"
	"strconv"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// A mergeable is a call that a batch script can serve, if its lock turns out to be uncontended.
type mergeable interface {
	transport.Call
	// served finishes it. fence is that of the batch's grants.
	served(fence int64)
}

// merge joins the calls that may turn out uncontended into one script call.
func (s *Server) merge(route transport.Route, calls []transport.Call) (merged transport.Merged, others []transport.Call) {
	primary, opens := s.guard(route)
	joined := make([]transport.Call, 0, len(calls))
	var releases []transport.Call
	var ttl time.Duration // of the renewals, which have a lane of their own
	for _, call := range calls {
		if c, ok := call.(*askCall); ok && c.isPlain() && isOpen(opens) {
			joined = append(joined, c)
		} else if c, ok := call.(*releaseCall); ok && c.isDeletion() {
			if releases == nil {
				releases = make([]transport.Call, 0, len(calls))
			}
			releases = append(releases, c)
		} else if c, ok := call.(*renewCall); ok && !c.Token.Share && !c.isGuarded() && cmp.Or(ttl, c.TTL) == c.TTL {
			joined, ttl = append(joined, c), c.TTL
		} else {
			others = append(others, call)
		}
	}
	acquires := len(joined)
	switch joined = append(joined, releases...); {
	case len(joined) < 2:
		return transport.Merged{}, calls
	case ttl > 0:
		merged.Command = renewBatch(joined, ttl, route.Slotted)
	case route.Slotted:
		merged.Command = s.clusterBatch(joined, acquires, primary)
	default:
		merged.Command = s.batch(joined, acquires, primary)
	}
	merged.Calls = joined
	merged.Finish = func(reply []string) []transport.Call { return s.finishServed(joined, reply, ttl == 0) }
	return merged, others
}

func (s *Server) batch(calls []transport.Call, acquires int, primary string) transport.Command {
	keys, args := make([]string, 1+2*len(calls)), make([]string, 2+len(calls))
	keys[0], args[0], args[1] = s.fence, primary, strconv.Itoa(acquires)
	var terms store.Terms
	for i, call := range calls {
		keys[1+i], keys[1+len(calls)+i], args[2+i] = call.Key(), claimOf(call).places, batchArg(call, &terms)
	}
	return transport.Command{Script: batchScript, Keys: keys, Args: args}
}

func (s *Server) clusterBatch(calls []transport.Call, acquires int, primary string) transport.Command {
	args := append(make([]string, 0, 2+3*len(calls)+acquires), primary, strconv.Itoa(acquires))
	var terms store.Terms
	for i, call := range calls {
		if args = append(args, call.Key(), claimOf(call).places); i < acquires {
			args = append(args, s.fenceKey(call.Key(), true))
		}
		args = append(args, batchArg(call, &terms))
	}
	return transport.Command{Script: batchClusterScript, Args: args}
}

func claimOf(call transport.Call) *Claim {
	if ask, ok := call.(*askCall); ok {
		return ask.Claim
	}
	return call.(*releaseCall).Claim
}

// batchArg is a release's token, or an acquire's id with its terms if they differ from the previous.
func batchArg(call transport.Call, previous *store.Terms) string {
	ask, ok := call.(*askCall)
	switch {
	case !ok:
		return FormatToken(call.(*releaseCall).ending.Token)
	case ask.request.Terms == *previous:
		return ask.id
	}
	*previous = ask.request.Terms
	return ask.id + ":" + encode(*previous).text
}

func renewBatch(calls []transport.Call, ttl time.Duration, scattered bool) transport.Command {
	command := transport.Command{Script: renewBatchScript, Args: []string{"declared", millis(ttl)}}
	if scattered {
		command.Args[0] = "scattered"
	}
	for _, call := range calls {
		if command.Args = append(command.Args, FormatToken(call.(*renewCall).Token)); scattered {
			command.Args = append(command.Args, call.Key())
		} else {
			command.Keys = append(command.Keys, call.Key())
		}
	}
	return command
}

// finishServed finishes the calls that a batch script has served, and returns the rest.
func (s *Server) finishServed(calls []transport.Call, reply []string, mayBeContended bool) (rest []transport.Call) {
	if len(reply) == 0 {
		return calls
	}
	fence, undone := parseInt(reply[0]), reply[1:]
	if len(undone) > 0 && mayBeContended {
		s.contention.note()
	}
	for i, call := range calls {
		if len(undone) > 0 && parseInt(undone[0]) == int64(i+1) {
			rest, undone = append(rest, call), undone[1:]
		} else {
			call.(mergeable).served(fence)
		}
	}
	return rest
}
