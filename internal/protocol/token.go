package protocol

import (
	"errors"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// valuePrefix starts every lock value of this format version.
const valuePrefix = "hf1:"

// A Token names one grant. Its text is the lock key's value while an exclusive lock is held.
type Token struct {
	ID    string
	Fence int64
	// Share says that the grant is of a read lock or a semaphore.
	Share bool
	Terms Terms
}

// Terms are what a caller asks for, and what is stored with its grant. Durations are whole milliseconds.
type Terms struct {
	TTL, MinHold time.Duration
	Owner        string
}

// Limits of the stored format.
const (
	MinTTL = 100 * time.Millisecond
	// MaxSpan bounds a TTL, a minimum hold and a run-once window.
	MaxSpan = 30 * 24 * time.Hour
	// MaxPlace is the longest that a place in the queue lasts without a request.
	MaxPlace = 20 * time.Second
)

func (t Token) String() string {
	state := "h:"
	if t.Share {
		state = "s:"
	}
	var digits [20]byte
	return valuePrefix + state + t.ID + ":" + string(strconv.AppendInt(digits[:0], t.Fence, 10)) + ":" + t.Terms.encoded().text
}

type encodedTerms struct {
	terms     Terms
	text, ttl string
}

// lastTerms saves encoding the same terms for every request, which would be a tenth of the client's work.
var lastTerms atomic.Pointer[encodedTerms]

func (t Terms) encoded() *encodedTerms {
	last := lastTerms.Load()
	if last == nil || last.terms != t {
		ttl := millis(t.TTL)
		last = &encodedTerms{terms: t, text: ttl + ":" + millis(t.MinHold) + ":" + escapeOwner(t.Owner), ttl: ttl}
		lastTerms.Store(last)
	}
	return last
}

// escapeOwner leaves only characters that mean nothing to a shell. The owner is the last field, so its
// colons can stay.
func escapeOwner(owner string) string {
	return strings.ReplaceAll(strings.ReplaceAll(url.QueryEscape(owner), "%3A", ":"), "~", "%7E")
}

func millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

var tokenPattern = regexp.MustCompile(`^hf1:([hs]):([0-9A-Za-z]+):([1-9][0-9]*):(.*)$`)

var errNotAToken = errors.New("not a token that holdfast issued, or not all of it")

// ParseToken is the inverse of Token.String.
func ParseToken(text string) (Token, error) {
	fields := tokenPattern.FindStringSubmatch(text)
	if fields == nil {
		return Token{}, errNotAToken
	}
	fence, _ := strconv.ParseInt(fields[3], 10, 64)
	token := Token{Share: fields[1] == "s", ID: fields[2], Fence: fence, Terms: parseTerms(fields[4])}
	ttl, minHold := token.Terms.TTL, token.Terms.MinHold
	if token.String() != text || ttl < MinTTL || ttl > MaxSpan || minHold < 0 || minHold > MaxSpan {
		return Token{}, errNotAToken
	}
	return token, nil
}

// parseTerms leaves at zero what it cannot read.
func parseTerms(text string) Terms {
	ttl, rest, _ := strings.Cut(text, ":")
	minHold, owner, _ := strings.Cut(rest, ":")
	owner, _ = url.QueryUnescape(owner)
	return Terms{TTL: parseMillis(ttl), MinHold: parseMillis(minHold), Owner: owner}
}

func parseMillis(text string) time.Duration {
	return time.Duration(parseInt(text)) * time.Millisecond
}

func parseInt(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
