package quorum

import (
	"fmt"
	"time"

	"github.com/holdfast-go/holdfast/internal/transport"
)

// splitPatience is how long, beyond twice what the majority took, the other servers get to settle a split vote.
const splitPatience = 500 * time.Millisecond

// A vote is one server's answer.
type vote[T any] struct {
	server int
	value  T
	err    error
}

// A poll is one question to every server. Any goroutine may cast; one counts.
type poll[T any] struct {
	quorum *Quorum
	isYes  func(T) bool
	votes  chan vote[T]
	began  time.Time

	counted []bool // by server
	yes, no []vote[T]
	faults  []error
}

func newPoll[T any](q *Quorum, isYes func(T) bool) *poll[T] {
	n := len(q.servers)
	return &poll[T]{quorum: q, isYes: isYes, votes: make(chan vote[T], n), began: time.Now(), counted: make([]bool, n)}
}

// cast is called once for each server, and does not block.
func (p *poll[T]) cast(server int, value T, err error) {
	p.quorum.servers[server].silent.Store(err != nil)
	p.votes <- vote[T]{server, value, err}
}

func (p *poll[T]) carried() bool { return len(p.yes) >= p.quorum.majority }

// defeated reports that no majority can say yes, whatever the other servers would say.
func (p *poll[T]) defeated() bool { return len(p.no) > p.quorum.spare() }

func (p *poll[T]) decided() bool { return p.carried() || p.defeated() }

// quorate reports that a majority has answered, one way or the other.
func (p *poll[T]) quorate() bool { return len(p.yes)+len(p.no) >= p.quorum.majority }

// open reports that votes are to come, and that enough servers are left for a majority.
func (p *poll[T]) open() bool {
	return len(p.yes)+len(p.no)+len(p.faults) < len(p.counted) && len(p.faults) <= p.quorum.spare()
}

func (p *poll[T]) add(v vote[T]) {
	p.counted[v.server] = true
	switch {
	case v.err != nil:
		p.faults = append(p.faults, v.err)
	case p.isYes(v.value):
		p.yes = append(p.yes, v)
	default:
		p.no = append(p.no, v)
	}
}

// countPatiently reads votes until they decide, however long that takes.
func (p *poll[T]) countPatiently() {
	for p.open() && !p.decided() {
		p.add(<-p.votes)
	}
}

// count reads votes until enough says so. When a majority has answered but is split, the rest get a short time
// only, and none if they let it pass before. Contenders that each waited for a dead server, holding a part of the
// lock, would keep each other out for ever.
func (p *poll[T]) count(enough func() bool) {
	var impatient <-chan time.Time
	for p.open() && !enough() {
		if p.quorate() && len(p.votes) == 0 && p.restAreSilent() {
			return
		}
		if p.quorate() && impatient == nil {
			impatient = time.After(splitPatience + time.Since(p.began))
		}
		select {
		case v := <-p.votes:
			p.add(v)
		case <-impatient:
			for server, counted := range p.counted {
				if !counted {
					p.quorum.servers[server].silent.Store(true)
				}
			}
			return
		}
	}
}

func (p *poll[T]) restAreSilent() bool {
	for server, counted := range p.counted {
		if !counted && !p.quorum.servers[server].silent.Load() {
			return false
		}
	}
	return true
}

// err explains a poll that did not decide. It is a lasting fault only if such faults alone prevent a majority.
func (p *poll[T]) err() error {
	summary := fmt.Sprintf("%d of %d servers agreed, and %d are needed", len(p.yes), len(p.counted), p.quorum.majority)
	var lasting []error
	for _, fault := range p.faults {
		if transport.Lasting(fault) {
			lasting = append(lasting, fault)
		}
	}
	switch {
	case len(lasting) > p.quorum.spare():
		return fmt.Errorf("%s: %w", summary, lasting[0])
	case len(p.faults) == 0:
		return fmt.Errorf("%s: the rest did not answer", summary)
	case len(lasting) > 0:
		return fmt.Errorf("%s: %s", summary, lasting[0].Error())
	}
	return fmt.Errorf("%s: %w", summary, p.faults[0])
}

func always[T any](T) bool { return true }
