package cli

import (
	"errors"

	"github.com/holdfast-go/holdfast/internal/process"
)

// leftovers is the value of --leftovers.
type leftovers string

var leeways = map[leftovers]process.Leeway{"wait": process.UntilTheyEnd, "kill": process.NotAtAll}

func (l *leftovers) Set(text string) error {
	if _, ok := leeways[leftovers(text)]; !ok {
		return errors.New("want wait or kill")
	}
	*l = leftovers(text)
	return nil
}

func (l *leftovers) String() string { return string(*l) }

func (*leftovers) Type() string { return "wait|kill" }

// reportLeftovers keeps quiet about a stop that was asked for, or that a lost lock explains.
func (j *job) reportLeftovers() {
	switch fate := j.result.Leftovers; {
	case fate == process.Survived:
		notef("the command left processes running that could not be killed, and they no longer have the lock")
	case fate == process.Stopped && j.Leftovers != process.NotAtAll && j.tenure.Err() == nil:
		hint := ": use --leftovers wait to let them finish, or setsid to start a daemon"
		if j.Leftovers == process.UntilTheyEnd {
			hint = ""
		}
		notef("the command left processes running, so they were stopped%s", hint)
	}
}
