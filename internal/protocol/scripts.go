package protocol

import (
	"embed"
	"regexp"
	"strings"

	"github.com/holdfast-go/holdfast/internal/transport"
)

//go:embed lua
var sources embed.FS

var (
	acquireScript          = script("acquire")
	acquireBriefScript     = script("acquire_brief")
	releaseScript          = script("release")
	releaseBriefScript     = script("release_brief")
	releaseMigratingScript = script("release_migrating")
	renewScript            = script("renew")
	renewShareScript       = script("renew_share")
	batchScript            = script("batch")
	statusScript           = script("status")
	evictScript            = script("evict")
	adoptScript            = script("adopt")
	misfitScript           = script("misfit")
)

// One script cannot call another, and even defining a function takes time on every call. So what scripts share
// is pasted in: a line "--include NAME" stands for lua/lib/NAME.lua, and GRANT_VALUE for the lock key's value.
var (
	includeLine = regexp.MustCompile(`(?m)^ *--include \w+$`)
	grantValue  = regexp.MustCompile(`GRANT_VALUE\('(\w)', ([\w.]+), ([\w.]+), ([\w.]+)\)`)
)

func script(name string) *transport.Script {
	source := includeLine.ReplaceAllStringFunc(readLua(name), func(line string) string {
		return readLua("lib/" + strings.Fields(line)[1])
	})
	return transport.NewScript(grantValue.ReplaceAllString(source, `'`+valuePrefix+`$1:' .. $2 .. ':' .. $3 .. ':' .. $4`))
}

func readLua(name string) string {
	text, err := sources.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err)
	}
	return string(text)
}
