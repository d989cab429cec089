package holdfast

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// documentedOrder returns each file's rank in the architecture page's list. Files that a plus joins share one.
func documentedOrder(t *testing.T) map[string]int {
	page, err := os.ReadFile("docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	list := regexp.MustCompile(`(?s)\n1\. Errors and events.*?\n\n`).Find(page)
	ranks, rank := map[string]int{}, 0
	for _, match := range regexp.MustCompile(`(\+ )?.(\w+\.go)`).FindAllStringSubmatch(string(list), -1) {
		if match[1] == "" {
			rank++
		}
		ranks[match[2]] = rank
	}
	return ranks
}

func TestNoFileNeedsALaterOne(t *testing.T) {
	ranks := documentedOrder(t)
	names, _ := filepath.Glob("*.go")
	positions := token.NewFileSet()
	var files []*ast.File
	for _, name := range names {
		if name == "doc.go" || strings.HasSuffix(name, "_test.go") {
			continue
		}
		if ranks[name] == 0 {
			t.Errorf("the architecture page does not list %s", name)
		}
		file, err := parser.ParseFile(positions, name, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, file)
	}

	uses := map[*ast.Ident]types.Object{}
	checker := types.Config{Error: func(error) {}} // the imports are left unresolved
	_, _ = checker.Check("holdfast", positions, files, &types.Info{Uses: uses})
	if len(uses) < 1000 {
		t.Fatalf("only %d names were resolved", len(uses))
	}
	for use, object := range uses {
		at, declared := positions.Position(use.Pos()), positions.Position(object.Pos())
		if ranks[declared.Filename] > ranks[at.Filename] {
			t.Errorf("%s needs %s, of %s", at, use.Name, declared.Filename)
		}
	}
}
