package cli

import (
	"fmt"
	"os"
	"strings"
	"time"
)

const recoveryVariable = "HOLDFAST_RECOVERY"

// recoveryWindow is the value of --recovery. Zero turns it off.
type recoveryWindow struct {
	duration
	given bool
}

func (w *recoveryWindow) Set(text string) error {
	w.given = true
	return w.duration.Set(text)
}

// resolve takes the window from the environment, unless the flag gave it.
func (w *recoveryWindow) resolve() error {
	if text := os.Getenv(recoveryVariable); !w.given && strings.TrimSpace(text) != "" {
		if err := w.Set(text); err != nil {
			return usagef("$%s, the default of --recovery, is %q: %w", recoveryVariable, text, err)
		}
	}
	return nil
}

func recoveringText(left time.Duration) string {
	return fmt.Sprintf("the server is recovering, and grants nothing for %v more", (left + time.Second - 1).Truncate(time.Second))
}
