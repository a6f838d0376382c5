package roundabout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// declared lists a file's names, with each field and method as TYPE.NAME.
func declared(file *ast.File) (names []string) {
	add := func(prefix string, idents ...*ast.Ident) {
		for _, ident := range idents {
			names = append(names, prefix+ident.Name)
		}
	}
	var owner string
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.ValueSpec:
			add("", node.Names...)
		case *ast.Field:
			add(owner, node.Names...)
		case *ast.FuncDecl:
			if node.Recv == nil {
				add("", node.Name)
			} else if pointer, ok := node.Recv.List[0].Type.(*ast.StarExpr); ok {
				add(pointer.X.(*ast.Ident).Name+".", node.Name)
			} else {
				add(node.Recv.List[0].Type.(*ast.Ident).Name+".", node.Name)
			}
		case *ast.TypeSpec:
			add("", node.Name)
			owner = node.Name.Name + "."
			return true
		default:
			return true
		}
		return false
	})
	return names
}

func TestPublicNamesAreTheReleasedOnes(t *testing.T) {
	var public []string
	paths, _ := filepath.Glob("*.go")
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range declared(file) {
			if owner, member, _ := strings.Cut(name, "."); ast.IsExported(owner) && (member == "" || ast.IsExported(member)) {
				public = append(public, name)
			}
		}
	}
	listed, err := os.ReadFile("released-names.txt")
	if err != nil {
		t.Fatal(err)
	}
	released := strings.Fields(string(listed))
	for _, name := range released {
		if !slices.Contains(public, name) {
			t.Errorf("%s was released, and must keep working", name)
		}
	}
	for _, name := range public {
		if !slices.Contains(released, name) {
			t.Errorf("%s is new: list it in released-names.txt", name)
		}
	}
}
