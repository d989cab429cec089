package protocol

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// merge is a [transport.Merger]. Renewals have lanes of their own, so a batch has either those or the rest.
func (s *Server) merge(route transport.Route, requests []transport.Request) transport.Merged {
	if _, isTagged := hashTag(s.Prefix); isTagged {
		route.Slotted = false // all keys share one slot, and can be declared
	}
	if requests[0].Class().Renewal {
		return s.mergeRenewals(route, requests)
	}
	if s.InQuorum && !route.Slotted {
		// These go first, since a release in the same batch expects the token that they write.
		if merged := s.mergeAdoptions(requests); len(merged.Members) > 0 {
			return merged
		}
	}
	return s.mergeSteps(route, requests)
}

// mergeAdoptions joins those that make no key into one call of lua/adopt_many.lua.
func (s *Server) mergeAdoptions(requests []transport.Request) transport.Merged {
	var members []int
	for i, request := range requests {
		if adoption, ok := request.(*adoptCall); ok && adoption.ttl == 0 {
			members = append(members, i)
		}
	}
	if len(members) < 2 {
		return transport.Merged{}
	}

	keys := make([]string, len(members), 3*len(members)+1)
	var words strings.Builder
	var greatestFence int64
	for i, member := range members {
		adoption := requests[member].(*adoptCall)
		keys[i] = adoption.Key()
		side := newSideKeys(keys[i])
		keys = append(keys, side.of("requests"), side.of("ended"))
		writeToken(&words, adoption.token, s.textOf(adoption.token.Terms).text)
		words.WriteByte(' ')
		greatestFence = max(greatestFence, adoption.token.Fence)
	}
	args := []string{strconv.FormatInt(greatestFence, 10), words.String()}
	command := transport.Command{Script: adoptManyScript, Keys: append(keys, s.fence), Args: args}
	return transport.Merged{Command: command, Members: members, Split: splitAdoptions}
}

func splitAdoptions(reply []string, give func(int, []string)) {
	for i, letter := range reply[0] {
		if letter == 'h' {
			give(i, replyHeld)
		} else {
			give(i, nil)
		}
	}
}

// mergeSteps joins the usual steps of many locks into one call: those of exclusive locks or those of shares, whichever
// come first.
func (s *Server) mergeSteps(route transport.Route, requests []transport.Request) transport.Merged {
	members := make([]int, 0, len(requests))
	steps := make([]*step, 0, len(requests))
	fits := func(step *step) bool {
		return step != nil && !step.passes && (len(steps) == 0 || step.share.isSet() == steps[0].share.isSet())
	}
	gather := func(frees bool) {
		for i, request := range requests {
			if call, ok := request.(stepper); ok {
				if step := call.step(); fits(step) && frees == (step.fence != 0) {
					members = append(members, i)
					steps = append(steps, step)
				}
			}
		}
	}
	gather(false)
	takes := len(steps)
	gather(true)
	if len(steps) < 2 {
		return transport.Merged{}
	}
	if steps[0].share.isSet() {
		call := sharesCall{server: s, route: route, keys: make([]string, 0, 5*len(steps)+1)}
		for _, step := range steps {
			call.addStep(step)
		}
		return transport.Merged{Command: call.command(), Members: members, Split: splitShares}
	}

	command := transport.Command{Script: manyScript, Args: []string{s.recoveryArg(route, true), takers(steps[:takes]), tokens(steps[takes:])}}
	if route.Slotted {
		command.Script = manyClusterScript
		command.Args = s.appendUndeclaredKeys(command.Args, steps)
	} else {
		command.Keys = make([]string, 2*len(steps), 2*len(steps)+2)
		for i, step := range steps {
			command.Keys[i], command.Keys[len(steps)+i] = step.key, step.places
		}
		command.Keys = append(command.Keys, s.marker, s.fence)
	}
	split := func(reply []string, give func(int, []string)) { splitSteps(reply, steps, give) }
	return transport.Merged{Command: command, Members: members, Split: split}
}

// takers is one argument for them all, which costs both sides less than one for each.
func takers(steps []*step) string {
	var words strings.Builder
	words.Grow(32 * (len(steps) + 2))
	var terms *termsText
	for _, step := range steps {
		words.WriteString(step.id)
		if terms == nil || step.terms.text != terms.text {
			terms = step.terms
			words.WriteByte(':')
			words.WriteString(terms.text)
		}
		words.WriteByte(' ')
	}
	return words.String()
}

func tokens(steps []*step) string {
	var words strings.Builder
	if len(steps) > 0 {
		words.Grow(len(steps) * (56 + len(steps[0].terms.text)))
	}
	for _, step := range steps {
		writeToken(&words, store.Token{ID: step.id, Fence: step.fence}, step.terms.text)
		words.WriteByte(' ')
	}
	return words.String()
}

func (s *Server) appendUndeclaredKeys(args []string, steps []*step) []string {
	args = slices.Grow(args, 3*len(steps))
	for _, step := range steps {
		args = append(args, step.key, step.places)
		if step.fence == 0 {
			args = append(args, s.fenceKey(step.key, true))
		}
	}
	return args
}

func splitSteps(reply []string, steps []*step, give func(int, []string)) {
	granted := []string{"granted", reply[0]}
	undone := reply[1:]
	for i, step := range steps {
		switch {
		case len(undone) > 0 && parseInt(undone[0]) == int64(i+1):
			undone = undone[1:]
			if step.onlyTries && step.fence == 0 {
				give(i, nil) // alone, its lean script can refuse it
			} else {
				give(i, replyUndone)
			}
		case step.fence == 0:
			give(i, granted)
		default:
			give(i, replyHeld)
		}
	}
}

func (s *Server) mergeRenewals(route transport.Route, requests []transport.Request) transport.Merged {
	var members []int
	var renewals []*renewCall
	for i, request := range requests {
		if renewal, ok := request.(*renewCall); ok && renewal.isLean() && (len(renewals) == 0 || renewal.Token.Share == renewals[0].Token.Share) {
			members = append(members, i)
			renewals = append(renewals, renewal)
		}
	}
	if len(members) < 2 {
		return transport.Merged{}
	}
	merged := transport.Merged{Command: s.renewalsCommand(route, renewals), Members: members, Split: splitRenewals}
	if renewals[0].Token.Share {
		merged.Split = splitShares
	}
	return merged
}

// renewalsCommand is for shares, or else calls lua/renew_batch.lua.
func (s *Server) renewalsCommand(route transport.Route, renewals []*renewCall) transport.Command {
	if renewals[0].Token.Share {
		call := sharesCall{server: s, route: route}
		for _, renewal := range renewals {
			call.addRenewal(renewal)
		}
		return call.command()
	}
	keys := make([]string, 0, len(renewals)+1)
	args := append(make([]string, 0, 2+2*len(renewals)), s.recoveryArg(route, true), strconv.Itoa(len(renewals)))
	var lastTTL time.Duration
	for _, renewal := range renewals {
		var ttl string
		if renewal.TTL != lastTTL {
			lastTTL = renewal.TTL
			ttl = millis(lastTTL)
		}
		keys = append(keys, renewal.Key())
		args = append(args, formatTokenWith(renewal.Token, s.textOf(renewal.Token.Terms).text), ttl)
	}
	if s.isRestoring() {
		for _, renewal := range renewals {
			key := renewal.Key()
			keys = append(keys, SideKey(key, "requests"), SideKey(key, "ended"), s.fenceKey(key, route.Slotted))
		}
	}
	return s.leanCommand(renewBatchScript, route, len(renewals), keys, args)
}

// isRestoring reports whether grants have been missing just now. Only then are the keys that put them back worth sending.
func (s *Server) isRestoring() bool {
	at := s.restoredAt.Load()
	return at != nil && time.Since(*at) < 2*time.Second
}

func splitRenewals(reply []string, give func(int, []string)) {
	for i := range len(reply[0]) {
		give(i, inWords(reply[0][i:i+1]))
	}
}
