package cli

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// duration is a flag value: seconds, as flock(1) takes them, or numbers with
// the units of Go, sleep(1) or systemd.
type duration time.Duration

var errMalformedDuration = errors.New("want seconds, as in 1.5, or a positive number with a unit, as in 1500ms, 5min, 1h30m or 7d")

var (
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
	text = strings.TrimSpace(text)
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
		if sum += count * float64(unit); err != nil || !known || sum >= math.MaxInt64 {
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

// rounded drops the digits that a person would not read.
func rounded(d time.Duration) time.Duration {
	switch {
	case d >= time.Minute:
		return d.Round(time.Second)
	case d >= time.Second:
		return d.Round(100 * time.Millisecond)
	}
	return d.Round(time.Millisecond)
}
