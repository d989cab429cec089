package cli

import (
	"fmt"
	"math"
	"strconv"
)

// integer is a flag value whose error says what is wanted, and not which Go function failed.
type integer struct {
	value       *int
	least, most int
}

func atLeast(least int, value *int) integer { return integer{value, least, math.MaxInt32} }

func (i integer) Set(text string) error {
	parsed, err := strconv.ParseInt(text, 0, 0)
	if err != nil || int(parsed) < i.least || int(parsed) > i.most {
		return fmt.Errorf("want a whole number from %d to %d", i.least, i.most)
	}
	*i.value = int(parsed)
	return nil
}

func (i integer) String() string { return strconv.Itoa(*i.value) }

func (integer) Type() string { return "int" }
