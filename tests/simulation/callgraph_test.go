package simulation

import (
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// A callGraph says what each function and variable of this package refers to, as the compiler sees it.
type callGraph struct {
	own      *types.Package
	importer types.Importer
	refersTo map[types.Object][]types.Object
}

func checkTypes(t *testing.T) *callGraph {
	positions := token.NewFileSet()
	paths, err := filepath.Glob("*.go")
	if err != nil {
		t.Fatal(err)
	}
	var files []*ast.File
	for _, path := range paths {
		file, err := parser.ParseFile(positions, path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, file)
	}

	g := &callGraph{importer: importer.ForCompiler(positions, "gc", compiledImports(t, files)), refersTo: map[types.Object][]types.Object{}}
	info := &types.Info{Defs: map[*ast.Ident]types.Object{}, Uses: map[*ast.Ident]types.Object{}}
	if g.own, err = (&types.Config{Importer: g.importer}).Check("simulation", positions, files, info); err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		for node := range ast.Preorder(file) {
			switch declaration := node.(type) {
			case *ast.FuncDecl:
				g.add(info, declaration.Name, declaration)
			case *ast.ValueSpec:
				for _, name := range declaration.Names {
					g.add(info, name, declaration)
				}
			}
		}
	}
	return g
}

// compiledImports finds what the files import in Go's build cache.
func compiledImports(t *testing.T, files []*ast.File) importer.Lookup {
	list := exec.CommandContext(t.Context(), "go", "list", "-export", "-f", "{{.ImportPath}} {{.Export}}")
	list.Stderr = t.Output()
	for _, file := range files {
		for _, imported := range file.Imports {
			list.Args = append(list.Args, strings.Trim(imported.Path.Value, `"`))
		}
	}
	output, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	compiled := map[string]string{}
	for line := range strings.Lines(string(output)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		compiled[path] = file
	}
	return func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) }
}

func (g *callGraph) add(info *types.Info, name *ast.Ident, declaration ast.Node) {
	declared := info.Defs[name]
	for node := range ast.Preorder(declaration) {
		if ident, ok := node.(*ast.Ident); ok && info.Uses[ident] != nil {
			g.refersTo[declared] = append(g.refersTo[declared], info.Uses[ident])
		}
	}
}

// reachedFrom returns all that these functions refer to, directly or not.
func (g *callGraph) reachedFrom(functions ...string) map[types.Object]bool {
	reached := map[types.Object]bool{}
	var visit func(types.Object)
	visit = func(object types.Object) {
		if reached[object] {
			return
		}
		reached[object] = true
		for _, next := range g.refersTo[object] {
			visit(next)
		}
	}
	for _, name := range functions {
		visit(g.own.Scope().Lookup(name))
	}
	return reached
}

type exportedCall struct {
	name     string // as a verb gives it
	function *types.Func
}

// exportedCalls returns the functions and methods of the library and of shards, other than those of errors.
func (g *callGraph) exportedCalls(t *testing.T) (calls []exportedCall) {
	const library = "github.com/holdfast-go/holdfast"
	for path, prefix := range map[string]string{library: "", library + "/shards": "shards."} {
		imported, err := g.importer.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range where(imported.Scope().Names(), token.IsExported) {
			switch object := imported.Scope().Lookup(name).(type) {
			case *types.Func:
				calls = append(calls, exportedCall{prefix + name, object})
			case *types.TypeName:
				if types.IsInterface(object.Type()) || strings.HasSuffix(name, "Error") {
					continue
				}
				for selection := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
					if method := selection.Obj().(*types.Func); method.Exported() {
						calls = append(calls, exportedCall{prefix + name + "." + method.Name(), method})
					}
				}
			}
		}
	}
	if len(calls) == 0 {
		t.Fatal("the library exports nothing")
	}
	return calls
}
