package holdfast

import (
	"fmt"
	"time"
)

// The local clock decides when a lease ends. It counts from when the confirming request was sent, which is
// before the server started to count.

// validFor is how long a confirmed request can be counted on. A hundredth of the TTL is left for the server's
// clock running faster than ours.
func validFor(ttl time.Duration) time.Duration { return ttl - ttl/100 }

// checkFresh refuses a grant that has too little time left for a renewal as slow as its own request.
func checkFresh(sent, now time.Time, ttl, grace time.Duration) error {
	if reached(now, sent.Add((validFor(ttl)-grace)/2)) {
		return fmt.Errorf("the answer took %s, too long for a TTL of %s", rounded(now.Sub(sent)), ttl)
	}
	return nil
}

// reached consults the wall clock too, because the monotonic one stands still while the machine is suspended.
func reached(now, moment time.Time) bool {
	return !now.Before(moment) || !now.Round(0).Before(moment.Round(0))
}

// until is the time to moment by whichever clock gets there first.
func until(moment time.Time) time.Duration {
	now := time.Now()
	return min(moment.Sub(now), moment.Round(0).Sub(now.Round(0)))
}
