package protocol

import (
	"embed"
	"strings"

	"github.com/holdfast-go/holdfast/internal/transport"
)

//go:embed lua
var sources embed.FS

var (
	acquireScript          = script("acquire")
	releaseScript          = script("release")
	releaseMigratingScript = script("release_migrating")
	renewScript            = script("renew")
	takeScript             = wordScript("take")
	freeScript             = wordScript("free")
	sharesScript           = script("shares")
	manyScript             = script("many")
	manyClusterScript      = script("many_cluster")
	renewBatchScript       = script("renew_batch")
	adoptScript            = script("adopt")
	adoptManyScript        = script("adopt_many")
	windowScript           = script("window")
	statusScript           = script("status")
	evictScript            = script("evict")
	forgetScript           = script("forget")
	sweepScript            = script("sweep")
	wrongTypeScript        = script("wrong_type")
)

// script is called as every program starts, and so does without regular expressions, which are slow.
func script(name string) *transport.Script { return transport.NewScript(forServer(assemble(name))) }

func wordScript(name string) *transport.Script {
	return transport.NewWordScript(forServer(assemble(name)))
}

// forServer leaves out comment lines and indentation. They are half of a script, which a client may have to send on a
// link that is already full.
func forServer(source string) string {
	var kept strings.Builder
	for line := range strings.Lines(source) {
		line = strings.TrimLeft(line, " ")
		if !strings.HasPrefix(line, "--") {
			kept.WriteString(line)
		}
	}
	return kept.String()
}

// One script cannot call another, so what they share is pasted in: a line "--include NAME" stands for the definitions
// in lua/lib/NAME.lua. Even defining a function takes time on every call, so a script goes in stages, and includes
// a library only when it has got past the stages that can do without.
func assemble(name string) string {
	var whole strings.Builder
	for line := range strings.Lines(readLua(name)) {
		if included, ok := strings.CutPrefix(line, "--include "); ok {
			line = library(strings.TrimSpace(included))
		}
		whole.WriteString(line)
	}
	return whole.String()
}

func library(name string) string {
	// No script uses all of a library, and a library's parameters may be named as a script's arguments are.
	const notForLibraries = "211 231 431 432"
	return "-- luacheck: push ignore " + notForLibraries + "\n" + assemble("lib/"+name) + "-- luacheck: pop\n"
}

func readLua(name string) string {
	text, err := sources.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err)
	}
	return string(text)
}
