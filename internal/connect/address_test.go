package connect

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

// Configure does no I/O, so these tests reach none of their addresses.
func TestAddressesAreReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]string{
		"db.example":                      "db.example:6379",
		" db.example:7000\n":              "db.example:7000",
		"::1":                             "[::1]:6379",
		"[::1]:7000":                      "[::1]:7000",
		"user:secret@db.example":          "db.example:6379",
		"REDIS://:se@cret@db.example/2":   "db.example:6379",
		"rediss://:a%2Fb@db.example:6380": "db.example:6380",
		"valkey://db.example":             "db.example:6379",
		"/run/redis.sock":                 "/run/redis.sock",
		"unix://:secret@/run/a@b.sock":    "/run/a@b.sock",
	} {
		b, err := (&Config{Addresses: []string{text}}).Configure(t.Context())
		if err != nil || b.Labels[0] != want {
			t.Errorf("%q gives %+v (%v), want %s", text, b, err, want)
		}
	}
}

func TestOnlyTheSchemesThatEndInSUseTLS(t *testing.T) {
	for scheme, want := range map[string]bool{"redis": false, "rediss": true, "valkey": false, "valkeys": true} {
		b, err := (&Config{Addresses: []string{scheme + "://db.example"}}).Configure(t.Context())
		if err != nil || (b.Clients[0].(*redis.Client).Options().TLSConfig != nil) != want {
			t.Errorf("%s: want TLS: %v (%v)", scheme, want, err)
		}
	}
}

func TestMalformedAddressIsRefusedWithoutItsPassword(t *testing.T) {
	for _, text := range []string{
		"", "redis://", "db.example:99999", "http://:secret@db.example", "redis://:secret@db.example/first",
		"redis://user:secret", "redis://:secret/x@db.example", "redis://:12/secret@db.example", "redis://:12#secret@db.example",
		"redis://:12?secret@db.example", "redis://:secret%zz@db.example", "redis://:my secret@db.example",
		"unix://relative.sock", "redis://db.example?password=secret",
	} {
		_, err := (&Config{Addresses: []string{text}}).Configure(t.Context())
		if err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gives %v", text, err)
		}
	}
}

func TestHintListsEveryCharacterThatBreaksACredential(t *testing.T) {
	for r := '!'; r <= '~'; r++ {
		text := "a" + string(r) + "z"
		u, err := parseAddress("redis://" + text + ":" + text + "@db.example")
		if intact := err == nil && u.User.Username() == text; !intact && !strings.ContainsRune(mustBeEncoded, r) {
			t.Errorf("%q is not listed", r)
		}
	}
}

func TestDefaultAddressIsTheLastResort(t *testing.T) {
	t.Setenv("HOLDFAST_REDIS", " ")
	t.Setenv("REDIS_URL", "")
	if got, _ := new(Config).addresses(); !slices.Equal(got, []string{"127.0.0.1:6379"}) {
		t.Errorf("got %q", got)
	}
}

func TestSentinelURLsCredentialsServeThePrimaryUnlessItHasItsOwn(t *testing.T) {
	for text, want := range map[string]string{
		"redis://:both@sentinel.example":                "both both",
		"redis://:first@sentinel.example?password=next": "first next",
	} {
		u, err := parseAddress(text)
		if err != nil {
			t.Fatal(err)
		}
		opts, err := new(Config).sentinelOptions([]*url.URL{u})
		if err != nil {
			t.Fatal(err)
		}
		if got := opts.SentinelPassword + " " + opts.Password; got != want || opts.SentinelAddrs[0] != "sentinel.example:26379" {
			t.Errorf("%q gives %q at %v, want %q", text, got, opts.SentinelAddrs, want)
		}
	}
}

func TestListsOfAddressesAreTakenApartButNotPasswords(t *testing.T) {
	for text, want := range map[string][]string{
		"a:1,b:2":                       {"a:1", "b:2"},
		" a:1, b c,\n":                  {"a:1", "b:6379", "c:6379"},
		"redis://a:1,redis://:p@b:2":    {"a:1", "b:2"},
		"redis://a:1, redis://b:2":      {"a:1", "b:2"},
		"redis://:p,q@a redis://:p,q@b": {"a:6379", "b:6379"},
		":p,q@a":                        {"a:6379"},
		"/run/a,b c.sock":               {"/run/a,b c.sock"},
	} {
		b, err := (&Config{Addresses: []string{text}}).Configure(t.Context())
		if err != nil || !slices.Equal(b.Labels, want) {
			t.Errorf("%q gives %v (%v), want %q", text, b, err, want)
		}
	}
	for _, text := range []string{"redis://a:1,b:2", "redis://:p@a,b", "redis://a:1,b"} {
		_, err := (&Config{Addresses: []string{text}}).Configure(t.Context())
		if !strings.Contains(fmt.Sprint(err), "repeat --redis") {
			t.Errorf("%q gives %v", text, err)
		}
	}
}
