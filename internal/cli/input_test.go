package cli

import (
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

func TestDurationsAreReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "2": 2 * time.Second, "1.5": 1500 * time.Millisecond, ".007": 7 * time.Millisecond,
		"1500ms": 1500 * time.Millisecond, " 2m\n": 2 * time.Minute, "1h30m": 90 * time.Minute,
		"1d": 24 * time.Hour, "1.5d": 36 * time.Hour, "1d12h": 36 * time.Hour, "5min": 5 * time.Minute, "2w": 336 * time.Hour,
		"1 hour 30 sec": time.Hour + 30*time.Second,
	} {
		var got duration
		if err := got.Set(text); err != nil || time.Duration(got) != want {
			t.Errorf("%q is %v (%v), want %v", text, time.Duration(got), err, want)
		}
	}
	for _, text := range []string{"", ".", "-1", "-1s", "NaN", "Inf", "1,5", "1.2.3", "d", "-1d", "1d5", "1M", "1month", "1.2.3d", "999999d", "99999999999999999999"} {
		if err := new(duration).Set(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

// configure does no I/O, so these tests reach none of their addresses.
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
		b, err := (&connection{Addresses: []string{text}}).configure()
		if err != nil || b.labels[0] != want {
			t.Errorf("%q gives %+v (%v), want %s", text, b, err, want)
		}
	}
}

func TestOnlyTheSchemesThatEndInSUseTLS(t *testing.T) {
	for scheme, want := range map[string]bool{"redis": false, "rediss": true, "valkey": false, "valkeys": true} {
		b, err := (&connection{Addresses: []string{scheme + "://db.example"}}).configure()
		if err != nil || (b.clients[0].(*redis.Client).Options().TLSConfig != nil) != want {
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
		_, err := (&connection{Addresses: []string{text}}).configure()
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
	if got, _ := new(connection).addresses(); !slices.Equal(got, []string{"127.0.0.1:6379"}) {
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
		opts, err := new(connection).sentinelOptions([]*url.URL{u})
		if err != nil {
			t.Fatal(err)
		}
		if got := opts.SentinelPassword + " " + opts.Password; got != want || opts.SentinelAddrs[0] != "sentinel.example:26379" {
			t.Errorf("%q gives %q at %v, want %q", text, got, opts.SentinelAddrs, want)
		}
	}
}

func TestEscapeKeepsWordsAndDisarmsControls(t *testing.T) {
	for text, want := range map[string]string{
		"it's \"夜\" می\u200cشود": "it's \"夜\" می\u200cشود",
		"a\x1b[2J\r\n\t":         `a\x1b[2J\r\n\t`,
		"\u202egnp.exe\u009b":    `\u202egnp.exe\u009b`,
		"\x9b":                   "\ufffd",
	} {
		if got := escape(text); got != want {
			t.Errorf("escape(%q) = %q, want %q", text, got, want)
		}
	}
}
