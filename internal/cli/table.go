package cli

import (
	"os"
	"strings"

	"github.com/mattn/go-runewidth"
)

// table prints aligned rows to stdout, in batches. Unlike text/tabwriter it
// knows wide characters, and keeps its widths from one batch to the next.
type table struct {
	header []string // until it is printed, above the first row
	rows   [][]string
	widths []int
}

func newTable(header ...string) *table {
	t := &table{header: header, widths: make([]int, len(header))}
	t.fit(header)
	return t
}

func (t *table) add(cells ...string) {
	for i, cell := range cells {
		cells[i] = escape(cell)
	}
	t.fit(cells)
	t.rows = append(t.rows, cells)
}

func (t *table) fit(cells []string) {
	for i, cell := range cells {
		t.widths[i] = max(t.widths[i], runewidth.StringWidth(cell))
	}
}

func (t *table) flush() error {
	if len(t.rows) == 0 {
		return nil
	}
	if t.header != nil {
		t.rows, t.header = append([][]string{t.header}, t.rows...), nil
	}
	var text strings.Builder
	for _, cells := range t.rows {
		last := len(cells) - 1
		for i, cell := range cells[:last] {
			text.WriteString(runewidth.FillRight(cell, t.widths[i]+2))
		}
		text.WriteString(cells[last] + "\n")
	}
	t.rows = nil
	_, err := os.Stdout.WriteString(text.String())
	return err
}
