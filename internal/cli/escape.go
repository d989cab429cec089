package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
)

// harmless reports whether r can neither steer a terminal nor hide or reorder
// text. Several scripts need the two joiners for ordinary words.
func harmless(r rune) bool { return unicode.IsGraphic(r) || r == '\u200c' || r == '\u200d' }

// escape makes anybody's text safe to show, on one line.
func escape(text string) string {
	var shown strings.Builder
	for _, r := range text {
		if harmless(r) {
			shown.WriteRune(r)
		} else {
			shown.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return shown.String()
}

// printJSON writes value to stdout as one line that is as safe to show as
// escape's. encoding/json alone lets C1 controls and bidi overrides through.
func printJSON[T any](value T) error {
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
