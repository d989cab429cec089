package protocol

import (
	"strconv"
	"time"

	"github.com/holdfast-go/holdfast/internal/transport"
)

// A Release gives up a grant.
type Release struct {
	Key   string
	Token Token
	// AnyFence matches the grant by its id alone.
	AnyFence bool
	// Undo is for a request whose caller never got a lease: it also leaves the queue, keeps no minimum hold,
	// and needs only the token's ID.
	Undo bool
	// Straggling says that a request with this id may still be on its way. For a while it will be refused.
	Straggling bool
	// Window, if set, records a successful run of a run-once job.
	Window time.Duration
}

// Release sends one release. It reports Held if the grant was there, else Gone.
func (s *Server) Release(release Release, done func(Standing, error)) {
	s.transport.Send(transport.Class{}, &releaseCall{server: s, release: release, done: done})
}

type releaseCall struct {
	server  *Server
	release Release
	done    func(Standing, error)
	// migration is set once the slot has turned out to be migrating. The call then names no side key.
	migration error
}

func (c *releaseCall) Key() string { return c.release.Key }

// isDeletion reports whether, with nobody waiting, deleting the token is all there is to do.
func (c *releaseCall) isDeletion() bool {
	r := &c.release
	return !r.Undo && !r.Straggling && !r.Token.Share && r.Token.Terms.MinHold == 0 && r.Window == 0 && c.migration == nil
}

func (c *releaseCall) Command(route transport.Route) transport.Command {
	r := &c.release
	var token, fence string
	if c.isDeletion() {
		if token = r.Token.String(); !c.server.contention.recent() {
			return transport.Command{Script: releaseScript, Keys: []string{r.Key, placesKey(r.Key)}, Args: []string{token}}
		}
	}
	if !r.Undo && !r.AnyFence {
		fence = strconv.FormatInt(r.Token.Fence, 10)
	}
	keys, args := c.server.scriptKeys(r.Key, route.Slotted), []string{token, r.Token.ID, fence, boolArg(r.Undo), boolArg(r.Straggling)}
	switch {
	case c.migration != nil:
		keys = keys[:1]
	case r.Window > 0:
		keys = append(keys, sideKey(r.Key, recordKind))
		args = append(args, millis(r.Window))
	}
	return transport.Command{Script: releaseScript, Keys: keys, Args: args}
}

func (c *releaseCall) Finish(_ transport.Route, reply []string, err error) {
	switch {
	case err == nil && needsMore(reply):
		c.server.contention.note()
		c.server.transport.Send(transport.Class{}, c)
	case err == nil && c.migration != nil && c.release.Undo:
		c.done("", c.migration) // a place or a share may be left
	case err == nil:
		c.done(parseStanding(reply))
	case transport.Migrating(err) && c.migration == nil && !c.release.Token.Share && c.release.Window == 0:
		c.migration = err
		c.server.transport.Send(transport.Class{}, c)
	default:
		c.done("", err)
	}
}
