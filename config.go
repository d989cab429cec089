package holdfast

import (
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/store"
)

const (
	maxNameBytes = 1024
)

// An Option changes one call.
type Option interface {
	applyToCall(*settings)
}

// A ClientOption changes a client.
type ClientOption interface {
	applyToClient(*config)
}

// A CommonOption changes one call or, given to [New], sets the client's default.
type CommonOption interface {
	Option
	ClientOption
}

type (
	callOption   func(*settings)
	clientOption func(*config)
	commonOption func(*settings)
)

func (o callOption) applyToCall(s *settings)   { o(s) }
func (o clientOption) applyToClient(c *config) { o(c) }
func (o commonOption) applyToCall(s *settings) { o(s) }
func (o commonOption) applyToClient(c *config) { o(&c.defaults) }

// A config is what the options of [New] have set. It does not change after that.
type config struct {
	prefix, suffix string
	// recovery is the window, or zero if that is off. One that the user has chosen also bounds every TTL.
	recovery  time.Duration
	boundsTTL bool
	logger    *slog.Logger // nil unless the user has given one
	defaults  settings
	observers observers
}

func newConfig(opts []ClientOption) (config, error) {
	c := config{defaults: defaultSettings(), recovery: store.DefaultRecovery}
	for _, opt := range opts {
		if opt == nil {
			return c, errNilOption
		}
		opt.applyToClient(&c)
	}
	if strings.Contains(c.prefix, protocol.Reserved) || strings.Contains(c.suffix, protocol.Reserved) {
		return c, invalid(fmt.Sprintf("a prefix or suffix may not contain %q", protocol.Reserved))
	}
	if c.recovery != 0 && (c.recovery < store.MinTTL || c.recovery > store.MaxSpan) {
		return c, invalid(fmt.Sprintf("the recovery window is %s, and must be zero, or from 100ms to 30 days", c.recovery))
	}
	if c.boundsTTL && !c.defaults.hasTTL {
		c.defaults.ttl = min(store.DefaultTTL, c.recovery)
	}
	return c, nil
}

// apply puts a call's options into s, and checks the result.
func (c *config) apply(s *settings, opts []Option) error {
	for _, opt := range opts {
		if opt == nil {
			return errNilOption
		}
		opt.applyToCall(s)
	}
	if err := s.complete(); err != nil {
		return err
	}
	if c.boundsTTL && s.ttl > c.recovery {
		return invalid(fmt.Sprintf("the TTL is %s, and may not be above the recovery window of %s", s.ttl, c.recovery))
	}
	return nil
}

func (c *config) key(name string) string { return c.prefix + name + c.suffix }

// keyFor checks a name and returns its key.
func (c *config) keyFor(name string) (string, error) {
	switch {
	case name == "":
		return "", invalid("the lock's name is empty")
	case len(name) > maxNameBytes:
		return "", invalid(fmt.Sprintf("the lock's name has %d bytes, and may have %d", len(name), maxNameBytes))
	}
	key := c.key(name)
	if strings.Contains(key, protocol.Reserved) {
		return "", invalid(fmt.Sprintf("the key %q contains %q, which is reserved", key, protocol.Reserved))
	}
	return key, nil
}

// checkNames checks a list that may name a lock only once, unless duplicates is set.
func (c *config) checkNames(names []string, duplicates bool) error {
	if len(names) == 0 || len(names) > store.MaxNames {
		return invalid(fmt.Sprintf("there are %d names, and must be from 1 to %d", len(names), store.MaxNames))
	}
	seen := make(map[string]bool, len(names))
	for _, name := range names {
		if _, err := c.keyFor(name); err != nil {
			return err
		} else if seen[name] && !duplicates {
			return invalid(fmt.Sprintf("the name %q is given twice", name))
		}
		seen[name] = true
	}
	return nil
}

func (c *config) nameOf(key string) (string, bool) {
	name := strings.TrimSuffix(strings.TrimPrefix(key, c.prefix), c.suffix)
	own, err := c.keyFor(name)
	return name, err == nil && own == key
}
