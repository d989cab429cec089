package cli

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/connect"
	"github.com/holdfast-go/holdfast/internal/display"
)

const prefixVariable = "HOLDFAST_PREFIX"

// connection holds the flags that say where the locks are.
type connection struct {
	connect.Config
	recovery recoveryWindow
	notice   *windowNotice
	verbose  bool // only where registerVerbose has added the flag
}

// register adds the flags after those that cmd has.
func (c *connection) register(cmd *cobra.Command) {
	c.registerServer(cmd)
	cmd.Flags().BoolVar(&c.Quorum, "quorum", false, "each --redis is an independent server; lock on a majority")
	cmd.Flags().StringVar(&c.Suffix, "suffix", "", "`text` after the name in the lock's key")
	cmd.Flags().Var(&c.recovery, "recovery", "how long a server that may have lost locks grants none; 0 is for tests (default $"+recoveryVariable+", 20s)")
	under(serverFlags, cmd.Flags(), "quorum", "suffix", "recovery")
}

// registerServer leaves out the flags that the demo has no use for.
func (c *connection) registerServer(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&c.Addresses, "redis", nil, "the server's `URL` or HOST[:PORT] (default $HOLDFAST_REDIS, $REDIS_URL, "+connect.DefaultAddress+")")
	flags.Var(&c.PasswordFile, "password-file", "read the server's password from this file (default $"+connect.PasswordFileVariable+")")
	flags.StringVar(&c.CA, "tls-ca", "", "use TLS, and trust the certificates in this PEM `file`")
	flags.StringVar(&c.Cert, "tls-cert", "", "use TLS, with the client certificate in this PEM `file`")
	flags.StringVar(&c.Key, "tls-key", "", "the PEM `file` with the client certificate's key")
	flags.StringVar(&c.Prefix, "prefix", "", "`text` before the name in the lock's key (default $"+prefixVariable+")")
	c.Prefix = os.Getenv(prefixVariable) // as the flag's default, it would get into the man pages
	flags.StringVar(&c.Sentinel, "sentinel", "", "each --redis is a Sentinel that watches this `master`")
	under(serverFlags, flags, "redis", "password-file", "tls-ca", "tls-cert", "tls-key", "prefix", "sentinel")
	for _, name := range []string{"password-file", "tls-ca", "tls-cert", "tls-key"} {
		_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)) // file names
	}
}

func (c *connection) registerVerbose(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&c.verbose, "verbose", false, "say on stderr which server is used, and what happens to the lock")
}

// open returns a lock client, once the server has answered. name is that of the lock that the command is about.
func (c *connection) open(ctx context.Context, name string, opts ...holdfast.ClientOption) (*connect.Backend, *holdfast.Client, error) {
	b, err := c.prepare(ctx, name, opts...)
	if err != nil {
		return nil, nil, err
	}
	if err := b.Probe(ctx); err != nil {
		return nil, nil, err
	}
	locks, err := b.NewLocks(opts...)
	return b, locks, err
}

// prepare is what open does before it turns to the server.
func (c *connection) prepare(ctx context.Context, name string, opts ...holdfast.ClientOption) (*connect.Backend, error) {
	warnOfInvisibleEnd("name", name)
	warnOfInvisibleEnd("prefix", c.Prefix)
	warnOfInvisibleEnd("suffix", c.Suffix)
	if err := c.recovery.resolve(); err != nil {
		return nil, err
	}
	if c.recovery.given {
		c.Recovery = new(time.Duration(c.recovery.duration))
	}
	if c.notice == nil {
		c.notice = &windowNotice{notef: display.Notef}
	}
	c.Logger = slog.New(c.notice)
	b, err := c.Configure(ctx)
	if err != nil {
		return nil, err
	}
	// What the library refuses is bad usage, whether or not a server is up.
	unused, err := b.NewLocks(opts...)
	if err != nil {
		return nil, err
	}
	if c.verbose {
		display.Notef("using %v", b)
	}
	return b, unused.Close()
}

// warnOfInvisibleEnd points out what a file with CRLF line ends, or a careless
// paste, leaves on a part of a key.
func warnOfInvisibleEnd(part, text string) {
	if strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) }) != text {
		display.Notef("warning: the %s %q starts or ends with a space or an invisible character, so it means another lock than without", part, text)
	}
}

// noteIfPattern is for a name under which nothing was found. instead is the command that takes a pattern.
func noteIfPattern(name, instead string) {
	if strings.ContainsAny(name, "*?") {
		display.Notef("%q is taken as one name: for a pattern, use '%s'", name, instead)
	}
}
