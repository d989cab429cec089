package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	pageFile    = "performance.md"
	chartFile   = "performance.svg"
	beginMarker = "<!-- begin results: written by `go -C bench run . -write` -->"
	endMarker   = "<!-- end results -->"
)

// readPage returns what stands before and after the page's generated region.
func readPage(docs string) (before, after string, err error) {
	path := filepath.Join(docs, pageFile)
	page, err := os.ReadFile(path)
	if err != nil {
		return "", "", fmt.Errorf("-write works from the bench directory: %w", err)
	}
	before, rest, _ := strings.Cut(string(page), beginMarker)
	_, after, found := strings.Cut(rest, endMarker)
	if !found {
		return "", "", fmt.Errorf("%s needs the line %s and, below it, the line %s", path, beginMarker, endMarker)
	}
	return before, after, nil
}

func writePage(docs, report string, comparisons []comparison) error {
	before, after, err := readPage(docs)
	if err != nil {
		return err
	}
	comparisons = slices.DeleteFunc(slices.Clone(comparisons), func(c comparison) bool { return c.isFeature })
	if len(comparisons) > 0 {
		if err := writeChart(filepath.Join(docs, chartFile), comparisons); err != nil {
			return err
		}
		report = "![Each contender's median and range in each workload](" + chartFile + ")\n\n" + report
	}
	return os.WriteFile(filepath.Join(docs, pageFile), []byte(before+beginMarker+"\n\n"+report+endMarker+after), 0o644)
}
