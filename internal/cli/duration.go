package cli

import (
	"errors"
	"strings"
	"time"
)

// duration is a flag value: seconds, as flock(1) takes them, or a Go duration.
type duration time.Duration

func (d *duration) Set(text string) error {
	text = strings.TrimSpace(text)
	if strings.Trim(text, "0123456789.") == "" {
		text += "s"
	}
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < 0 {
		return errors.New("want seconds, as in 1.5, or a positive number with a unit, as in 1500ms, 2m or 24h")
	}
	*d = duration(parsed)
	return nil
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
