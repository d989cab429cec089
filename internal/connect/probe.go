package connect

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// probeTimeout is how long a server may take over its first answer.
const probeTimeout = 4 * time.Second

var errSilent = fmt.Errorf("no answer within %v", probeTimeout)

// greeting is what one server said of itself.
type greeting struct {
	index int
	mode  string // standalone, cluster or sentinel; empty if it would not say
	err   error
}

// Probe checks that enough servers answer, and replaces the seeds of a cluster
// with a cluster client. The library would ride out a server that is down,
// which at the start more likely means a wrong address.
func (b *Backend) Probe(ctx context.Context) error {
	first, err := b.greet(ctx)
	switch {
	case err != nil:
		return err
	case first.mode == "sentinel":
		return invalidf("%s is a Sentinel: add --sentinel with the master's name", b.Labels[first.index])
	case b.Quorum:
	case first.mode == "cluster":
		return b.joinCluster(ctx, first.index)
	case len(b.Clients) > 1:
		return invalidf("several servers need --sentinel or --quorum, unless they are nodes of one cluster")
	}
	return nil
}

// greet returns as soon as one server has answered, or a majority of a quorum.
func (b *Backend) greet(ctx context.Context) (greeting, error) {
	needed := 1
	if b.Quorum {
		needed = len(b.Clients)/2 + 1
	}
	greetings := make(chan greeting, len(b.Clients))
	failures := make([]error, len(b.Clients))
	for i, client := range b.Clients {
		go func() {
			mode, err := inTime(ctx, func() (string, error) { return serverMode(ctx, client) })
			greetings <- greeting{i, mode, err}
		}()
	}
	for range b.Clients {
		select {
		case answer := <-greetings:
			failures[answer.index] = answer.err
			if answer.err == nil {
				needed--
			}
			if needed == 0 {
				return answer, nil
			}
		case <-ctx.Done():
			return greeting{}, ctx.Err()
		}
	}
	if ctx.Err() != nil {
		return greeting{}, ctx.Err()
	}
	return greeting{}, b.unreachable(failures)
}

// inTime gives a request probeTimeout.
func inTime[T any](ctx context.Context, request func() (T, error)) (T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, probeTimeout, errSilent)
	defer cancel()
	answer, err := retry.Interruptibly(ctx, request)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return answer, err
}

// serverMode asks with HELLO, which no ACL can forbid.
func serverMode(ctx context.Context, client redis.UniversalClient) (string, error) {
	hello := redis.NewMapStringInterfaceCmd(ctx, "hello")
	err := client.Process(ctx, hello)
	if redis.HasErrorPrefix(err, "unknown command") || redis.HasErrorPrefix(err, "wrong number of arguments") {
		return "", nil // a proxy, or the embedded server
	}
	mode, _ := hello.Val()["mode"].(string)
	return mode, err
}

func hungUp(err error) bool {
	var network *net.OpError
	return errors.Is(err, io.EOF) || errors.As(err, &network) && network.Op != "dial" && !network.Timeout()
}

func (b *Backend) unreachable(failures []error) error {
	var reasons []string
	for i, err := range failures {
		var dial *net.OpError
		if errors.As(err, &dial) && b.Sentinel == "" {
			err = dial.Err // without the address once more
		}
		if err != nil {
			reasons = append(reasons, fmt.Sprintf("%s (from %s): %v", b.Labels[i], b.source, err))
		}
	}
	cause := errors.Join(failures...)
	fault := &store.Fault{Err: cause, Permanent: slices.ContainsFunc(failures, transport.IsPermanent)} // for retry.MayPass
	return &Error{
		text:   "cannot use Redis at " + strings.Join(reasons, "; "),
		Hint:   b.remedy(cause),
		causes: []error{holdfast.ErrUnavailable, fault},
	}
}

func (b *Backend) remedy(err error) string {
	var certificate *tls.CertificateVerificationError
	var notTLS tls.RecordHeaderError
	var refusal redis.Error
	switch {
	case redis.IsAuthError(err) && b.Password != nil:
		return "Check the password file: all of it counts but a final line end. A user's name goes in the URL, as in redis://USER@HOST."
	case redis.IsAuthError(err):
		return "Give the right credentials, as in redis://USER:PASSWORD@HOST or redis://:PASSWORD@HOST, or with --password-file."
	case errors.As(err, &certificate):
		return "Use a host name that the server's certificate has, and give its authority with --tls-ca."
	case redis.IsPermissionError(err):
		return "On a cluster, the user must see its nodes: allow +cluster|slots."
	case errors.As(err, &notTLS), b.usesTLS && errors.Is(err, errSilent): // Redis takes a handshake for an unfinished line
		return "If the server does not speak TLS, use redis:// and no --tls flag, or the port on which it has TLS."
	case b.Sentinel != "":
		return "Check the Sentinels' addresses and the master's name."
	case hungUp(err) && b.usesTLS:
		return "The server hung up. It may want --tls-cert and --tls-key. If it does not speak TLS, use redis:// and no --tls flag."
	case hungUp(err):
		return "The server hung up. If it speaks TLS, use rediss://. A proxy must answer HELLO, if only with an error, which twemproxy does not."
	case errors.As(err, &refusal):
		return ""
	}
	return "Name a running server with --redis or HOLDFAST_REDIS, or start one: 'redis-server', or 'holdfast serve' to try things."
}
