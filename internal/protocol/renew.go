package protocol

import (
	"strconv"
	"time"

	"github.com/holdfast-go/holdfast/internal/transport"
)

// A Renewal makes a grant last for at least TTL from now.
type Renewal struct {
	Key      string
	Token    Token
	TTL      time.Duration
	Replicas int
}

// Renew sends one renewal.
func (s *Server) Renew(r Renewal, done func(Standing, error)) {
	command := func(route transport.Route) transport.Command {
		args := []string{r.Token.ID, strconv.FormatInt(r.Token.Fence, 10), millis(r.TTL)}
		if r.Token.Share {
			return transport.Command{Script: renewShareScript, Keys: s.scriptKeys(r.Key, route.Slotted), Args: args}
		}
		return transport.Command{Script: renewScript, Keys: []string{r.Key}, Args: args}
	}
	s.transport.Send(transport.Class{Renewal: true, Replicas: r.Replicas}, call[Standing]{r.Key, command, parseStanding, done})
}

// Adopt writes a quorum's token and fence over this server's version of the grant. If restoreFor is set, it
// also creates the key where it is absent.
func (s *Server) Adopt(key string, token Token, restoreFor time.Duration, done func(Standing, error)) {
	command := func(route transport.Route) transport.Command {
		ttl := ""
		if restoreFor > 0 {
			ttl = millis(restoreFor)
		}
		return transport.Command{
			Script: adoptScript,
			Keys:   []string{key, s.fenceKey(key, route.Slotted)},
			Args:   []string{token.ID, strconv.FormatInt(token.Fence, 10), token.String(), ttl},
		}
	}
	s.transport.Send(transport.Class{}, call[Standing]{key, command, parseStanding, done})
}
