package transport

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/store"
)

// Script is a Lua script that replies with a flat array of strings and integers.
type Script struct {
	source, digest string
	digestArg      any // saves each call an allocation
}

// Every call has a random stamp as its last argument, and its reply ends with that. A faulty proxy or client can give a
// caller the reply to another's request, and nobody must take that for a grant.
const (
	beforeSource = "local stamp = table.remove(ARGV) local function script()\n"
	afterSource  = "\nend local reply = script() reply[#reply + 1] = stamp return reply\n"
)

var errWrongReply = errors.New("the reply was not to this request")

// NewScript returns the script with the given source.
func NewScript(source string) *Script { return NewWordScript(beforeSource + source + afterSource) }

// NewWordScript returns a script for commands that have a Stamp. It replies with one string: that stamp, and words. That
// costs both sides less than an array does.
func NewWordScript(source string) *Script {
	sum := sha1.Sum([]byte(source))
	digest := hex.EncodeToString(sum[:])
	return &Script{source: source, digest: digest, digestArg: digest}
}

// Source is the script as the server gets it.
func (s *Script) Source() string { return s.source }

// Command is a script with its keys and arguments.
type Command struct {
	Script     *Script
	Keys, Args []string
	// Stamp is set for a word script, which finds it among its arguments.
	Stamp string
}

// scriptCmd is a command that go-redis sends only once: its own resends would hide that a first try ran.
type scriptCmd struct {
	redis.Cmder // a StringSliceCmd, or for a word script a StringCmd
	stamp       string
	words       [3]string     // room for the usual reply
	ctx         callerContext // here, to save an allocation
}

func (*scriptCmd) NoRetry() bool { return true }

// encode names the script by its digest, or spells it out for a server that does not know it.
func (c Command) encode(withSource bool) *scriptCmd {
	args := make([]any, 3, 4+len(c.Keys)+len(c.Args))
	if withSource {
		args[0], args[1] = "eval", c.Script.source
	} else {
		args[0], args[1] = "evalsha", c.Script.digestArg
	}
	args[2] = len(c.Keys)
	for _, list := range [][]string{c.Keys, c.Args} {
		for _, arg := range list {
			args = append(args, arg) // as a string, which is what a hook expects
		}
	}
	if c.Stamp != "" {
		return &scriptCmd{Cmder: redis.NewStringCmd(background, args...), stamp: c.Stamp}
	}
	stamp := strconv.FormatUint(rand.Uint64N(1<<45), 32)
	return &scriptCmd{Cmder: redis.NewStringSliceCmd(background, append(args, stamp)...), stamp: stamp}
}

// contextFor returns one that ends with wait, and has the values of the caller if there is one.
func (c *scriptCmd) contextFor(wait, caller context.Context) context.Context {
	if caller == nil {
		return wait
	}
	c.ctx = callerContext{wait, caller}
	return &c.ctx
}

// firstKey is as the hooks have left it.
func (c *scriptCmd) firstKey() string {
	if key, ok := c.Args()[3].(string); ok {
		return key
	}
	return fmt.Sprintf("%s", c.Args()[3])
}

func (c *scriptCmd) result(err error) Result {
	if err != nil {
		return Result{Fault: classify(err)}
	}
	reply, stamp := c.reply()
	if stamp != c.stamp {
		return Result{Fault: &store.Fault{Err: errWrongReply, Fate: store.Unknown}}
	}
	return Result{Reply: reply}
}

// reply has no stamp if there was none.
func (c *scriptCmd) reply() (reply []string, stamp string) {
	switch cmd := c.Cmder.(type) {
	case *redis.StringCmd:
		stamp, words, _ := strings.Cut(cmd.Val(), " ")
		reply = c.words[:0]
		for word := range strings.SplitSeq(words, " ") {
			reply = append(reply, word)
		}
		return reply, stamp
	case *redis.StringSliceCmd:
		if last := len(cmd.Val()) - 1; last >= 0 {
			return cmd.Val()[:last], cmd.Val()[last]
		}
	}
	return nil, ""
}
