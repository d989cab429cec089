package connect

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// DefaultAddress is the server if nothing names another.
const DefaultAddress = "127.0.0.1:6379"

const (
	sentinelPort = "26379"
	redisFlag    = "--redis"
)

// errMalformedAddress quotes nothing: in a malformed URL, any part may be a
// piece of the password.
var errMalformedAddress = errors.New("it is malformed")

var hostList = regexp.MustCompile(`:\d+,[^@]*$`)

var errSeveralHosts = errors.New("a URL names one server: for several, give a whole URL for each, or repeat --redis")

const addressHint = "Write HOST[:PORT], redis://[USER:PASSWORD@]HOST[:PORT][/DB], rediss://... or unix:///PATH.\n" +
	"In USER and PASSWORD, these must be percent-encoded: space, all but printable ASCII, and " + mustBeEncoded + "\n" +
	"A password in --password-file needs no encoding."

const mustBeEncoded = "\" # % / : < > ? @ [ \\ ] ^ ` { | }"

// addresses returns the servers as the user gave them, and where they did.
func (c *Config) addresses() (addresses []string, source string) {
	for _, list := range c.Addresses {
		addresses = append(addresses, splitAddresses(list)...)
	}
	if len(addresses) > 0 {
		return addresses, redisFlag
	}
	for _, variable := range []string{"HOLDFAST_REDIS", "REDIS_URL"} {
		if list := os.Getenv(variable); strings.TrimSpace(list) != "" {
			return splitAddresses(list), variable
		}
	}
	return []string{DefaultAddress}, "the default"
}

// splitAddresses takes apart a list of URLs, or of HOST[:PORT], with commas or spaces between them. In anything else
// these may belong to a password or a path.
func splitAddresses(list string) []string {
	if urls := strings.Fields(list); allURLs(urls) && len(urls) == strings.Count(list, "://") && !strings.Contains(list, ", ") {
		return urls // whose passwords may have commas
	}
	parts := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	onlyHosts := len(parts) > 0 && !strings.ContainsAny(list, "@/?")
	if onlyHosts || allURLs(parts) {
		return parts
	}
	return []string{list}
}

func allURLs(parts []string) bool {
	return len(parts) > 0 && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(part, "://") })
}

// parseAddress turns HOST[:PORT], a socket's path or a URL into a URL.
func parseAddress(text string) (*url.URL, error) {
	text = strings.TrimSpace(text)
	if InQuotes(text) {
		return nil, ErrInQuotes
	}
	if ip, err := netip.ParseAddr(text); err == nil && ip.Is6() {
		text = "[" + text + "]"
	}
	if strings.HasPrefix(text, "/") {
		text = "unix://" + text
	} else if !strings.Contains(text, "://") {
		text = "redis://" + text
	}
	u, err := url.Parse(text)
	switch {
	case err != nil && hostList.MatchString(text):
		return nil, errSeveralHosts
	case err != nil, (u.Host == "") != (u.Scheme == "unix"):
		return nil, errMalformedAddress
	case u.Scheme != "unix" && strings.Contains(u.EscapedPath()+u.RawQuery+u.EscapedFragment(), "@"):
		return nil, errMalformedAddress // the password ended the host early
	}
	if strings.Contains(u.Host, ",") {
		return nil, errSeveralHosts
	}
	if _, err := strconv.ParseUint(cmp.Or(u.Port(), "0"), 10, 16); err != nil {
		return nil, errMalformedAddress
	}
	u.Scheme = strings.Replace(u.Scheme, "valkey", "redis", 1)
	return u, nil
}

// serverOptions configures a client of the one server at u.
func (c *Config) serverOptions(u *url.URL) (*redis.Options, error) {
	opts, err := redis.ParseURL(u.String())
	if err != nil {
		return nil, err
	}
	opts.DialerRetries = cmp.Or(opts.DialerRetries, 1) // the library retries, where that is right
	// Each of these would cost every connection a round trip, and most runs are over in a few.
	opts.DisableIdentity = true
	opts.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	opts.TLSConfig, err = c.withTLSFlags(opts.TLSConfig)
	return opts, err
}

// sentinelOptions configures a client of the primary that the Sentinels at urls
// name. The first URL has the settings. Its credentials are the Sentinels', and
// the primary's too unless its query has a password.
func (c *Config) sentinelOptions(urls []*url.URL) (*redis.FailoverOptions, error) {
	opts, err := redis.ParseFailoverURL(urls[0].String())
	if err != nil {
		return nil, err
	}
	opts.MasterName = c.Sentinel
	opts.SentinelAddrs = nil
	for _, u := range urls {
		opts.SentinelAddrs = append(opts.SentinelAddrs, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), sentinelPort)))
	}
	if opts.Password == "" {
		opts.Username, opts.Password = opts.SentinelUsername, opts.SentinelPassword
	}
	opts.DialerRetries = cmp.Or(opts.DialerRetries, 1)
	opts.DisableIdentity = true
	opts.TLSConfig, err = c.withTLSFlags(opts.TLSConfig)
	opts.Dialer = announcedDialer(opts.TLSConfig, opts.SentinelAddrs[0])
	return opts, err
}

// badAddress blames source for err, unless err has found a flag to blame.
func badAddress(source string, err error) error {
	var blamed *Error
	if errors.As(err, &blamed) {
		return blamed
	}
	bad := invalidf("bad address in %s: %s", source, strings.TrimPrefix(err.Error(), "redis: "))
	bad.Hint = addressHint
	return bad
}
