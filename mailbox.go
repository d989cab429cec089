package holdfast

import "github.com/holdfast-go/holdfast/internal/protocol"

// A mailbox is where an acquisition gets its replies and notices.
type mailbox struct {
	replies chan reply
	notices chan string
	deliver func(protocol.Answer, error) // to replies
}

type reply struct {
	answer protocol.Answer
	err    error
}

func (c *Client) takeMailbox() *mailbox {
	if m, ok := c.mailboxes.Get().(*mailbox); ok {
		return m
	}
	m := &mailbox{notices: make(chan string, 1)}
	m.replaceReplies()
	return m
}

// reuseMailbox takes one that has no request in flight and is no longer listening.
func (c *Client) reuseMailbox(m *mailbox) {
	// A hand-off that is left in it would pass for the next user's.
	if len(m.notices) == 0 {
		c.mailboxes.Put(m)
	}
}

// replaceReplies leaves the old channel to the request that is in flight.
func (m *mailbox) replaceReplies() {
	replies := make(chan reply, 1)
	m.replies = replies
	m.deliver = func(answer protocol.Answer, err error) { replies <- reply{answer, err} }
}
