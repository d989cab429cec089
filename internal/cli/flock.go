package cli

import (
	"errors"
	"strconv"

	"github.com/spf13/pflag"
)

// What people type out of habit from flock(1), beyond the flags that help shows.

// flockOnly are the flags that holdfast has no equal for.
var flockOnly = []struct{ name, letter, instead string }{
	{"unlock", "u", "-u (--unlock) is not supported: release a lock from 'holdfast acquire' with 'holdfast release NAME TOKEN'"},
	{"no-fork", "F", "-F (--no-fork) is not supported, since holdfast must stay to renew the lock: leave it out, or use 'holdfast acquire' for a fixed time"},
	{"version", "V", "use 'holdfast --version'"},
}

var errDescriptor = errors.New("COMMAND is missing, and holdfast cannot lock a file descriptor: " +
	"to hold a lock in a script, use 'holdfast acquire --ttl DURATION NAME' and 'holdfast release NAME TOKEN'")

func isDescriptor(name string) bool {
	_, err := strconv.ParseUint(name, 10, 31)
	return err == nil
}

func flockSpelling(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	if name == "nb" || name == "nonblocking" {
		return "nonblock"
	}
	return pflag.NormalizedName(name)
}

func registerFlockHabits(flags *pflag.FlagSet) {
	hidden := pflag.NewFlagSet("", pflag.ContinueOnError)
	hidden.BoolFuncP("e", "e", "", func(on string) error { return flags.Set("exclusive", on) })
	hidden.BoolP("close", "o", false, "") // the command never has a descriptor of the lock
	for _, flag := range flockOnly {
		hidden.BoolP(flag.name, flag.letter, false, "")
	}
	hidden.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	flags.AddFlagSet(hidden)
}

func refuseFlockOnly(flags *pflag.FlagSet) error {
	for _, flag := range flockOnly {
		if flags.Changed(flag.name) {
			return errors.New(flag.instead)
		}
	}
	return nil
}
