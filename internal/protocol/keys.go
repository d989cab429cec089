package protocol

import "strings"

// Reserved marks the keys and channels that holdfast adds. No lock key may contain it.
const Reserved = ":~hf:"

// recordKind names the side key that records a run-once job's last success.
const recordKind = "done"

// SideKey names a key of some kind that belongs to a lock, and is in its cluster slot.
func SideKey(key, kind string) string {
	if _, tagged := hashTag(key); tagged {
		return key + Reserved + kind
	}
	sum := crc16(0, key)
	return key + Reserved + kind + ":" + string(pad(crc16(crc16(crc16(sum, Reserved), kind), ":"), sum%slotCount)[:])
}

// placesKey exists while anybody waits for the lock.
func placesKey(key string) string { return SideKey(key, "places") }

// scriptKeys returns the lock key, its fence key and its side keys, in the order of the scripts' KEYS.
func (s *Server) scriptKeys(key string, slotted bool) []string {
	return []string{key, placesKey(key), s.fenceKey(key, slotted),
		SideKey(key, "queue"), SideKey(key, "requests"), SideKey(key, "holders"), SideKey(key, "shares")}
}

// allKeys adds the record of a run-once job.
func (s *Server) allKeys(key string, slotted bool) []string {
	return append(s.scriptKeys(key, slotted), SideKey(key, recordKind))
}

// fenceKey is one key for all of a prefix's locks, or one for each slot where a script's keys must share one.
func (s *Server) fenceKey(key string, slotted bool) string {
	if !slotted {
		return s.fence
	}
	own := slot(key)
	if own == slot(s.fence) {
		return s.fence
	}
	return s.fence + ":" + string(pad(crc16(crc16(0, s.fence), ":"), own)[:])
}

// QuoteGlob returns the Redis pattern that matches just text.
func QuoteGlob(text string) string {
	return strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`).Replace(text)
}
