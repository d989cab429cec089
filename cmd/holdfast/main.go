// Holdfast runs commands under distributed locks on Redis, as flock(1) does
// under file locks. See "holdfast help".
package main

import (
	"github.com/holdfast-go/holdfast/internal/cli"
	"github.com/holdfast-go/holdfast/internal/process"
)

// version is set by release builds, with -ldflags "-X main.version=...".
var version string

func main() {
	process.RunHelper()
	cli.Main(version).Exit()
}
