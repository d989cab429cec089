package interop_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
)

// The library's own tests cannot name this type, which is newer than the oldest go-redis that it supports.
func TestAMultiDBClientIsRefused(t *testing.T) {
	t.Parallel()
	if _, err := holdfast.New(new(redis.MultiDBClient)); !errors.Is(err, holdfast.ErrInvalid) || !strings.Contains(err.Error(), "switches between databases") {
		t.Errorf("got %v", err)
	}
}
