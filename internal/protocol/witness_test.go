package protocol

import (
	"testing"
	"time"
)

// Hellos that were held up come all at once, and say nothing of the present.
func TestOnlyHellosThatKeepTheirDistanceVouch(t *testing.T) {
	type heard struct {
		sentinel, port string
		ms             int
	}
	const never = -1
	for name, c := range map[string]struct {
		hellos []heard
		wantMS int
	}{
		"two from each of two":      {[]heard{{"a", "1", 0}, {"b", "1", 500}, {"a", "1", 2100}, {"b", "1", 2600}}, 2000},
		"two from only one":         {[]heard{{"a", "1", 0}, {"b", "1", 500}, {"a", "1", 2100}}, never},
		"a burst":                   {[]heard{{"a", "1", 0}, {"b", "1", 0}, {"a", "1", 5}, {"b", "1", 5}}, never},
		"a burst after a freeze":    {[]heard{{"a", "1", 0}, {"b", "1", 0}, {"a", "1", 9000}, {"b", "1", 9000}, {"a", "1", 9001}, {"b", "1", 9001}}, 2000},
		"two that disagree":         {[]heard{{"a", "1", 0}, {"b", "2", 0}, {"a", "1", 2100}, {"b", "2", 2100}}, never},
		"one that changes its mind": {[]heard{{"a", "1", 0}, {"b", "1", 0}, {"a", "1", 2100}, {"b", "1", 2100}, {"b", "2", 2200}}, never},
	} {
		began := time.Now()
		h := &hellos{latest: make(map[string]hello)}
		for _, m := range c.hellos {
			h.hear("10.0.0.9,26379,"+m.sentinel+",7,main,10.0.0.1,"+m.port+",7", began.Add(time.Duration(m.ms)*time.Millisecond))
		}
		gotMS := never
		if at, _, ok := h.agree(blockingShare(3)); ok {
			gotMS = int(at.Sub(began).Milliseconds())
		}
		if gotMS != c.wantMS {
			t.Errorf("%s: they vouch for %d ms, want %d", name, gotMS, c.wantMS)
		}
	}
}
