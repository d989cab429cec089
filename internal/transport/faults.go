package transport

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/store"
)

// A proxy's own errors look like Redis's, and say nothing of what became of the request. So a reply counts as
// Redis's only if it has one of these forms. A mere word is no form: a proxy's "Bad file descriptor" contains
// "script", and some replies quote the request. testdata/replies.txt has the texts of each server version.
var (
	// passingCodes are of a server that is starting, failing over, resharding or busy.
	passingCodes   = []string{"LOADING", "READONLY", "TRYAGAIN", "CLUSTERDOWN", "MASTERDOWN", "NOREPLICAS", "BUSY", "UNBLOCKED"}
	permanentCodes = []string{"NOAUTH", "WRONGPASS", "NOPERM", "DENIED", "WRONGTYPE", "OOM", "MISCONF", "CROSSSLOT", "NOSCRIPT", "MOVED", "ASK", "EXECABORT"}
	// doorCodes are those of either kind with which a server lets no script begin.
	doorCodes = []string{"NOAUTH", "WRONGPASS", "NOPERM", "DENIED", "LOADING", "BUSY", "MASTERDOWN"}

	// These are how a reply with no code of its own begins, after "ERR ".
	passingOpenings   = []string{"max number of clients", "WAIT cannot be used with"}
	permanentOpenings = []string{
		"unknown command", "unknown subcommand", "Unknown subcommand", "unsupported command", "wrong number of arguments", "syntax error",
		"AUTH <password> called", "Client sent AUTH", "invalid password", "Protocol error: unauthenticated",
		"DB index is out of range", "SELECT is not allowed", "This instance has cluster support disabled",
	}

	// bannedCommand matches how hosted services and Codis refuse a command that they never pass on.
	bannedCommand = regexp.MustCompile(`^ERR (handle request, )?command .*not (allowed|support)`)

	// scriptError matches an error that a script has raised. Redis 6.2 says so first, and later versions last.
	scriptError = regexp.MustCompile(`^ERR Error (running|compiling) script \(| script: (\w+, )?on @user_script:\d+\.$`)
	// buriedCode finds the code of such an error in the text of Redis 6.2, where it follows a line number.
	buriedCode = regexp.MustCompile(`^ERR Error (?:running|compiling) script \(.*?\d: -?([A-Z]{3,}) `)
	// passingInScript are the errors of a script that have no code, and yet are not the script's fault. It gets the
	// first two for a key that it has just emptied while the slot moves: the key is then the next node's.
	passingInScript = []string{
		"non local key in a cluster node", "during rehashing of the slot", "access a slot not served", "access a slot being trimmed",
		"while the cluster is down", "Script killed by user",
	}
)

// classify is the one place that says what an error means.
func classify(err error) *store.Fault {
	fault := &store.Fault{Err: err}
	switch {
	case errors.Is(err, redis.ErrClosed):
		fault.Fate, fault.Permanent, fault.ClientClosed = store.NotSent, true, true
	case failedHandshake(err):
		fault.Fate, fault.Permanent = store.NotSent, true
	case networkOperation(err) == "dial", errors.Is(err, redis.ErrPoolTimeout), errors.Is(err, redis.ErrPoolExhausted):
		fault.Fate = store.NotSent
	case fromServer(err):
		fault.Fate, fault.Permanent = classifyReply(replyText(err))
		fault.Migrating = HasCode(err, "TRYAGAIN")
		fault.TurnedAway = isTurnedAway(replyText(err))
	}
	return fault
}

// isTurnedAway is for the errors that a server gives before it starts a command, unless a script has passed one on.
func isTurnedAway(text string) bool {
	opensWith := func(opening string) bool { return strings.HasPrefix(text, "ERR "+opening) }
	refusesAll := slices.Contains(doorCodes, codeOf(text)) || slices.ContainsFunc(permanentOpenings, opensWith)
	return refusesAll && !scriptError.MatchString(text)
}

func classifyReply(text string) (_ store.Fate, permanent bool) {
	// When Redis turns EXEC itself away, it passes on the error that any other command would have got.
	text = strings.TrimPrefix(text, "EXECABORT Transaction discarded because of: ")
	code := codeOf(text)
	opensWith := func(opening string) bool { return strings.HasPrefix(strings.TrimPrefix(text, "ERR "), opening) }
	contains := func(phrase string) bool { return strings.Contains(text, phrase) }
	switch {
	case slices.Contains(passingCodes, code), slices.ContainsFunc(passingOpenings, opensWith):
		return store.Answered, false
	case slices.Contains(permanentCodes, code), slices.ContainsFunc(permanentOpenings, opensWith):
		return store.Answered, true
	case slices.ContainsFunc(passingInScript, contains):
		return store.Answered, false
	case scriptError.MatchString(text), bannedCommand.MatchString(text):
		return store.Answered, true
	}
	return store.Unknown, false
}

// IsPermanent reports whether trying again will not help after an error of go-redis.
func IsPermanent(err error) bool { return classify(err).Permanent }

// OutOfReach reports whether an error of go-redis says that the server takes no connection, or never this request.
func OutOfReach(err error) bool {
	return networkOperation(err) == "dial" || passingIfRedirected(classify(err)).Permanent
}

// spoiledConnection reports whether the connection was already of no use: the other end had closed it, or is no
// longer the primary. go-redis then discards it.
func spoiledConnection(err error) bool {
	closed := []error{io.EOF, io.ErrUnexpectedEOF, io.ErrClosedPipe, syscall.ECONNRESET, syscall.ECONNABORTED, syscall.EPIPE}
	is := func(target error) bool { return errors.Is(err, target) }
	return slices.ContainsFunc(closed, is) || HasCode(err, "READONLY")
}

// needsAnotherConnection reports whether a request has failed for want of a connection that works.
func needsAnotherConnection(err error) bool {
	return spoiledConnection(err) || noRoomInPool(err) || strings.HasPrefix(replyText(err), "ERR max number of clients")
}

func badPassword(err error) bool { return hasAnyCode(err, "NOAUTH", "WRONGPASS") }

func failedHandshake(err error) bool {
	var distrusted *tls.CertificateVerificationError
	var notTLS tls.RecordHeaderError
	return errors.As(err, &distrusted) || errors.As(err, &notTLS) || networkOperation(err) == "remote error"
}

func networkOperation(err error) string {
	var failed *net.OpError
	if errors.As(err, &failed) {
		return failed.Op
	}
	return ""
}

// fromServer reports whether err is an error reply, which may also be a proxy's.
func fromServer(err error) bool {
	var reply redis.Error
	return errors.As(err, &reply)
}

// replyText returns the error reply that err wraps, or nothing.
func replyText(err error) string {
	var reply redis.Error
	if !errors.As(err, &reply) {
		return ""
	}
	return reply.Error()
}

// codeOf returns the first word of an error reply, or of the error inside a script that the reply reports.
func codeOf(text string) string {
	if match := buriedCode.FindStringSubmatch(text); match != nil {
		return match[1]
	}
	code, _, _ := strings.Cut(text, " ")
	return code
}

// HasCode reports whether err is an error reply with that code.
func HasCode(err error, code string) bool { return codeOf(replyText(err)) == code }

func hasAnyCode(err error, codes ...string) bool {
	return slices.Contains(codes, codeOf(replyText(err)))
}

// deniedKey tells a key outside the user's ACL patterns from a denied command or channel.
func deniedKey(err error) bool {
	text := replyText(err)
	return codeOf(text) == "NOPERM" && strings.Contains(text, " to access ") && strings.Contains(text, " key")
}
