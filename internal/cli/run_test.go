package cli

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/holdfast-go/holdfast/internal/store"
)

func TestTooManyNamesAreRefusedBeforeAnyIsLookedAt(t *testing.T) {
	var names moreNames
	for i := range store.MaxNames - 1 {
		names.or = append(names.or, strconv.Itoa(i))
	}
	if all, err := names.after("first"); err != nil || len(all) != store.MaxNames {
		t.Fatalf("got %d names, and %v", len(all), err)
	}
	names.or = slices.Insert(names.or, 0, "")
	if _, err := names.after("first"); err == nil || !strings.Contains(err.Error(), "1001 names with --or") {
		t.Errorf("got %v", err)
	}
}
