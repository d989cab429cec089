package transport

import (
	"context"
	"strings"
	"sync"
)

// mail sorts the messages from all of a transport's inboxes to their listeners.
type mail struct {
	tasks *Tasks
	open  context.Context // ends the subscriptions
	close context.CancelFunc

	mu        sync.Mutex
	listeners map[string]chan<- string
}

func newMail(tasks *Tasks) *mail {
	m := &mail{tasks: tasks, listeners: make(map[string]chan<- string)}
	m.open, m.close = context.WithCancel(background)
	return m
}

func (m *mail) listen(id string, messages chan<- string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.listeners[id] = messages
}

func (m *mail) unlisten(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.listeners, id)
}

func (m *mail) wanted() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.listeners) > 0
}

// deliver takes "ID MESSAGE", or an id alone.
func (m *mail) deliver(payload string) {
	id, message, _ := strings.Cut(payload, " ")
	m.mu.Lock()
	defer m.mu.Unlock()
	offer(m.listeners[id], message)
}

func (m *mail) wakeAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, messages := range m.listeners {
		offer(messages, "")
	}
}

// offer may drop the message: the one that is in its way makes the listener ask the server.
func offer(messages chan<- string, message string) {
	select {
	case messages <- message:
	default:
	}
}
