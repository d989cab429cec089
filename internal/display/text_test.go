package display

import "testing"

func TestEscapeKeepsWordsAndDisarmsControls(t *testing.T) {
	for text, want := range map[string]string{
		"it's \"夜\" می\u200cشود": "it's \"夜\" می\u200cشود",
		"a\x1b[2J\r\n\t":         `a\x1b[2J\r\n\t`,
		"\u202egnp.exe\u009b":    `\u202egnp.exe\u009b`,
		"\x9b":                   `\x9b`,
	} {
		if got := Escape(text); got != want {
			t.Errorf("Escape(%q) = %q, want %q", text, got, want)
		}
	}
}
