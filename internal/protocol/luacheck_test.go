//go:build luacheck

package protocol

import (
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast-go/holdfast/internal/transport"
)

func TestAssembledScriptsPassLuacheck(t *testing.T) {
	files, err := fs.Glob(sources, "lua/*.lua")
	mustSucceed(t, err)
	dir := t.TempDir()
	for _, file := range files {
		name := path.Base(file)
		source := transport.NewScript(assemble(strings.TrimSuffix(name, ".lua"))).Source()
		mustSucceed(t, os.WriteFile(filepath.Join(dir, name), []byte(source), 0o600))
	}
	luacheck := exec.Command("luacheck", "--std", "lua51", "--codes", "--quiet", "--max-line-length", "130", dir, "--read-globals", "redis", "KEYS", "ARGV")
	if output, err := luacheck.CombinedOutput(); err != nil {
		t.Fatalf("luacheck (Debian's lua-check): %v\n%s", err, output)
	}
}
