package protocol

import (
	"strconv"
	"strings"

	"github.com/holdfast-go/holdfast/internal/transport"
)

// A sharesCall builds a call of lua/shares.lua, for one share or many.
type sharesCall struct {
	server *Server
	route  transport.Route
	count  int
	keys   []string
	words  strings.Builder
}

func (c *sharesCall) add(key string, fields ...string) {
	side := newSideKeys(key)
	c.keys = append(c.keys, key, side.of("holders"), side.of("shares"))
	c.count++
	for i, field := range fields {
		if i > 0 {
			c.words.WriteByte(',')
		}
		c.words.WriteString(field)
	}
	c.words.WriteByte(' ')
}

func (c *sharesCall) addStep(step *step) {
	if step.fence != 0 {
		c.add(step.key, "f", step.id, strconv.FormatInt(step.fence, 10))
		c.keys = append(c.keys, step.places)
		return
	}
	share := step.share
	c.add(step.key, "t", step.id, step.terms.text, string(share.mode), strconv.Itoa(share.permits), strconv.Itoa(share.limit))
	c.keys = append(c.keys, step.places, c.server.fenceKey(step.key, c.route.Slotted))
}

func (c *sharesCall) addRenewal(renewal *renewCall) {
	c.add(renewal.Key(), "r", renewal.id, strconv.FormatInt(renewal.Token.Fence, 10), millis(renewal.TTL))
}

func (c *sharesCall) command() transport.Command {
	args := []string{c.server.recoveryArg(c.route, false), c.words.String()}
	return c.server.leanCommand(sharesScript, c.route, c.count, c.keys, args)
}

// leanCommand declares the keys of so many locks where that can be done, and then adds the marker.
func (s *Server) leanCommand(script *transport.Script, route transport.Route, locks int, keys, args []string) transport.Command {
	if route.Slotted && locks > 1 {
		return transport.Command{Script: script, Args: append(args, keys...)}
	}
	return transport.Command{Script: script, Keys: append(keys, s.markerKey(keys[0], route.Slotted)), Args: args}
}

func splitShares(reply []string, give func(int, []string)) {
	for i, word := range reply {
		give(i, inWords(word))
	}
}
