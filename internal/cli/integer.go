package cli

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// integer is a flag value whose error says what is wanted, and not which Go function failed.
type integer[T int | int64] struct {
	value       *T
	least, most T
}

func atLeast(least int, value *int) integer[int] { return integer[int]{value, least, math.MaxInt32} }

func (i integer[T]) Set(text string) error {
	parsed, err := strconv.ParseInt(strings.TrimSpace(text), 0, 64)
	if err != nil || parsed < int64(i.least) || parsed > int64(i.most) {
		return fmt.Errorf("want a whole number from %d to %d", i.least, i.most)
	}
	*i.value = T(parsed)
	return nil
}

func (i integer[T]) String() string { return strconv.FormatInt(int64(*i.value), 10) }

func (integer[T]) Type() string { return "int" }
