package shards

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/holdfast-go/holdfast/internal/store"
)

// An announcement is what a member tells the others. It ends the label of its share of the group.
type announcement struct {
	digest string
	// kept is how many names of the list it was serving when it was given that list.
	kept int
}

const (
	announcementStart  = " (list "
	announcementFormat = announcementStart + "%16s, kept %d)"
)

// digestOf is given the names in order.
func digestOf(names []string) string {
	hash := sha256.New()
	for _, name := range names {
		fmt.Fprintf(hash, "%d:%s", len(name), name)
	}
	return hex.EncodeToString(hash.Sum(nil)[:8])
}

// label puts the announcement after a worker's own label, which is cut short if both do not fit.
func (a announcement) label(owner string) string {
	text := fmt.Sprintf(announcementFormat, a.digest, a.kept)
	if room := store.MaxOwnerBytes - len(text); len(owner) > room {
		owner = strings.ToValidUTF8(owner[:room], "")
	}
	return owner + text
}

func announcementIn(label string) (a announcement, found bool) {
	start := strings.LastIndex(label, announcementStart)
	if start < 0 {
		return a, false
	}
	_, err := fmt.Sscanf(label[start:], announcementFormat, &a.digest, &a.kept)
	return a, err == nil
}
