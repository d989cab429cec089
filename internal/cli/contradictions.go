package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/pflag"
)

// contradictions are the flags that cannot be used together, in any command.
var contradictions = []struct {
	flag   string
	others []string
	why    string
}{
	{"exclusive", []string{"shared", "limit"}, "a lock is held in one way"},
	{"shared", []string{"limit"}, "a lock is held in one way"},
	{"once", []string{"shared", "limit"}, "running once takes an exclusive lock"},
	{"or", []string{"and"}, "a command takes one of its names, or all of them"},
	{"once", []string{"or", "and"}, "a success is recorded under one name"},
	{"history", []string{"shared", "limit", "and"}, "a history is of one exclusive lock"},
	{"min-hold", []string{"shared", "limit"}, "only an exclusive lock has a minimum hold"},
	{"foreign", []string{"fence", "owner"}, "a key that holdfast did not write has no fence and no owner"},
	{"quorum", []string{"shared", "limit", "once", "history"}, "a quorum has plain exclusive locks only"},
	{"quorum", []string{"sentinel", "replicas"}, "the servers of a quorum stand alone"},
}

func checkCombination(flags *pflag.FlagSet) error {
	on := func(name string) bool {
		if !flags.Changed(name) {
			return false
		}
		flag := flags.Lookup(name)
		return flag.Value.String() != flag.DefValue || name == "once" // for which zero is not off
	}
	for _, c := range contradictions {
		for _, other := range c.others {
			if on(c.flag) && on(other) {
				return fmt.Errorf("--%s cannot be used with --%s: %s", c.flag, other, c.why)
			}
		}
	}
	if on("tls-cert") != on("tls-key") {
		return errors.New("--tls-cert and --tls-key need each other")
	}
	return nil
}
