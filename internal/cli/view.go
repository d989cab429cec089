package cli

import (
	"fmt"
	"strconv"
	"time"

	"github.com/holdfast-go/holdfast"
)

// lockJSON and its parts are the output of --json. Their fields are permanent.
type lockJSON struct {
	Name         string       `json:"name"`
	Held         bool         `json:"held"`
	Holders      []holderJSON `json:"holders"`
	Waiters      []waiterJSON `json:"waiters"`
	RecoveringMS int64        `json:"recovering_ms,omitempty"`
	LastSuccess  time.Time    `json:"last_success,omitzero"`
}

type holderJSON struct {
	Owner       string        `json:"owner"`
	Mode        holdfast.Mode `json:"mode"`
	Permits     int           `json:"permits"`
	Fence       int64         `json:"fence"`
	RemainingMS *int64        `json:"remaining_ms"` // null if it never expires
	Foreign     bool          `json:"foreign"`
	Revoked     bool          `json:"revoked"`
	Cooling     bool          `json:"cooling"`
	HeldMS      *int64        `json:"held_ms"` // null for a foreign key
}

type waiterJSON struct {
	Owner    string        `json:"owner"`
	Mode     holdfast.Mode `json:"mode"`
	Permits  int           `json:"permits"`
	WaitedMS int64         `json:"waited_ms"`
}

func asJSON(status holdfast.Status) lockJSON {
	lock := lockJSON{Name: status.Name, Held: len(status.Holders) > 0, Holders: []holderJSON{}, Waiters: []waiterJSON{}}
	lock.RecoveringMS, lock.LastSuccess = status.Recovering.Milliseconds(), jsonTime(status.LastSuccess)
	for _, h := range status.Holders {
		holder := holderJSON{
			Owner: h.Owner, Mode: h.Mode, Permits: h.Permits, Fence: h.Fence,
			Foreign: h.Foreign, Revoked: h.Revoked, Cooling: h.Cooling,
		}
		if h.Remaining >= 0 {
			holder.RemainingMS = milliseconds(h.Remaining)
		}
		if !h.Foreign {
			holder.HeldMS = milliseconds(h.Held)
		}
		lock.Holders = append(lock.Holders, holder)
	}
	for _, w := range status.Waiters {
		lock.Waiters = append(lock.Waiters, waiterJSON{w.Owner, w.Mode, w.Permits, w.Waited.Milliseconds()})
	}
	return lock
}

// milliseconds is for a field that may be null.
func milliseconds(d time.Duration) *int64 {
	ms := d.Milliseconds()
	return &ms
}

// jsonTime has whole seconds in UTC, the only form that jq's fromdate reads.
func jsonTime(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }

func timeText(t time.Time) string { return t.Format(time.RFC3339) }

// blank fills a cell that does not apply.
const blank = "-"

func stateText(h holdfast.Holder) string {
	switch {
	case h.Foreign:
		return "foreign"
	case h.Revoked:
		return "revoked"
	case h.Cooling:
		return "cooling"
	}
	return "held"
}

func modeText(mode holdfast.Mode, permits int) string {
	if permits > 1 {
		return fmt.Sprintf("%s*%d", mode, permits)
	}
	return string(mode)
}

func fenceText(h holdfast.Holder) string {
	if h.Foreign {
		return blank
	}
	return strconv.FormatInt(h.Fence, 10)
}

func heldText(h holdfast.Holder) string {
	if h.Foreign {
		return blank
	}
	return rounded(h.Held).String()
}

func leftText(h holdfast.Holder) string {
	if h.Remaining < 0 {
		return "forever"
	}
	return rounded(h.Remaining).String()
}

func ownerText(h holdfast.Holder) string {
	if h.Foreign {
		return "another kind of client"
	}
	return h.Owner
}

// holdersText names the first of one or more holders, and counts the rest.
func holdersText(holders []holdfast.Holder) string {
	if len(holders) > 1 {
		return fmt.Sprintf("%s and %d more", ownerText(holders[0]), len(holders)-1)
	}
	return ownerText(holders[0])
}
