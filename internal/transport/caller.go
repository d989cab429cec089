package transport

import (
	"context"
	"strings"
	"sync/atomic"
)

// A Traced request has a caller, whose context values go-redis's hooks see if the request goes alone.
type Traced interface {
	// Caller may return nil.
	Caller() context.Context
}

func callerOf(request Request) context.Context {
	if traced, ok := request.(Traced); ok {
		return traced.Caller()
	}
	return nil
}

// A callerContext has a caller's values, but does not end with it: what becomes of a request must be known.
type callerContext struct {
	context.Context
	caller context.Context
}

func (c *callerContext) Value(key any) any { return c.caller.Value(key) }

// renaming is what the hooks do to keys. One that goes by the caller's context, as for a tenant, would give a lock
// one key for lone requests and another for renewals and merged calls. Such a hook is shown no caller.
type renaming struct {
	// prefix is what they add without a caller. It is nil until a renamed key has been seen.
	prefix     atomic.Pointer[string]
	hideCaller atomic.Bool
}

// isUsual takes a key, and what the hooks made of it for a caller. It reports whether they do so for every request.
func (e exchange) isUsual(key, sent string) bool {
	r := &e.connections.renaming
	prefix, isPrefixed := strings.CutSuffix(sent, key)
	if known := r.prefix.Load(); isPrefixed && (known == nil && prefix == "" || known != nil && *known == prefix) {
		return true
	}
	echo := e.connections.echo(key)
	same := len(echo) == 1 && echo[0] == sent
	switch {
	case same && isPrefixed:
		r.prefix.Store(new(strings.Clone(prefix)))
	case len(echo) == 1:
		r.hideCaller.Store(true)
	}
	return same
}

var echoKey = NewScript(`return {KEYS[1]}`)

// echo returns key as a script gets it, after the hooks, or nothing if the request fails.
func (c *connections) echo(key string) []string {
	return exchange{connections: c}.run([]Command{{Script: echoKey, Keys: []string{key}}})[0].Reply
}
