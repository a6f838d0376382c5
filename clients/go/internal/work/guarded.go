package work

import (
	"regexp"
	"slices"
	"strings"

	"example.com/roundabout/internal/pb"
)

// Guarded is the set of tools that policy wants a permit for.
type Guarded struct {
	names map[string]bool
	globs []*regexp.Regexp
}

var wildcards = strings.NewReplacer(`\*`, `.*`, `\?`, `.`)

func guardedBy(welcome *pb.Welcome) Guarded {
	guarded := Guarded{names: map[string]bool{}}
	for _, tool := range welcome.Tools {
		guarded.names[tool.Name] = tool.Permit
	}
	for _, glob := range welcome.GuardedTools {
		// Not path.Match, whose wildcards stop at a slash.
		pattern := `(?s)^` + wildcards.Replace(regexp.QuoteMeta(glob)) + `$`
		guarded.globs = append(guarded.globs, regexp.MustCompile(pattern))
	}
	return guarded
}

// Has reports whether a call of the tool needs a permit.
func (g Guarded) Has(tool string) bool {
	return g.names[tool] || slices.ContainsFunc(g.globs, func(glob *regexp.Regexp) bool { return glob.MatchString(tool) })
}
