package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// moreNames holds the names that run takes beside NAME. Only one list is used.
type moreNames struct{ or, and []string }

func (m *moreNames) registerNames(flags *pflag.FlagSet) {
	flags.StringArrayVar(&m.or, "or", nil, "take this `name` instead, if it is free first; may be repeated")
	flags.StringArrayVar(&m.and, "and", nil, "take this `name` as well; may be repeated")
	under(lockFlags, flags, "or", "and")
}

// after returns all the names, in the order in which they were typed.
func (m *moreNames) after(first string) ([]string, error) {
	flag, names := "--or", []string{first}
	if len(m.and) > 0 {
		flag = "--and"
	}
	for _, name := range slices.Concat(m.or, m.and) {
		switch {
		case name == "":
			return nil, usagef("%s has an empty name", flag)
		case slices.Contains(names, name):
			return nil, usagef("%s repeats the name %q: give each name once", flag, name)
		case strings.Contains(name, ",") && !strings.Contains(first, ","):
			notef("warning: %q is one name: for several, repeat %s", name, flag)
		}
		warnOfStrayEnd("name", name)
		names = append(names, name)
	}
	return names, nil
}

// poolText follows what is said of one of the names that --or gives a choice of.
func poolText(alternatives int) string {
	if alternatives == 0 {
		return ""
	}
	return fmt.Sprintf("; none of the %d names is free", alternatives+1)
}
