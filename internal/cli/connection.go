package cli

import (
	"context"
	"net/url"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/holdfast-go/holdfast"
)

// connection holds the flags that say where the locks are. The demo hands it
// to its workers as JSON.
type connection struct {
	Addresses      []string
	CA, Cert, Key  string
	Prefix, Suffix string
	Sentinel       string
	Quorum         bool

	recovery     recoveryWindow
	passwordFile passwordFile
	Password     []byte // once it has been read: the file may be a pipe
}

// register adds the flags after those that cmd has.
func (c *connection) register(cmd *cobra.Command) {
	c.registerServer(cmd)
	cmd.Flags().BoolVar(&c.Quorum, "quorum", false, "each --redis is an independent server; lock on a majority")
	cmd.Flags().StringVar(&c.Suffix, "suffix", "", "`text` after the name in the lock's key")
	cmd.Flags().Var(&c.recovery, "recovery", "grant nothing for this long after a restart or failover (default $"+recoveryVariable+")")
	under(serverFlags, cmd.Flags(), "quorum", "suffix", "recovery")
}

// registerServer leaves out the flags that the demo has no use for.
func (c *connection) registerServer(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&c.Addresses, "redis", nil, "the server's `URL` or HOST[:PORT] (default $HOLDFAST_REDIS, $REDIS_URL, "+defaultAddress+")")
	flags.Var(&c.passwordFile, "password-file", "read the server's password from this file (default $"+passwordFileVariable+")")
	flags.StringVar(&c.CA, "tls-ca", "", "use TLS, and trust the certificates in this PEM `file`")
	flags.StringVar(&c.Cert, "tls-cert", "", "use TLS, with the client certificate in this PEM `file`")
	flags.StringVar(&c.Key, "tls-key", "", "the PEM `file` with the client certificate's key")
	flags.StringVar(&c.Prefix, "prefix", "", "`text` before the name in the lock's key (default $HOLDFAST_PREFIX)")
	c.Prefix = os.Getenv("HOLDFAST_PREFIX") // as the flag's default, it would get into the man pages
	flags.StringVar(&c.Sentinel, "sentinel", "", "each --redis is a Sentinel that watches this `master`")
	under(serverFlags, flags, "redis", "password-file", "tls-ca", "tls-cert", "tls-key", "prefix", "sentinel")
	for _, name := range []string{"password-file", "tls-ca", "tls-cert", "tls-key"} {
		_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)) // file names
	}
}

// backend is where the locks are kept. Its connections last as long as the process.
type backend struct {
	*connection
	clients []redis.UniversalClient // several for a quorum, or as seeds before probe
	labels  []string                // of each client, without credentials
	source  string                  // where the addresses came from

	// slotsHidden means that the client knows just one node of a cluster.
	slotsHidden bool
}

// open returns a lock client, once the server has answered. On a cluster that
// hides its layout, it talks to the node that has the lock called name.
func (c *connection) open(ctx context.Context, name string, opts ...holdfast.ClientOption) (*holdfast.Client, error) {
	_, locks, err := c.openBackend(ctx, name, opts...)
	return locks, err
}

// openBackend is open for a command that also sends requests of its own.
func (c *connection) openBackend(ctx context.Context, name string, opts ...holdfast.ClientOption) (*backend, *holdfast.Client, error) {
	b, err := c.connect(ctx, name, opts...)
	if err != nil {
		return nil, nil, err
	}
	locks, err := b.newClient(opts...)
	return b, locks, err
}

// connect is open without the lock client. It only checks opts.
func (c *connection) connect(ctx context.Context, name string, opts ...holdfast.ClientOption) (*backend, error) {
	b, err := c.prepare(name, opts...)
	if err != nil {
		return nil, err
	}
	return b, b.probe(ctx, c.key(name))
}

// prepare is what connect does before any I/O.
func (c *connection) prepare(name string, opts ...holdfast.ClientOption) (*backend, error) {
	warnOfStrayEnd("name", name)
	warnOfStrayEnd("prefix", c.Prefix)
	warnOfStrayEnd("suffix", c.Suffix)
	b, err := c.configure()
	if err != nil {
		return nil, err
	}
	// What the library refuses is bad usage, whether or not a server is up.
	unused, err := b.newClient(opts...)
	if err != nil {
		return nil, err
	}
	return b, unused.Close()
}

func (c *connection) key(name string) string { return c.Prefix + name + c.Suffix }

// warnOfStrayEnd points out what a file with CRLF line ends, or a careless
// paste, leaves on a part of a key.
func warnOfStrayEnd(part, text string) {
	if strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) }) != text {
		notef("warning: the %s %q starts or ends with a space or an invisible character, so it means another lock than without", part, text)
	}
}

// configure makes the clients, without any I/O.
func (c *connection) configure() (*backend, error) {
	if err := c.recovery.resolve(); err != nil {
		return nil, err
	}
	addresses, source := c.addresses()
	b := &backend{connection: c, source: source}
	urls := make([]*url.URL, len(addresses))
	for i, address := range addresses {
		var err error
		if urls[i], err = parseAddress(address); err != nil {
			return nil, badAddress(source, err)
		}
	}
	if err := c.addPassword(urls, source); err != nil {
		return nil, err
	}
	if c.Sentinel != "" {
		opts, err := c.sentinelOptions(urls)
		if err != nil {
			return nil, badAddress(source, err)
		}
		b.add(redis.NewFailoverClient(opts), c.Sentinel+" through "+strings.Join(opts.SentinelAddrs, ", "))
		return b, nil
	}
	for _, u := range urls {
		opts, err := c.serverOptions(u)
		if err != nil {
			return nil, badAddress(source, err)
		}
		b.add(redis.NewClient(opts), opts.Addr)
	}
	return b, nil
}

func (b *backend) add(client redis.UniversalClient, label string) {
	b.clients = append(b.clients, client)
	b.labels = append(b.labels, label)
}

func (b *backend) newClient(opts ...holdfast.ClientOption) (*holdfast.Client, error) {
	if window := time.Duration(b.recovery.duration); window > 0 {
		opts = append(opts, holdfast.WithRecovery(window))
	}
	return b.newBareClient(opts...)
}

// newBareClient leaves out --recovery.
func (b *backend) newBareClient(opts ...holdfast.ClientOption) (*holdfast.Client, error) {
	opts = append(opts, holdfast.WithPrefix(b.Prefix), holdfast.WithSuffix(b.Suffix))
	if b.Quorum {
		return holdfast.NewQuorum(b.clients, opts...)
	}
	return holdfast.New(b.clients[0], opts...)
}
