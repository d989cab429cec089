package display

import (
	"fmt"
	"strconv"
	"time"

	"github.com/holdfast-go/holdfast"
)

// LockJSON and its parts are the output of --json. Their fields are permanent.
type LockJSON struct {
	Name         Text         `json:"name"`
	Held         bool         `json:"held"`
	Holders      []HolderJSON `json:"holders"`
	Waiters      []WaiterJSON `json:"waiters"`
	RecoveringMS int64        `json:"recovering_ms,omitempty"`
	LastSuccess  time.Time    `json:"last_success,omitzero"`
}

// HolderJSON is one grant of a lock.
type HolderJSON struct {
	Owner       Text          `json:"owner"`
	Mode        holdfast.Mode `json:"mode"`
	Permits     int           `json:"permits"`
	Fence       int64         `json:"fence"`
	RemainingMS *int64        `json:"remaining_ms"` // null if it never expires
	Foreign     bool          `json:"foreign"`
	Revoked     bool          `json:"revoked"`
	Cooling     bool          `json:"cooling"`
	HeldMS      *int64        `json:"held_ms"` // null for a foreign key
}

// WaiterJSON is one place in a lock's queue.
type WaiterJSON struct {
	Owner    Text          `json:"owner"`
	Mode     holdfast.Mode `json:"mode"`
	Permits  int           `json:"permits"`
	WaitedMS int64         `json:"waited_ms"`
}

// AsJSON returns what --json prints of a lock.
func AsJSON(status holdfast.Status) LockJSON {
	lock := LockJSON{
		Name:         Text(status.Name),
		Held:         len(status.Holders) > 0,
		Holders:      []HolderJSON{},
		Waiters:      []WaiterJSON{},
		RecoveringMS: status.Recovering.Milliseconds(),
		LastSuccess:  JSONTime(status.LastSuccess),
	}
	for _, h := range status.Holders {
		holder := HolderJSON{
			Owner: Text(h.Owner), Mode: h.Mode, Permits: h.Permits, Fence: h.Fence,
			Foreign: h.Foreign, Revoked: h.Revoked, Cooling: h.Cooling,
		}
		if h.Remaining >= 0 {
			holder.RemainingMS = Milliseconds(h.Remaining)
		}
		if !h.Foreign {
			holder.HeldMS = Milliseconds(h.Held)
		}
		lock.Holders = append(lock.Holders, holder)
	}
	for _, w := range status.Waiters {
		lock.Waiters = append(lock.Waiters, WaiterJSON{Text(w.Owner), w.Mode, w.Permits, w.Waited.Milliseconds()})
	}
	return lock
}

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
		return Blank
	}
	return strconv.FormatInt(h.Fence, 10)
}

func heldText(h holdfast.Holder) string {
	if h.Foreign {
		return Blank
	}
	return Rounded(h.Held).String()
}

// LeftText is how long a grant lasts unless it is renewed.
func LeftText(h holdfast.Holder) string {
	if h.Remaining < 0 {
		return "forever"
	}
	return Rounded(h.Remaining).String()
}

func ownerText(h holdfast.Holder) string {
	if h.Foreign {
		return "another kind of client"
	}
	return h.Owner
}

// HoldersText names the first of one or more holders, and counts the rest.
func HoldersText(holders []holdfast.Holder) string {
	if len(holders) > 1 {
		return fmt.Sprintf("%s and %d more", ownerText(holders[0]), len(holders)-1)
	}
	return ownerText(holders[0])
}

// TenureText says who has held a lock since when, so that a hung job shows although its lock is renewed.
func TenureText(h holdfast.Holder) string {
	since := TimeText(time.Now().Add(-h.Held))
	return fmt.Sprintf("%s since %s (%v ago), and expires in %s unless it is renewed", h.Owner, since, Rounded(h.Held), LeftText(h))
}

// OccupancyText describes one or more holders to a caller with that --limit, or with none.
func OccupancyText(holders []holdfast.Holder, limit int) string {
	text := HoldersText(holders)
	if limit == 0 || holders[0].Mode != holdfast.ModeSemaphore {
		return text
	}
	taken := 0
	for _, h := range holders {
		taken += h.Permits
	}
	text += fmt.Sprintf(": %d of %d permits are taken", taken, limit)
	if taken < limit {
		text += ", but a holder has a lower limit or a waiter is ahead"
	}
	return text
}

// RecoveringText says how much longer a server grants nothing.
func RecoveringText(left time.Duration) string {
	return fmt.Sprintf("the server is recovering, and grants nothing for %v more", (left + time.Second - 1).Truncate(time.Second))
}

// PrintLock prints a lock's holders and waiters.
func PrintLock(status holdfast.Status) error {
	if len(status.Holders)+len(status.Waiters) == 0 {
		_, err := fmt.Printf("%q is free\n", status.Name)
		return err
	}
	rows := NewTable("STATE", "MODE", "FENCE", "LEFT", "HELD", "WAITED", "OWNER")
	for _, h := range status.Holders {
		rows.Add(stateText(h), modeText(h.Mode, h.Permits), fenceText(h), LeftText(h), heldText(h), Blank, ownerText(h))
	}
	for i, w := range status.Waiters {
		rows.Add(fmt.Sprintf("waiting #%d", i+1), modeText(w.Mode, w.Permits), Blank, Blank, Blank, Rounded(w.Waited).String(), w.Owner)
	}
	return rows.Flush()
}

// LockList is a table of many locks, with a row for each holder.
type LockList struct{ *Table }

// NewLockList returns an empty list.
func NewLockList() LockList {
	rows := NewTable("STATE", "MODE", "LEFT", "HELD", "WAITING", "OWNER", "NAME")
	rows.widths = []int{7, 9, 9, 9, 7, 24, 4} // room for later rows, since printed ones cannot move
	return LockList{rows}
}

// AddLock adds the rows of one lock.
func (l LockList) AddLock(status holdfast.Status) {
	waiting := strconv.Itoa(len(status.Waiters))
	for _, h := range status.Holders {
		l.Add(stateText(h), modeText(h.Mode, h.Permits), LeftText(h), heldText(h), waiting, ownerText(h), status.Name)
	}
}
