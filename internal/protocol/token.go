package protocol

import (
	"errors"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
)

// valuePrefix starts every lock value of this format version.
const valuePrefix = "hf1:"

// FormatToken returns a token's text, which is the lock key's value while an exclusive lock is held.
func FormatToken(t store.Token) string {
	state := "h:"
	if t.Share {
		state = "s:"
	}
	var digits [20]byte
	return valuePrefix + state + t.ID + ":" + string(strconv.AppendInt(digits[:0], t.Fence, 10)) + ":" + encode(t.Terms).text
}

type encodedTerms struct {
	terms     store.Terms
	text, ttl string
}

// lastTerms saves encoding the same terms for every request, which would be a tenth of the client's work.
var lastTerms atomic.Pointer[encodedTerms]

func encode(t store.Terms) *encodedTerms {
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

// ParseToken is the inverse of FormatToken.
func ParseToken(text string) (store.Token, error) {
	fields := tokenPattern.FindStringSubmatch(text)
	if fields == nil {
		return store.Token{}, errNotAToken
	}
	fence, _ := strconv.ParseInt(fields[3], 10, 64)
	token := store.Token{Share: fields[1] == "s", ID: fields[2], Fence: fence, Terms: parseTerms(fields[4])}
	ttl, minHold := token.Terms.TTL, token.Terms.MinHold
	if FormatToken(token) != text || ttl < store.MinTTL || ttl > store.MaxSpan || minHold < 0 || minHold > store.MaxSpan {
		return store.Token{}, errNotAToken
	}
	return token, nil
}

// parseTerms leaves at zero what it cannot read.
func parseTerms(text string) store.Terms {
	ttl, rest, _ := strings.Cut(text, ":")
	minHold, owner, _ := strings.Cut(rest, ":")
	owner, _ = url.QueryUnescape(owner)
	return store.Terms{TTL: parseMillis(ttl), MinHold: parseMillis(minHold), Owner: owner}
}

func parseMillis(text string) time.Duration {
	return time.Duration(parseInt(text)) * time.Millisecond
}

func parseInt(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
