// Package connect takes the command from the user's addresses and credentials to a server that has answered.
//
// [Config.Configure] makes the Redis clients, and sends nothing. [Backend.Probe] then finds out what is at the other
// end, and [Backend.NewLocks] makes a lock client for it.
package connect

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
)

// Config says where the locks are. The demo hands it to its workers as JSON.
type Config struct {
	Addresses      []string // empty for those of the environment
	CA, Cert, Key  string   // PEM files
	Prefix, Suffix string
	Sentinel       string // the master's name
	Quorum         bool
	Recovery       *time.Duration // nil for the library's default, and zero if off

	Logger       *slog.Logger      `json:"-"` // of the lock clients
	PasswordFile PasswordFile      `json:"-"`
	Password     []byte            // once it has been read: the file may be a pipe
	rotating     *rotatingPassword // nil unless the file can be read again
}

// LockKey returns the Redis key of the lock called name.
func (c *Config) LockKey(name string) string { return c.Prefix + name + c.Suffix }

// An Error is a failure to connect. It matches [holdfast.ErrInvalid] or [holdfast.ErrUnavailable].
type Error struct {
	Hint string // what to do about it, if that is known

	text   string
	causes []error
}

func (e *Error) Error() string   { return e.text }
func (e *Error) Unwrap() []error { return e.causes }

func invalidf(format string, args ...any) *Error {
	return &Error{text: fmt.Sprintf(format, args...), causes: []error{holdfast.ErrInvalid}}
}

// Backend is where the locks are kept. Its connections last as long as the process.
type Backend struct {
	*Config
	Clients []redis.UniversalClient // several for a quorum, or as seeds before Probe
	Labels  []string                // of each client, without credentials

	source  string // where the addresses came from
	usesTLS bool
}

// Configure makes the clients, and sends nothing. It reads the files, which may be pipes that block until ctx ends.
func (c *Config) Configure(ctx context.Context) (*Backend, error) {
	b, err := retry.Interruptibly(ctx, c.configure)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, &Error{
			text:   "the wait ran out while reading the password file or a --tls file",
			Hint:   "If that is a pipe, its writer must write to it and close it.",
			causes: []error{holdfast.ErrUnavailable},
		}
	}
	return b, err
}

func (c *Config) configure() (*Backend, error) {
	addresses, source := c.addresses()
	var urls []*url.URL
	for _, address := range addresses {
		u, err := parseAddress(address)
		if err != nil {
			return nil, badAddress(source, err)
		}
		urls = append(urls, u)
	}
	withFile, err := c.addPassword(urls, source)
	if err != nil {
		return nil, err
	}
	rotates := func(u *url.URL) bool { return c.rotating != nil && slices.Contains(withFile, u) }

	b := &Backend{Config: c, source: source}
	if c.Sentinel != "" {
		opts, err := c.sentinelOptions(urls)
		if err != nil {
			return nil, badAddress(source, err)
		}
		if rotates(urls[0]) {
			c.rotating.serveFailover(opts, urls[0])
		}
		b.usesTLS = opts.TLSConfig != nil
		b.add(redis.NewFailoverClient(opts), c.Sentinel+" through "+strings.Join(opts.SentinelAddrs, ", "))
		return b, nil
	}
	for _, u := range urls {
		opts, err := c.serverOptions(u)
		if err != nil {
			return nil, badAddress(source, err)
		}
		if rotates(u) {
			opts.CredentialsProvider = c.rotating.credentials(opts.Username)
		}
		b.usesTLS = b.usesTLS || opts.TLSConfig != nil
		b.add(redis.NewClient(opts), opts.Addr)
	}
	return b, nil
}

func (b *Backend) add(client redis.UniversalClient, label string) {
	b.Clients = append(b.Clients, client)
	b.Labels = append(b.Labels, label)
}

// String names the servers, without credentials.
func (b *Backend) String() string {
	return fmt.Sprintf("Redis at %s (from %s)", strings.Join(b.Labels, ", "), b.source)
}

// MayPass is [retry.MayPass], but a password that is refused stays so unless its file can bring a new one.
func (b *Backend) MayPass(err error, admitted bool) bool {
	if redis.IsAuthError(err) && b.rotating == nil {
		return false
	}
	return retry.MayPass(err, admitted)
}

// Window is how long a server that may have lost locks grants none. It is zero if that is turned off.
func (c *Config) Window() time.Duration {
	if c.Recovery == nil {
		return store.DefaultRecovery
	}
	return *c.Recovery
}

// NewLocks returns a lock client with the prefix, the suffix and the recovery window, unless opts give others.
func (b *Backend) NewLocks(opts ...holdfast.ClientOption) (*holdfast.Client, error) {
	configured := []holdfast.ClientOption{holdfast.WithPrefix(b.Prefix), holdfast.WithSuffix(b.Suffix), holdfast.WithLogger(b.Logger)}
	if b.Recovery != nil {
		configured = append(configured, holdfast.WithRecovery(*b.Recovery))
	}
	opts = append(configured, opts...)
	if b.Quorum {
		return holdfast.NewQuorum(b.Clients, opts...)
	}
	return holdfast.New(b.Clients[0], opts...)
}
