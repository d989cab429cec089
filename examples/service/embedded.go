package main

import (
	"log"
	"log/slog"

	"github.com/holdfast-go/holdfast/internal/embedded"
)

// startEmbeddedRedis lets the example run with nothing installed. The server lasts as long as the process.
// Leave this file, and its call in main, out of a copy: its import is internal to holdfast.
func startEmbeddedRedis() (url string) {
	server, err := embedded.Start("127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	url = "redis://" + server.Addr()
	slog.Info("started an embedded server, which further instances can share", "redis", url)
	return url
}
