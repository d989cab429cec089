package cli

import (
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/mattn/go-runewidth"
	"golang.org/x/term"

	"github.com/holdfast-go/holdfast/internal/process"
)

// statusLine is a line on stderr that is redrawn in place, for a person to
// watch. It shows nothing unless we are in the foreground of a terminal.
type statusLine struct {
	mu     sync.Mutex // guards both fields, and the line itself
	width  int        // of what is on the screen
	closed bool
}

func watched() bool { return process.InForeground(os.Stderr) }

func (l *statusLine) showf(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed || !watched() {
		return
	}
	text := escape("holdfast: " + fmt.Sprintf(format, args...))
	if columns, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil && columns > 1 {
		text = runewidth.Truncate(text, columns-1, "...") // a wrapped line cannot be redrawn
	}
	fmt.Fprint(os.Stderr, "\r"+runewidth.FillRight(text, l.width))
	l.width = runewidth.StringWidth(text)
}

// erase makes way for other output, until the next showf.
func (l *statusLine) erase() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.width > 0 && watched() {
		fmt.Fprint(os.Stderr, "\r"+strings.Repeat(" ", l.width)+"\r")
	}
	l.width = 0
}

// close erases the line for good.
func (l *statusLine) close() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.erase()
}

func (l *statusLine) isClosed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.closed
}
