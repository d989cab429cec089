package quorum

import (
	"slices"

	"github.com/holdfast-go/holdfast/internal/protocol"
)

// Renew renews on every server. If a majority confirms, the key is restored on those that do not have it.
func (q *Quorum) Renew(renewal protocol.Renewal, done func(protocol.Standing, error)) {
	id := renewal.Token.ID
	p := newPoll(q, isHeld)
	decided := make(chan struct{})
	var carried bool // written before decided is closed
	for i, server := range q.servers {
		_, finished := q.use(id)
		// Not in line: a renewal creates nothing, and must not wait behind one that is stuck.
		server.Renew(renewal, func(standing protocol.Standing, err error) {
			defer finished()
			p.cast(i, standing, err)
			if standing != protocol.Gone {
				return
			}
			q.inLine(id, i, func(ended bool) {
				if <-decided; carried && !ended {
					_, _, _ = ask(server, inOrder, func(done func(protocol.Standing, error)) { server.Adopt(renewal.Key, renewal.Token, renewal.TTL, done) })
				}
			})
		})
	}
	go func() {
		// The lease may hang on the slowest server, and the next renewal does not wait for this one.
		p.countPatiently()
		carried = p.carried()
		close(decided)
		switch {
		case carried:
			done(protocol.Held, nil)
		case slices.ContainsFunc(p.no, func(v vote[protocol.Standing]) bool { return v.value == protocol.Revoked }):
			done(protocol.Revoked, nil)
		case p.defeated():
			done(protocol.Gone, nil)
		default:
			done("", p.err())
		}
	}()
}

// Release releases on every server. It reports Gone if the grant cannot have had a majority.
func (q *Quorum) Release(release protocol.Release, done func(protocol.Standing, error)) {
	// A slow server may still have its own fence in place of the agreed one.
	release.AnyFence = true
	defer q.markEnded(release.Token.ID)()
	p := newPoll(q, isHeld)
	for i, server := range q.servers {
		q.inLine(release.Token.ID, i, func(bool) {
			standing, resent, err := ask(server, insistently, func(done func(protocol.Standing, error)) { server.Release(release, done) })
			if resent {
				standing = protocol.Held // the first try may have removed it
			}
			p.cast(i, standing, err)
		})
	}
	go func() {
		switch p.count(p.decided); {
		case p.defeated():
			done(protocol.Gone, nil)
		case p.quorate():
			done(protocol.Held, nil)
		default:
			done("", p.err())
		}
	}()
}
