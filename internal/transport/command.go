package transport

import (
	"crypto/sha1"
	"encoding/hex"

	"github.com/redis/go-redis/v9"
)

// Script is a Lua script that replies with a flat array of strings and integers.
type Script struct {
	source, digest string
}

// NewScript returns the script with the given source.
func NewScript(source string) *Script {
	digest := sha1.Sum([]byte(source))
	return &Script{source: source, digest: hex.EncodeToString(digest[:])}
}

// Command is a script with its keys and arguments.
type Command struct {
	Script     *Script
	Keys, Args []string
}

// scriptCmd is a command that go-redis sends only once: its own resends would hide that a first try ran.
type scriptCmd struct {
	*redis.StringSliceCmd
}

func (scriptCmd) NoRetry() bool { return true }

// encode names the script by its digest, or spells it out for a server that does not know it.
func (c Command) encode(withSource bool) scriptCmd {
	args := make([]any, 3, 3+len(c.Keys)+len(c.Args))
	if withSource {
		args[0], args[1] = "eval", c.Script.source
	} else {
		args[0], args[1] = "evalsha", c.Script.digest
	}
	args[2] = len(c.Keys)
	for _, key := range c.Keys {
		args = append(args, key)
	}
	for _, arg := range c.Args {
		args = append(args, arg)
	}
	return scriptCmd{redis.NewStringSliceCmd(background, args...)}
}
