package display

import (
	"os"
	"slices"
	"strings"

	"github.com/mattn/go-runewidth"
)

// Table prints aligned rows to stdout, in batches. Unlike text/tabwriter it
// knows wide characters, and keeps its widths from one batch to the next.
type Table struct {
	header []string // until it is printed, above the first row
	rows   [][]string
	widths []int
}

// NewTable returns a table with no rows.
func NewTable(header ...string) *Table {
	t := &Table{header: header, widths: make([]int, len(header))}
	t.fit(header)
	return t
}

// Add adds a row, and escapes its cells.
func (t *Table) Add(cells ...string) {
	for i, cell := range cells {
		cells[i] = Escape(cell)
	}
	t.fit(cells)
	t.rows = append(t.rows, cells)
}

func (t *Table) fit(cells []string) {
	for i, cell := range cells {
		t.widths[i] = max(t.widths[i], runewidth.StringWidth(cell))
	}
}

// Pending is the number of rows to flush.
func (t *Table) Pending() int { return len(t.rows) }

// Flush prints the rows that were added since it was last called.
func (t *Table) Flush() error {
	if len(t.rows) == 0 {
		return nil
	}
	if t.header != nil {
		t.rows = slices.Insert(t.rows, 0, t.header)
		t.header = nil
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
