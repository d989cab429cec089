package transport

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/holdfast-go/holdfast/internal/tasks"
)

// A Recipient gets the messages for one id. It must not block.
type Recipient interface {
	Receive(message string)
}

// mail sorts the messages from all of a transport's inboxes to their recipients.
type mail struct {
	tasks *tasks.Group
	open  context.Context // ends the subscriptions
	close context.CancelFunc

	mu         sync.Mutex
	recipients map[string][]Recipient // handles that share a token share an id
}

func newMail(tasks *tasks.Group) *mail {
	m := &mail{tasks: tasks, recipients: make(map[string][]Recipient)}
	m.open, m.close = context.WithCancel(background)
	return m
}

func (m *mail) listen(id string, recipient Recipient) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.recipients[id] = append(m.recipients[id], recipient)
}

func (m *mail) unlisten(id string, recipient Recipient) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if all := m.recipients[id]; len(all) > 1 { // a copy, since a delivery may be reading it
		m.recipients[id] = slices.DeleteFunc(slices.Clone(all), func(r Recipient) bool { return r == recipient })
	} else {
		delete(m.recipients, id)
	}
}

func (m *mail) wanted() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.recipients) > 0
}

// deliver takes "ID MESSAGE", or an id alone.
func (m *mail) deliver(payload string) {
	id, message, _ := strings.Cut(payload, " ")
	m.mu.Lock()
	recipients := m.recipients[id]
	m.mu.Unlock()
	for _, recipient := range recipients {
		recipient.Receive(message)
	}
}

func (m *mail) wakeAll() {
	m.mu.Lock()
	recipients := slices.Concat(slices.Collect(maps.Values(m.recipients))...)
	m.mu.Unlock()
	for _, recipient := range recipients {
		recipient.Receive("")
	}
}
