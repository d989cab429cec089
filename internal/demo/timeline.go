package demo

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"time"
)

const timelineWidth = 60

// turn is one update under the lock.
type turn struct {
	Asked, Granted, Finished time.Time
	Fence                    int64

	worker string
}

// timeline draws a row for each worker, and a legend.
func timeline(turns []turn) []string {
	start := slices.MinFunc(turns, func(a, b turn) int { return a.Asked.Compare(b.Asked) }).Asked
	span := slices.MaxFunc(turns, func(a, b turn) int { return a.Finished.Compare(b.Finished) }).Finished.Sub(start)

	rows := map[string][]byte{}
	for _, t := range turns {
		if rows[t.worker] == nil {
			rows[t.worker] = bytes.Repeat([]byte{' '}, timelineWidth)
		}
		// A column shows one instant, so two holders in a column would be a real overlap.
		for column := range timelineWidth {
			switch instant := start.Add(span * time.Duration(2*column+1) / (2 * timelineWidth)); {
			case instant.Before(t.Asked) || !instant.Before(t.Finished):
			case instant.Before(t.Granted):
				rows[t.worker][column] = '.'
			default:
				rows[t.worker][column] = '#'
			}
		}
	}
	var lines []string
	for _, worker := range slices.Sorted(maps.Keys(rows)) {
		lines = append(lines, fmt.Sprintf("%s |%s|", worker, rows[worker]))
	}
	return append(lines, fmt.Sprintf("   %-*s%10v", timelineWidth-10, "# holds   . waits", span.Round(time.Millisecond)))
}
