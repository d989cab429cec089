// Service is a small shop that runs as any number of instances, and shows how holdfast's calls fit together.
//
//	go run ./examples/service
//	curl -X PUT localhost:8080/users/ann/orders/1
//	curl localhost:8080/ready
//
// It takes orders (http.go), adds them up in partitions that the instances divide (sales.go), migrates its data and
// writes a daily report (jobs.go). Its data is in the same Redis as its locks, and that is one server and no cluster,
// since a transaction here spans several slots.
//
// That server should keep its data over a restart, as with "appendonly yes": holdfast puts back locks, and nothing else.
// If it comes back empty, the shop logs an error, and opens again with no orders once the recovery window is over.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
)

type config struct {
	listen, redisURL string
	partitions       int
	recovery         *time.Duration // nil for the default
	checkpointEvery  time.Duration
}

type shop struct {
	config
	rdb   *redis.Client
	locks *holdfast.Client
}

func main() {
	var c config
	flag.StringVar(&c.listen, "listen", "127.0.0.1:8080", "the `address` to serve HTTP on")
	flag.StringVar(&c.redisURL, "redis", "", "the server's `URL`, as in redis://host:6379 (default: an embedded server)")
	flag.IntVar(&c.partitions, "partitions", 4, "how many partitions the sales go to; a deploy may raise it")
	flag.Func("recovery", "for tests: a recovery `window` other than the default, or 0 for none", func(text string) error {
		window, err := time.ParseDuration(text)
		c.recovery = &window
		return err
	})
	flag.DurationVar(&c.checkpointEvery, "checkpoint", 5*time.Second, "how often a partition's total is saved")
	flag.Parse()
	if c.partitions < 1 {
		log.Fatal("-partitions must be 1 or more")
	}
	if c.redisURL == "" {
		c.redisURL = startEmbeddedRedis()
	}
	if err := run(c); err != nil {
		log.Fatal(err)
	}
}

func run(c config) error {
	signalled, stopSignals := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stopSignals()

	redisOptions, err := redis.ParseURL(c.redisURL)
	if err != nil {
		return err
	}
	rdb := redis.NewClient(redisOptions)
	defer rdb.Close()

	options := []holdfast.ClientOption{holdfast.WithPrefix("lock:"), holdfast.WithLogger(slog.Default())}
	if c.recovery != nil {
		options = append(options, holdfast.WithRecovery(*c.recovery))
	}
	locks, err := holdfast.New(rdb, options...)
	if err != nil {
		return err
	}
	defer locks.Close()

	s := &shop{config: c, rdb: rdb, locks: locks}
	slog.Info("migrating")
	if err := retry(signalled, "migration", s.migrate); err != nil {
		return err
	}
	return s.serve(signalled)
}

// serve runs until a signal comes, or one of its parts fails.
func (s *shop) serve(signalled context.Context) error {
	listener, err := net.Listen("tcp", s.listen)
	if err != nil {
		return err
	}
	slog.Info("listening", "address", listener.Addr())
	server := &http.Server{Handler: s.routes(), ReadHeaderTimeout: 10 * time.Second}

	// No work has the signal's context: shutDown stops each part in its turn.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	failed := make(chan error, 3)
	go func() { failed <- server.Serve(listener) }()
	go func() { failed <- s.countSales(ctx) }()
	go func() { failed <- s.reportDaily(ctx) }()

	select {
	case <-signalled.Done():
	case err = <-failed:
	}
	return errors.Join(err, shutDown(server, s.locks))
}

func shutDown(server *http.Server, locks *holdfast.Client) error {
	// The requests finish first, since locks.Shutdown would cancel them.
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	requestsErr := server.Shutdown(ctx)

	// A limit of its own, so that a slow request leaves time for the last checkpoints.
	ctx, cancel = context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return errors.Join(requestsErr, locks.Shutdown(ctx))
}

// retry calls step until it succeeds or the service stops. So step must be safe to repeat.
func retry(ctx context.Context, what string, step func(context.Context) error) error {
	for {
		err := step(ctx)
		if err == nil || ctx.Err() != nil || errors.Is(err, holdfast.ErrClosed) {
			return err
		}
		slog.Warn("trying again", "step", what, "error", err)
		pause(ctx, time.Second)
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
