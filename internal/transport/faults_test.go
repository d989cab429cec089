package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/store"
)

// errorReply is a [redis.Error].
type errorReply string

func (r errorReply) Error() string { return string(r) }
func (errorReply) RedisError()     {}

var meanings = map[string]store.Fault{
	"passing":   {Fate: store.Answered},
	"migrating": {Fate: store.Answered, Migrating: true},
	"permanent": {Fate: store.Answered, Permanent: true},
	"unknown":   {Fate: store.Unknown},
	"not sent":  {Fate: store.NotSent},
	"hopeless":  {Fate: store.NotSent, Permanent: true},
	"closed":    {Fate: store.NotSent, Permanent: true, ClientClosed: true},
}

func wantMeaning(t *testing.T, err error, meaning string) {
	t.Helper()
	want, ok := meanings[meaning]
	if !ok {
		t.Fatalf("%q is no meaning", meaning)
	}
	want.Err = fmt.Errorf("as a hook may wrap it: %w", err)
	got := classify(want.Err)
	got.TurnedAway = false // which has a test of its own
	if *got != want || IsPermanent(err) != want.Permanent {
		t.Errorf("%q has fate %d, permanent %t and migrating %t; want %s", err, got.Fate, got.Permanent, got.Migrating, meaning)
	}
}

func TestOnlyARequestThatNeverBeganIsTurnedAway(t *testing.T) {
	for text, want := range map[string]bool{
		"NOAUTH Authentication required.":                                   true,
		"LOADING Redis is loading the dataset in memory":                    true,
		"NOPERM User u has no permissions to run the 'evalsha' command":     true,
		"ERR unknown command 'evalsha'":                                     true,
		"NOPERM No permissions to access a key script: on @user_script:1.":  false,
		"WRONGTYPE Operation against a key holding the wrong kind of value": false,
		"ERR Connection timed out":                                          false,
	} {
		if classify(errorReply(text)).TurnedAway != want {
			t.Errorf("%q: want %t", text, want)
		}
	}
}

func TestRepliesOfEveryServerVersionAreUnderstood(t *testing.T) {
	table, err := os.ReadFile("testdata/replies.txt")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(table)) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		columns := strings.Split(strings.TrimSpace(line), "\t")
		meaning, code, reply := columns[0], columns[1], errorReply(columns[3])
		wantMeaning(t, reply, meaning)
		if !HasCode(reply, code) {
			t.Errorf("%q has the code %q, want %q", reply, codeOf(string(reply)), code)
		}
	}
}

func TestOnlyTheFormOfAReplyGivesItAMeaning(t *testing.T) {
	for reply, meaning := range map[errorReply]string{
		// A proxy's own.
		"ERR Bad file descriptor":                  "unknown",
		"ERR Connection timed out":                 "unknown",
		"ERR Operation not supported":              "unknown",
		"upstream failure":                         "unknown",
		"ERR backend: LOADING took too long":       "unknown",
		"ERR timeout while the script ran":         "unknown",
		"ERR the backend's password may be stale":  "unknown",
		"ERR lost the backend after sending AUTH":  "unknown",
		"ERR reconnecting is not allowed just now": "unknown",
		"BUSYKEY Target key name already exists.":  "unknown",
		// A proxy's or a hosted service's refusal.
		"ERR invalid password":                                   "permanent",
		"ERR Client sent AUTH, but no password is set":           "permanent",
		"unsupported command 'wait'":                             "permanent",
		"ERR command is not allowed":                             "permanent",
		"ERR command eval not support for normal user":           "permanent",
		"ERR handle request, command 'SUBSCRIBE' is not allowed": "permanent",
		// Redis quotes a lock's name.
		"ERR unknown command 'evalsha', with args beginning with: 'job: BUSY while the cluster is down'": "permanent",
		// Redis turns EXEC away.
		"EXECABORT Transaction discarded because of previous errors.":                                       "permanent",
		"EXECABORT Transaction discarded because of: READONLY You can't write against a read only replica.": "passing",
		"EXECABORT Transaction discarded because of: NOPERM No permissions to access a key":                 "permanent",
		// From the text of the servers' programs.
		"LOADING Valkey is loading the dataset in memory":                                                  "passing",
		"UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)":     "passing",
		"MISCONF Errors writing to the AOF file: No space left on device":                                  "permanent",
		"ERR Script attempted to access a slot being trimmed script: 0123456789abcdef, on @user_script:1.": "passing",
	} {
		wantMeaning(t, reply, meaning)
	}
}

func TestAnErrorTellsOfTheRequestTheConnectionAndTheServer(t *testing.T) {
	for _, test := range []struct {
		err                 error
		meaning             string
		spoiled, outOfReach bool
	}{
		{err: redis.ErrClosed, meaning: "closed", outOfReach: true},
		{err: &tls.CertificateVerificationError{Err: errors.New("expired")}, meaning: "hopeless", outOfReach: true},
		{err: tls.RecordHeaderError{Msg: "not TLS"}, meaning: "hopeless", outOfReach: true},
		{err: &net.OpError{Op: "remote error", Err: tls.AlertError(116)}, meaning: "hopeless", outOfReach: true},
		{err: &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}, meaning: "not sent", outOfReach: true},
		{err: redis.ErrPoolTimeout, meaning: "not sent"},
		{err: redis.ErrPoolExhausted, meaning: "not sent"},
		{err: io.EOF, meaning: "unknown", spoiled: true},
		{err: io.ErrUnexpectedEOF, meaning: "unknown", spoiled: true},
		{err: &net.OpError{Op: "read", Err: syscall.ECONNRESET}, meaning: "unknown", spoiled: true},
		{err: &net.OpError{Op: "write", Err: syscall.EPIPE}, meaning: "unknown", spoiled: true},
		{err: &net.OpError{Op: "read", Err: os.ErrDeadlineExceeded}, meaning: "unknown"},
		{err: context.DeadlineExceeded, meaning: "unknown"},
		{err: errors.New("NOPERM from a hook, and not from a server"), meaning: "unknown"},
		{err: errorReply("READONLY You can't write against a read only replica."), meaning: "passing", spoiled: true},
		{err: errorReply("NOAUTH Authentication required."), meaning: "permanent", outOfReach: true},
		{err: errorReply("ASK 7629 127.0.0.1:7001"), meaning: "permanent"},
	} {
		wantMeaning(t, test.err, test.meaning)
		if got := spoiledConnection(test.err); got != test.spoiled {
			t.Errorf("spoiledConnection(%q) is %t", test.err, got)
		}
		if got := OutOfReach(test.err); got != test.outOfReach {
			t.Errorf("OutOfReach(%q) is %t", test.err, got)
		}
	}
}

func TestDeniedKeyIsToldFromOtherDenials(t *testing.T) {
	for reply, want := range map[errorReply]bool{
		"NOPERM this user has no permissions to access one of the keys used as arguments":     true,
		"NOPERM No permissions to access a key":                                               true,
		"NOPERM this user has no permissions to access one of the channels used as arguments": false,
		"NOPERM No permissions to access a channel":                                           false,
		"NOPERM User keyholder has no permissions to run the 'getrange' command":              false,
		"ERR Attempted to access a non local key in a cluster node":                           false,
	} {
		if got := deniedKey(reply); got != want {
			t.Errorf("deniedKey(%q) is %t", reply, got)
		}
	}
}
