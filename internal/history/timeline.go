package history

import (
	"bufio"
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

// runsInMemory take about 10 MB.
const runsInMemory = 50_000

// A Timeline sorts the runs of any number of histories. Those that memory should not hold go to a temporary file, in
// sorted piles. The zero value is empty, and the caller closes it.
type Timeline struct {
	pending []Run
	file    *os.File // nil until there is a pile
	piles   []*io.SectionReader
	size    int64 // of the file
}

func newestFirst(a, b Run) int {
	return cmp.Or(b.Started.Compare(a.Started), cmp.Compare(a.Name, b.Name), cmp.Compare(b.Fence, a.Fence))
}

func sameRun(a, b Run) bool { return a.Name == b.Name && a.Fence == b.Fence }

// Add adds runs, which it may have been given before.
func (t *Timeline) Add(runs ...Run) error {
	t.pending = append(t.pending, runs...)
	if len(t.pending) < runsInMemory {
		return nil
	}
	return cannotSort(t.spill())
}

// spill writes the pending runs as one more pile.
func (t *Timeline) spill() (err error) {
	if t.file == nil {
		if t.file, err = os.CreateTemp("", "holdfast-history-"); err != nil {
			return err
		}
		_ = os.Remove(t.file.Name()) // so that no signal leaves it behind; Windows refuses this until Close
	}
	slices.SortFunc(t.pending, newestFirst)
	buffer := bufio.NewWriter(t.file)
	encoder := gob.NewEncoder(buffer)
	for _, run := range t.pending {
		if err := encoder.Encode(run); err != nil {
			return err
		}
	}
	if err := buffer.Flush(); err != nil {
		return err
	}
	end, err := t.file.Seek(0, io.SeekCurrent)
	t.piles = append(t.piles, io.NewSectionReader(t.file, t.size, end-t.size))
	t.pending, t.size = t.pending[:0], end
	return err
}

// A pile is sorted runs, of which top has been read.
type pile struct {
	top  Run
	next func() (Run, error) // gives io.EOF after the last
}

// Each calls visit once with each run, newest first, until that fails. It empties the timeline.
func (t *Timeline) Each(visit func(Run) error) error {
	var piles []pile // in the order of their tops
	draw := func(next func() (Run, error)) error {
		top, err := next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		i, _ := slices.BinarySearchFunc(piles, top, func(p pile, top Run) int { return newestFirst(p.top, top) })
		piles = slices.Insert(piles, i, pile{top, next})
		return cannotSort(err)
	}
	for _, next := range t.readers() {
		if err := draw(next); err != nil {
			return err
		}
	}

	var last Run
	for len(piles) > 0 {
		first := piles[0]
		piles = slices.Delete(piles, 0, 1)
		if !sameRun(first.top, last) {
			if err := visit(first.top); err != nil {
				return err
			}
		}
		last = first.top
		if err := draw(first.next); err != nil {
			return err
		}
	}
	return nil
}

// readers has a function for the pending runs, and one for each pile in the file.
func (t *Timeline) readers() []func() (Run, error) {
	slices.SortFunc(t.pending, newestFirst)
	readers := []func() (Run, error){func() (run Run, _ error) {
		if len(t.pending) == 0 {
			return run, io.EOF
		}
		run, t.pending = t.pending[0], t.pending[1:]
		return run, nil
	}}
	for _, section := range t.piles {
		decoder := gob.NewDecoder(section)
		readers = append(readers, func() (run Run, err error) {
			err = decoder.Decode(&run)
			return run, err
		})
	}
	return readers
}

// Close removes the file.
func (t *Timeline) Close() {
	if t.file != nil {
		t.file.Close()
		_ = os.Remove(t.file.Name()) // see spill
	}
}

func cannotSort(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot sort so many runs in a temporary file: %w", err)
}
