// Package validity says how long a grant can be relied on. The local clock decides that. It counts from when the
// confirming request was sent, which is before the server started to count.
package validity

import (
	"fmt"
	"time"
)

// Of is how long a confirmed request can be counted on. A hundredth of the TTL is left for the server's clock
// running faster than ours.
func Of(ttl time.Duration) time.Duration { return ttl - ttl/100 }

// CheckFresh refuses a grant that has too little time left for a renewal as slow as its own request.
func CheckFresh(sent, now time.Time, ttl, grace time.Duration) error {
	if Reached(now, sent.Add((Of(ttl)-grace)/2)) {
		return fmt.Errorf("the answer took %s, too long for a TTL of %s", now.Sub(sent).Round(time.Millisecond), ttl)
	}
	return nil
}

// Reached consults the wall clock too, because the monotonic one stands still while the machine is suspended.
func Reached(now, moment time.Time) bool {
	return !now.Before(moment) || !now.Round(0).Before(moment.Round(0))
}

// Until is the time to moment by whichever clock gets there first.
func Until(moment time.Time) time.Duration {
	now := time.Now()
	return min(moment.Sub(now), moment.Round(0).Sub(now.Round(0)))
}
