package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// shortestTTL is the least that a shortened run gives a lease, so that a slow machine can still renew it.
const shortestTTL = 2 * time.Second

type config struct {
	command                string
	workloads, contenders  []string
	rounds                 int
	duration               time.Duration
	poolSize               int
	size, time             float64
	write                  bool
	docs                   string
	cpuProfile, memProfile string
}

func parseFlags(args []string, usage io.Writer) (config, error) {
	cfg := config{command: strings.Join(append([]string{"go -C bench run ."}, args...), " "), docs: "../docs"}
	for _, w := range workloads {
		cfg.workloads = append(cfg.workloads, w.name)
		for _, c := range w.lineup {
			if !slices.Contains(cfg.contenders, c.name) {
				cfg.contenders = append(cfg.contenders, c.name)
			}
		}
	}
	for _, s := range scenarios {
		cfg.workloads = append(cfg.workloads, s.name)
	}

	cfg.workloads = slices.Compact(cfg.workloads)

	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(usage)
	subsetFlag(flags, "workloads", &cfg.workloads)
	subsetFlag(flags, "contenders", &cfg.contenders)
	flags.IntVar(&cfg.rounds, "rounds", 7, "how often each contender runs each workload")
	flags.DurationVar(&cfg.duration, "duration", 150*time.Millisecond, "length of one trial, after a warm-up of a fifth of it")
	flags.IntVar(&cfg.poolSize, "pool", 0, "go-redis pool size of the peers (default a connection for each caller)")
	flags.Float64Var(&cfg.size, "size", 1, "for a quick look: this `share` of each scenario's size")
	flags.Float64Var(&cfg.time, "time", 1, "for a quick look: this `share` of each scenario's length")
	flags.BoolVar(&cfg.write, "write", false, "put the results in docs/"+pageFile+" and draw docs/"+chartFile)
	flags.StringVar(&cfg.cpuProfile, "cpuprofile", "", "write a CPU profile to this `file`")
	flags.StringVar(&cfg.memProfile, "memprofile", "", "write an allocation profile to this `file`")

	switch err := flags.Parse(args); {
	case err != nil:
		return cfg, err
	case flags.NArg() > 0:
		return cfg, fmt.Errorf("unexpected argument %q: pick workloads with -workloads", flags.Arg(0))
	case cfg.rounds < 1:
		return cfg, errors.New("-rounds must be at least 1")
	case cfg.duration < time.Millisecond:
		return cfg, errors.New("-duration must be at least 1ms")
	case !isShare(cfg.size) || !isShare(cfg.time):
		return cfg, errors.New("-size and -time must be above 0, and at most 1")
	case cfg.poolSize < 0:
		return cfg, errors.New("-pool must not be negative")
	}
	return cfg, nil
}

func isShare(value float64) bool { return value > 0 && value <= 1 }

func (c config) sized(n int) int { return max(int(c.size*float64(n)), 1) }

func (c config) timed(d time.Duration) time.Duration { return time.Duration(c.time * float64(d)) }

// shortenedTTL is for where the run has to wait out a TTL, or a recovery window of that length.
func (c config) shortenedTTL() time.Duration { return max(c.timed(ttl), shortestTTL) }

// subsetFlag defines a flag that narrows names to a comma-separated choice of them.
func subsetFlag(flags *flag.FlagSet, flagName string, names *[]string) {
	known := *names
	choices := strings.Join(known, ",")
	flags.Func(flagName, "comma-separated `names` (default "+choices+")", func(list string) error {
		*names = nil
		for name := range strings.SplitSeq(list, ",") {
			name = strings.TrimSpace(name)
			if !slices.Contains(known, name) {
				return fmt.Errorf("%q is not one of %s", name, choices)
			}
			*names = append(*names, name)
		}
		return nil
	})
}
