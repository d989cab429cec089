package quorum

import (
	"fmt"
	"time"

	"github.com/holdfast-go/holdfast/internal/transport"
)

// A vote is one server's answer.
type vote[T any] struct {
	server int
	value  T
	err    error
}

// A tally is the votes that came in time.
type tally[T any] struct {
	quorum  *Quorum
	yes, no []vote[T]
	faults  []error
}

func (t *tally[T]) carried() bool { return len(t.yes) >= t.quorum.majority }

// defeated reports that no majority can say yes, whatever the silent servers would say.
func (t *tally[T]) defeated() bool { return len(t.no) > len(t.quorum.servers)-t.quorum.majority }

// quorate reports that a majority has answered, one way or the other.
func (t *tally[T]) quorate() bool { return len(t.yes)+len(t.no) >= t.quorum.majority }

// count reads votes until they decide. When a majority has answered but is split, the rest get a short time
// only: they may be black-holed.
func count[T any](q *Quorum, votes <-chan vote[T], isYes func(T) bool) *tally[T] {
	const minPatience = 50 * time.Millisecond
	t := &tally[T]{quorum: q}
	began := time.Now()
	var impatient <-chan time.Time
	for range q.servers {
		select {
		case v := <-votes:
			switch {
			case v.err != nil:
				t.faults = append(t.faults, v.err)
			case isYes(v.value):
				t.yes = append(t.yes, v)
			default:
				t.no = append(t.no, v)
			}
		case <-impatient:
			return t
		}
		if t.carried() || t.defeated() || len(t.faults) > len(q.servers)-q.majority {
			break
		}
		if t.quorate() && impatient == nil {
			impatient = time.After(minPatience + time.Since(began))
		}
	}
	return t
}

// err explains a tally that did not decide. It is a lasting fault only if such faults alone prevent a majority.
func (t *tally[T]) err() error {
	summary := fmt.Sprintf("%d of %d servers agreed, and %d are needed", len(t.yes), len(t.quorum.servers), t.quorum.majority)
	var lasting []error
	for _, fault := range t.faults {
		if transport.Lasting(fault) {
			lasting = append(lasting, fault)
		}
	}
	switch {
	case len(lasting) > len(t.quorum.servers)-t.quorum.majority:
		return fmt.Errorf("%s: %w", summary, lasting[0])
	case len(t.faults) == 0:
		return fmt.Errorf("%s: the rest did not answer", summary)
	case len(lasting) > 0:
		return fmt.Errorf("%s: %s", summary, lasting[0].Error())
	}
	return fmt.Errorf("%s: %w", summary, t.faults[0])
}
