package protocol

import (
	"errors"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
)

// valuePrefix starts every lock value of this format version.
const valuePrefix = "hf1:"

// FormatToken returns a token's text, which is the lock key's value while an exclusive lock is held.
func FormatToken(t store.Token) string { return formatTokenWith(t, formatTerms(t.Terms)) }

// formatTokenWith is for a caller that has the text of the token's terms.
func formatTokenWith(t store.Token, terms string) string {
	var text strings.Builder
	text.Grow(len(t.ID) + len(terms) + 26)
	writeToken(&text, t, terms)
	return text.String()
}

func writeToken(text *strings.Builder, t store.Token, terms string) {
	state := "h:"
	if t.Share {
		state = "s:"
	}
	var digits [20]byte
	text.WriteString(valuePrefix + state)
	text.WriteString(t.ID)
	text.WriteByte(':')
	text.Write(strconv.AppendInt(digits[:0], t.Fence, 10))
	text.WriteByte(':')
	text.WriteString(terms)
}

type termsText struct {
	store.Terms
	text string
}

// textOf formats terms only when they differ from the last.
func (s *Server) textOf(terms store.Terms) *termsText {
	last := s.lastTerms.Load()
	if last == nil || last.Terms != terms {
		last = &termsText{terms, formatTerms(terms)}
		s.lastTerms.Store(last)
	}
	return last
}

func formatTerms(t store.Terms) string {
	return millis(t.TTL) + ":" + millis(t.MinHold) + ":" + escapeOwner(t.Owner)
}

// escapeOwner leaves only characters that mean nothing to a shell. The owner is the last field, so its
// colons can stay.
func escapeOwner(owner string) string {
	return strings.ReplaceAll(strings.ReplaceAll(url.QueryEscape(owner), "%3A", ":"), "~", "%7E")
}

// optionalMillis gives a script an empty argument for zero.
func optionalMillis(d time.Duration) string {
	if d == 0 {
		return ""
	}
	return millis(d)
}

func millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

var tokenPattern = regexp.MustCompile(`^hf1:([hs]):([0-9A-Za-z]+):([1-9][0-9]*):(.*)$`)

// maxTokenBytes is about twice the longest that there is.
const maxTokenBytes = 2000

var errNotAToken = errors.New("not a token that holdfast issued, or not all of it")

// ParseToken is the inverse of FormatToken.
func ParseToken(text string) (store.Token, error) {
	if len(text) > maxTokenBytes {
		return store.Token{}, errNotAToken
	}
	fields := tokenPattern.FindStringSubmatch(text)
	if fields == nil {
		return store.Token{}, errNotAToken
	}
	fence, _ := strconv.ParseInt(fields[3], 10, 64)
	token := store.Token{Share: fields[1] == "s", ID: fields[2], Fence: fence, Terms: parseTerms(fields[4])}
	ttlFits := token.Terms.TTL >= store.MinTTL && token.Terms.TTL <= store.MaxSpan
	minHoldFits := token.Terms.MinHold >= 0 && token.Terms.MinHold <= store.MaxSpan
	if FormatToken(token) != text || !ttlFits || !minHoldFits {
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
	if n, err := strconv.Atoi(text); err == nil { // three times as fast for a fence, where an int can hold one
		return int64(n)
	}
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
