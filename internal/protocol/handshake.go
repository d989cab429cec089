package protocol

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// shakeHands runs lua/started.lua on each of the node's records. The earliest start that any has is the true one.
func (s *Server) shakeHands(node, key string) (tenure, *store.Fault) {
	records := s.tenureRecords(node)
	var start primaryStart
	var fault *store.Fault
	agreed := true
	read := func(record string) {
		var found primaryStart
		if found, fault = s.readStart(node, record, start); fault == nil {
			agreed, start = agreed && (start.primary == "" || found.since == start.since), found
		}
	}
	for _, record := range records {
		if read(record); fault != nil && fault.Fate != store.Answered {
			return tenure{}, fault
		}
	}
	if start.primary == "" && node != "" {
		read(padToSlot(s.Prefix+Reserved+"started:", slot(key))) // the map of slots is wrong about the others
	}
	if start.primary == "" {
		return tenure{}, fault
	}
	for i := 0; !agreed && i < len(records); i++ {
		read(records[i])
	}
	opens, now := start.since+s.Recovery.Milliseconds()+1, time.Now()
	left := time.Duration(opens-start.now) * time.Millisecond
	// A hundredth is for the server's clock running slower than ours.
	return tenure{start.primary, strconv.FormatInt(opens, 10), now.Add(left + left/100), now.Add(24 * time.Hour)}, nil
}

// tenureRecords returns the keys in which a node keeps its start. A cluster node has a few, in scattered slots, so
// that the start outlasts a resharding.
func (s *Server) tenureRecords(node string) (records []string) {
	const wanted, maxTries = 4, 4096
	stem := s.Prefix + Reserved + "started"
	if node == "" {
		return []string{stem}
	}
	for i := 0; i < maxTries && len(records) < wanted; i++ {
		if record := stem + ":" + strconv.Itoa(i); s.transport.NodeOf(record) == node {
			records = append(records, record)
		}
	}
	return records
}

// A primaryStart is a reply of lua/started.lua. Its times are the server's, in milliseconds.
type primaryStart struct {
	primary    string
	since, now int64
}

func (s *Server) readStart(node, record string, known primaryStart) (primaryStart, *store.Fault) {
	command := func(transport.Route) transport.Command {
		return transport.Command{Script: startedScript, Keys: []string{record}, Args: []string{known.primary, strconv.FormatInt(known.since, 10)}}
	}
	// Renewals wait for this, so it goes their way, and one dead connection must not hold it up.
	policy := retry.Policy{Limit: 5 * time.Second, Patience: 250 * time.Millisecond}
	start, _, fault := retry.Do(context.Background(), policy, func(done func(primaryStart, *store.Fault)) {
		s.transport.Send(transport.Class{Renewal: true}, query{s, record, command, func(route transport.Route, result transport.Result) {
			switch reply := result.Reply; {
			case result.Fault != nil:
				done(primaryStart{}, result.Fault)
			case len(reply) != 3:
				done(primaryStart{}, unexpected(reply))
			case route.Node != node:
				done(primaryStart{}, &store.Fault{Err: errors.New("the key's slot has moved"), Fate: store.Answered})
			default:
				done(primaryStart{reply[0], parseInt(reply[1]), parseInt(reply[2])}, nil)
			}
		}})
	})
	return start, fault
}
