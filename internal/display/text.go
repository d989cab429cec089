// Package display turns locks and messages into what the command prints. Anybody's text is escaped on the way.
package display

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// harmless reports whether r can neither steer a terminal nor hide or reorder
// text. Several scripts need the two joiners for ordinary words.
func harmless(r rune) bool { return unicode.IsGraphic(r) || r == '\u200c' || r == '\u200d' }

// Escape makes anybody's text safe to show, on one line.
func Escape(text string) string {
	var shown strings.Builder
	for _, r := range withBytesEscaped(text) {
		if harmless(r) {
			shown.WriteRune(r)
		} else {
			shown.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return shown.String()
}

// withBytesEscaped writes each byte that is not UTF-8 as \xNN, so that texts which differ in one look different.
func withBytesEscaped(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	var valid strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError && size == 1 {
			fmt.Fprintf(&valid, `\x%02x`, text[0])
		} else {
			valid.WriteRune(r)
		}
		text = text[size:]
	}
	return valid.String()
}

// Text is anybody's text in JSON, which has no way to say a byte that is not UTF-8.
type Text string

// MarshalText writes such a byte as [Escape] does.
func (t Text) MarshalText() ([]byte, error) { return []byte(withBytesEscaped(string(t))), nil }

// PrintJSON writes value to stdout as one line that is as safe to show as
// Escape's. encoding/json alone lets C1 controls and bidi overrides through.
func PrintJSON[T any](value T) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	var line bytes.Buffer
	for _, r := range string(encoded) {
		if harmless(r) {
			line.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&line, `\u%04x`, unit)
		}
	}
	line.WriteByte('\n')
	_, err = line.WriteTo(os.Stdout)
	return err
}

var (
	// A message may quote a URL, such as one typed in the wrong place.
	urlCredentials = regexp.MustCompile(`://(?:[^\s/:]*:[^"]*|\S*)@`)
	queryPassword  = regexp.MustCompile(`password=[^\s&"]*`)
	// A server that lacks a command repeats its arguments, those of AUTH too.
	echoedArguments = regexp.MustCompile(`(?s), with args beginning with:.*`)
)

// WithoutPasswords masks the passwords that a message may quote.
func WithoutPasswords(text string) string {
	text = urlCredentials.ReplaceAllString(text, "://***@")
	text = queryPassword.ReplaceAllString(text, "password=***")
	return echoedArguments.ReplaceAllString(text, "")
}

// Rounded drops the digits that a person would not read.
func Rounded(d time.Duration) time.Duration {
	switch {
	case d >= time.Minute:
		return d.Round(time.Second)
	case d >= time.Second:
		return d.Round(100 * time.Millisecond)
	}
	return d.Round(time.Millisecond)
}

// Milliseconds is for a field that may be null.
func Milliseconds(d time.Duration) *int64 {
	ms := d.Milliseconds()
	return &ms
}

// JSONTime has whole seconds in UTC, the only form that jq's fromdate reads.
func JSONTime(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }

// TimeText is a time for a person, in the local zone.
func TimeText(t time.Time) string { return t.Format(time.RFC3339) }

// Blank fills a cell that does not apply.
const Blank = "-"
