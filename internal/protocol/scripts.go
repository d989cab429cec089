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
	batchClusterScript     = script("batch_cluster")
	renewBatchScript       = script("renew_batch")
	forgetScript           = script("forget")
	sweepScript            = script("sweep")
	statusScript           = script("status")
	evictScript            = script("evict")
	adoptScript            = script("adopt")
	restoreScript          = script("restore")
	startedScript          = script("started")
	misfitScript           = script("misfit")
)

// One script cannot call another, and even defining a function takes time on every call. So what scripts share
// is pasted in: a line "--include NAME" stands for lua/lib/NAME.lua, GRANT_VALUE for the lock key's value, and
// IS_PRIMARY for a test of the server's replication id.
var (
	includeLine = regexp.MustCompile(`(?m)^ *--include \w+$`)
	grantValue  = regexp.MustCompile(`GRANT_VALUE\('(\w)', ([\w.]+), ([\w.]+), ([\w.]+)\)`)
	isPrimary   = regexp.MustCompile(`IS_PRIMARY\((\w+)\)`)
)

func script(name string) *transport.Script {
	source := grantValue.ReplaceAllString(expand(name), `'`+valuePrefix+`$1:' .. $2 .. ':' .. $3 .. ':' .. $4`)
	source = isPrimary.ReplaceAllString(source, `string.find(tostring(redis.pcall('INFO', 'replication')), 'master_replid:' .. $1, 1, true)`)
	return transport.NewScript(source)
}

func expand(name string) string {
	return includeLine.ReplaceAllStringFunc(readLua(name), func(line string) string { return expand("lib/" + strings.Fields(line)[1]) })
}

func readLua(name string) string {
	text, err := sources.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err)
	}
	return string(text)
}
