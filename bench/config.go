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

// The growth measurements, which are picked like workloads and run holdfast alone.
const (
	leasesName  = "leases"
	waitersName = "waiters"
	crowdsName  = "crowds"
	busName     = "bus"
	movesName   = "moves"
)

// growth is how much larger the second size of a growth measurement is.
const growth = 10

type config struct {
	command                string
	workloads, contenders  []string
	rounds                 int
	duration               time.Duration
	poolSize               int
	leases, waiters        int
	recovery               time.Duration
	hold, idle             time.Duration
	write                  bool
	docs                   string
	cpuProfile, memProfile string
}

func parseFlags(args []string, usage io.Writer) (config, error) {
	command := "go -C bench run ."
	if releaseCommit != "" {
		command = "bench/with-release " + releaseCommit
	}
	cfg := config{command: strings.Join(append([]string{command}, args...), " "), docs: "../docs", recovery: ttl}
	for _, w := range workloads {
		cfg.workloads = append(cfg.workloads, w.name)
	}
	cfg.workloads = append(cfg.workloads, leasesName, waitersName, crowdsName, busName, movesName)
	for _, c := range contenders {
		cfg.contenders = append(cfg.contenders, c.name)
	}

	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(usage)
	subsetFlag(flags, "workloads", &cfg.workloads)
	subsetFlag(flags, "contenders", &cfg.contenders)
	flags.IntVar(&cfg.rounds, "rounds", 5, "how often each contender runs each workload")
	flags.DurationVar(&cfg.duration, "duration", time.Second, "length of one trial, after a warm-up of a fifth of it")
	flags.IntVar(&cfg.poolSize, "pool", 0, "go-redis pool size of the peers and the baseline (default a connection for each caller)")
	flags.IntVar(&cfg.leases, "leases", 10_000, "hold this many leases, then ten times as many")
	flags.DurationVar(&cfg.hold, "hold", time.Minute, "how long the leases are held")
	flags.IntVar(&cfg.waiters, "waiters", 1_000, "queue this many waiters (and make crowds of as many), then ten times as many")
	// A waiter calls every third of the TTL, so a window of another length would miscount the calls.
	flags.DurationVar(&cfg.idle, "idle", (2 * ttl / 3).Round(time.Millisecond), "how long the waiters idle")
	flags.BoolVar(&cfg.write, "write", false, "put the results in docs/"+pageFile+" and draw docs/"+chartFile)
	flags.StringVar(&cfg.cpuProfile, "cpuprofile", "", "write a CPU profile to this `file`")
	flags.StringVar(&cfg.memProfile, "memprofile", "", "write an allocation profile to this `file`")

	switch err := flags.Parse(args); {
	case err != nil:
		return cfg, err
	case flags.NArg() > 0:
		return cfg, fmt.Errorf("unexpected argument %q: pick workloads with -workloads", flags.Arg(0))
	case min(cfg.rounds, cfg.leases, cfg.waiters) < 1:
		return cfg, errors.New("-rounds, -leases and -waiters must be at least 1")
	case min(cfg.duration, cfg.hold, cfg.idle) < time.Millisecond:
		return cfg, errors.New("-duration, -hold and -idle must be at least 1ms")
	case cfg.poolSize < 0:
		return cfg, errors.New("-pool must not be negative")
	}
	return cfg, nil
}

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
