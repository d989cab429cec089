package transport

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// passingCodes are the errors of a server that is starting, failing over, resharding or busy.
var passingCodes = []string{"LOADING", "READONLY", "TRYAGAIN", "CLUSTERDOWN", "MASTERDOWN", "NOREPLICAS", "BUSY", "UNBLOCKED"}

// Lasting reports whether sending the same request again would fail the same way.
func Lasting(err error) bool {
	if failedHandshake(err) || errors.Is(err, redis.ErrClosed) {
		return true
	}
	passing := func(code string) bool { return hasCode(err, code) }
	return fromServer(err) && !slices.ContainsFunc(passingCodes, passing) && !redis.IsMaxClientsError(err)
}

// Migrating reports whether the request was refused because its keys are split between two cluster nodes.
func Migrating(err error) bool { return hasCode(err, "TRYAGAIN") }

// Unreached reports whether no connection could be made, so that the request cannot have run.
func Unreached(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

func failedHandshake(err error) bool {
	_, distrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	op, ok := errors.AsType[*net.OpError](err)
	return distrusted || notTLS || ok && op.Op == "remote error"
}

func fromServer(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

func hasCode(err error, code string) bool {
	reply, ok := errors.AsType[redis.Error](err)
	if !ok {
		return false
	}
	// Redis 6.2 buries the code of an error inside a script in the middle of its own.
	text := reply.Error()
	return strings.HasPrefix(text, code+" ") || strings.HasPrefix(text, "ERR ") && strings.Contains(text, " -"+code+" ")
}

// deniedKey tells a key outside the user's ACL patterns from a denied command.
func deniedKey(err error) bool {
	return hasCode(err, "NOPERM") && strings.Contains(err.Error(), "to access")
}

// Abandoned reports whether the client stopped waiting for the request, which may therefore still arrive.
func Abandoned(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) && !Unreached(err) }
