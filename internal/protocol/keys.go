package protocol

import "strings"

// Reserved marks the keys and channels that holdfast adds. No lock key may contain it.
const Reserved = ":~hf:"

// sideKinds name a lock's side keys, in the order of the scripts' KEYS.
var sideKinds = [...]string{"queue", "places", "requests", "holders", "shares"}

// recordKind names the side key that records a run-once job's last success.
const recordKind = "done"

func sideKey(key, kind string) string {
	if _, tagged := hashTag(key); tagged {
		return key + Reserved + kind
	}
	return padToSlot(key+Reserved+kind+":", slot(key))
}

// scriptKeys returns the lock key, its fence key and its side keys.
func (s *Server) scriptKeys(key string, slotted bool) []string {
	keys := make([]string, 0, 3+len(sideKinds))
	keys = append(keys, key, s.fenceKey(key, slotted))
	for _, kind := range sideKinds {
		keys = append(keys, sideKey(key, kind))
	}
	return keys
}

// fenceKey is one key for all of a prefix's locks, or one for each slot where a script's keys must share one.
func (s *Server) fenceKey(key string, slotted bool) string {
	if !slotted || slot(s.fence) == slot(key) {
		return s.fence
	}
	return padToSlot(s.fence+":", slot(key))
}

// QuoteGlob returns the Redis pattern that matches just text.
func QuoteGlob(text string) string {
	return strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`).Replace(text)
}
