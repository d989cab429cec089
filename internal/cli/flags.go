package cli

import (
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/holdfast-go/holdfast/internal/connect"
)

// The values of flags that several commands have, and the flags that exclude each other.

// duration is a flag value: seconds, as flock(1) takes them, or numbers with
// the units of Go, sleep(1) or systemd.
type duration time.Duration

var errMalformedDuration = errors.New("want seconds, as in 1.5, or a positive number with a unit, as in 1500ms, 5min, 1h30m or 7d")

var (
	capitalM     = regexp.MustCompile(`\d *M([^A-Za-z]|$)`)
	durationTerm = regexp.MustCompile(`^([\d.]+) *([a-z]+) *`)
	units        = map[string]time.Duration{
		"ms": time.Millisecond, "msec": time.Millisecond,
		"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": day, "day": day, "days": day,
		"w": 7 * day, "week": 7 * day, "weeks": 7 * day,
	}
)

const day = 24 * time.Hour

func (d *duration) Set(text string) error {
	if capitalM.MatchString(text) {
		return errors.New("a capital M could be minutes or months: write m for minutes, or give days, as in 30d")
	}
	text = strings.ToLower(strings.TrimSpace(text))
	if strings.Trim(text, "0123456789.") == "" {
		text += "s"
	}
	parsed, err := time.ParseDuration(text)
	if err != nil {
		parsed, err = sumOfTerms(text)
	}
	if err != nil || parsed < 0 {
		return errMalformedDuration
	}
	*d = duration(parsed)
	return nil
}

func sumOfTerms(text string) (time.Duration, error) {
	var sum float64
	for text != "" {
		term := durationTerm.FindStringSubmatch(text)
		if term == nil {
			return 0, errMalformedDuration
		}
		count, err := strconv.ParseFloat(term[1], 64)
		unit, known := units[term[2]]
		sum += count * float64(unit)
		if err != nil || !known || sum >= math.MaxInt64 {
			return 0, errMalformedDuration
		}
		text = text[len(term[0]):]
	}
	return time.Duration(math.Round(sum)), nil
}

func (d *duration) String() string {
	if *d == 0 {
		return "0" // which pflag does not show as a default
	}
	return time.Duration(*d).String()
}

func (*duration) Type() string { return "duration" }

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
	{"token", []string{"exclusive", "shared", "limit", "owner", "min-hold"}, "the grant has been made, and its terms stand"},
	{"token", []string{"max-waiters", "head-start"}, "a token's holder does not queue"},
	{"token", []string{"or", "and"}, "a token is for one lock"},
	{"token", []string{"once", "history"}, "a run is recorded by the holdfast that takes the lock"},
	{"force", []string{"wait"}, "nothing shows when a holder has stopped once its lock is gone"},
	{"foreign", []string{"fence", "owner"}, "a key that holdfast did not write has no fence and no owner"},
	{"quorum", []string{"shared", "limit", "once", "history"}, "a quorum has plain exclusive locks only"},
	{"quorum", []string{"max-waiters", "head-start"}, "a quorum has no queue"},
	{"quorum", []string{"sentinel", "replicas"}, "the servers of a quorum stand alone"},
}

// neverEmpty are the flags that would be turned off, unnoticed, by a variable that is not set.
var neverEmpty = []string{"tls-ca", "tls-cert", "tls-key", "sentinel", "token"}

func checkFlags(flags *pflag.FlagSet) error {
	for _, name := range neverEmpty {
		if flags.Changed(name) && strings.TrimSpace(flags.Lookup(name).Value.String()) == "" {
			return fmt.Errorf("--%s is empty: give it a value, or leave it out", name)
		}
	}
	if prefix := os.Getenv(prefixVariable); connect.InQuotes(prefix) && flags.Lookup("prefix") != nil && !flags.Changed("prefix") {
		return fmt.Errorf("$%s is %s: %w, or give --prefix if they belong to the key", prefixVariable, prefix, connect.ErrInQuotes)
	}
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
