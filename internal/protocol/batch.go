package protocol

import (
	"slices"
	"strconv"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// A batch script serves many exclusive locks in one call, as long as nobody else wants them. It leaves every other
// case to the request's own script.

// The replies that a member of a merged call would have had alone.
var (
	replyHeld     = []string{string(store.Held)}
	replyRestored = []string{string(store.Restored)}
)

// merge is a [transport.Merger]. Renewals have lanes of their own, so a batch has either those or the rest.
func (s *Server) merge(route transport.Route, requests []transport.Request) transport.Merged {
	if requests[0].Class().Renewal {
		return s.mergeRenewals(route, requests)
	}
	return s.mergeAcquiresAndReleases(route, requests)
}

// A batchItem is an acquire or a release.
type batchItem struct {
	claim *Claim
	// arg is a release's token, or an acquire's id with its terms if they differ from those of the one before.
	arg string
}

func (s *Server) mergeAcquiresAndReleases(route transport.Route, requests []transport.Request) transport.Merged {
	members := make([]int, 0, len(requests))
	items := make([]batchItem, 0, len(requests))
	var terms termsText
	for i, request := range requests {
		if ask, ok := request.(*askCall); ok && ask.isPlain() {
			arg := ask.id
			if terms.set(ask.request.Terms) {
				arg += ":" + terms.text
			}
			members = append(members, i)
			items = append(items, batchItem{ask.Claim, arg})
		}
	}
	acquires := len(members)
	for i, request := range requests {
		if release, ok := request.(*releaseCall); ok && release.deletes != 0 {
			token := release.deletedToken()
			terms.set(token.Terms)
			members = append(members, i)
			items = append(items, batchItem{release.Claim, formatTokenWith(token, terms.text)})
		}
	}
	if len(members) < 2 {
		return transport.Merged{}
	}

	header := []string{s.recoveryArg(route, true), strconv.Itoa(acquires)}
	merged := transport.Merged{Members: members}
	if route.Slotted {
		merged.Command = s.clusterBatch(header, items, acquires)
	} else {
		merged.Command = s.batch(header, items)
	}
	merged.Split = func(reply []string, give func(int, []string)) { splitBatchReply(reply, len(members), acquires, give) }
	return merged
}

// termsText formats terms only when they differ from the last.
type termsText struct {
	terms store.Terms
	text  string
}

func (t *termsText) set(terms store.Terms) (changed bool) {
	if terms == t.terms {
		return false
	}
	*t = termsText{terms, formatTerms(terms)}
	return true
}

func (s *Server) batch(header []string, items []batchItem) transport.Command {
	keys := make([]string, 2+2*len(items))
	args := append(make([]string, 0, len(header)+len(items)), header...)
	keys[0], keys[1] = s.fence, s.marker
	for i, item := range items {
		keys[2+i] = item.claim.Key()
		keys[2+len(items)+i] = item.claim.places
		args = append(args, item.arg)
	}
	return transport.Command{Script: batchScript, Keys: keys, Args: args}
}

func (s *Server) clusterBatch(header []string, items []batchItem, acquires int) transport.Command {
	args := append(make([]string, 0, len(header)+3*len(items)+acquires), header...)
	for i, item := range items {
		args = append(args, item.claim.Key(), item.claim.places)
		if i < acquires {
			args = append(args, s.fenceKey(item.claim.Key(), true))
		}
		args = append(args, item.arg)
	}
	return transport.Command{Script: batchClusterScript, Args: args}
}

func splitBatchReply(reply []string, count, acquires int, give func(int, []string)) {
	if len(reply) == 0 {
		for i := range count {
			give(i, nil)
		}
		return
	}
	granted := []string{"granted", reply[0]}
	undone := reply[1:]
	for i := range count {
		switch {
		case len(undone) > 0 && parseInt(undone[0]) == int64(i+1):
			undone = undone[1:]
			give(i, nil)
		case i < acquires:
			give(i, granted)
		default:
			give(i, replyHeld)
		}
	}
}

// mergeRenewals takes those of exclusive leases, unless a handle has to leave word of itself.
func (s *Server) mergeRenewals(route transport.Route, requests []transport.Request) transport.Merged {
	var members []int
	var locks, sideKeys, args []string
	var terms termsText
	var lastTTL time.Duration
	restores := s.isRestoring()
	for i, request := range requests {
		renewal, ok := request.(*renewCall)
		if !ok || renewal.Token.Share || renewal.keyCount != 0 || renewal.resumedFor() > 0 {
			continue
		}
		var ttl string
		if renewal.TTL != lastTTL {
			lastTTL = renewal.TTL
			ttl = millis(lastTTL)
		}
		terms.set(renewal.Token.Terms)
		key := renewal.Key()
		members = append(members, i)
		locks = append(locks, key)
		args = append(args, formatTokenWith(renewal.Token, terms.text), ttl)
		if restores {
			sideKeys = append(sideKeys, SideKey(key, "requests"), SideKey(key, "ended"), s.fenceKey(key, route.Slotted))
		}
	}
	if len(members) < 2 {
		return transport.Merged{}
	}

	header := []string{s.recoveryArg(route, true), strconv.Itoa(len(members))}
	command := transport.Command{Script: renewBatchScript, Args: slices.Concat(header, args, locks, sideKeys)}
	if !route.Slotted {
		command.Keys = slices.Concat([]string{s.marker}, locks, sideKeys)
		command.Args = command.Args[:len(header)+len(args)]
	}
	return transport.Merged{Command: command, Members: members, Split: splitRenewalReply}
}

// isRestoring reports whether grants have been missing just now. Only then are the keys that put them back worth sending.
func (s *Server) isRestoring() bool {
	at := s.restoredAt.Load()
	return at != nil && time.Since(*at) < 2*time.Second
}

func splitRenewalReply(reply []string, give func(int, []string)) {
	for i, letter := range reply[0] {
		switch letter {
		case 'h':
			give(i, replyHeld)
		case 'r':
			give(i, replyRestored)
		default:
			give(i, nil)
		}
	}
}
