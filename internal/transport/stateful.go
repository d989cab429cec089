package transport

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

var (
	// statefulCommands change their connection, or the transaction that they are in.
	statefulCommands = []string{
		"select", "auth", "hello", "reset", "quit", "readonly", "readwrite", "asking",
		"multi", "exec", "discard", "watch", "unwatch",
		"subscribe", "psubscribe", "ssubscribe", "unsubscribe", "punsubscribe", "sunsubscribe",
		"monitor", "sync", "psync", "replconf",
	}
	// statelessClientCommands are the few subcommands of CLIENT that do not.
	statelessClientCommands = []string{"id", "info", "list", "getname", "getredir", "trackinginfo", "help", "kill", "pause", "unpause", "unblock"}
)

// CheckQueued refuses a command of a user's transaction that would leave its connection changed. That goes back to the
// pool, and a lock that is then taken on it could be in another database, or under another user.
func CheckQueued(cmd redis.Cmder) error {
	name, readable := word(cmd, 0)
	stateful := slices.Contains(statefulCommands, name)
	if name == "client" || name == "script" {
		var subcommand string
		subcommand, readable = word(cmd, 1)
		stateful = name == "client" && !slices.Contains(statelessClientCommands, subcommand) || subcommand == "debug"
		name += " " + subcommand
	}
	switch {
	case !readable:
		return errors.New("the name of a command in a transaction must be a string")
	case stateful:
		return fmt.Errorf("%q is not allowed in a transaction, since it changes a connection that others use next", strings.ToUpper(name))
	}
	return nil
}

// word returns an argument in lower case. One of another type could be written as any text.
func word(cmd redis.Cmder, index int) (_ string, readable bool) {
	if index >= len(cmd.Args()) {
		return "", false
	}
	switch arg := cmd.Args()[index].(type) {
	case string:
		return strings.ToLower(arg), true
	case []byte:
		return strings.ToLower(string(arg)), true
	case *string:
		if arg != nil {
			return strings.ToLower(*arg), true
		}
	}
	return "", false
}
