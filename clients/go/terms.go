package roundabout

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"example.com/roundabout/internal/pb"
	"example.com/roundabout/internal/values"
)

// childTerms is what a parent passes to a child, so that it holds even if the sidecar never had
// the spawn. Its JSON is the value of ROUNDABOUT_TERMS.
type childTerms struct {
	Name   string `json:"name"`
	Limits struct {
		CostMicroUSD *int64 `json:"cost_micro_usd,omitempty"`
		Tokens       *int64 `json:"tokens,omitempty"`
		Turns        *int64 `json:"turns,omitempty"`
		Calls        *int64 `json:"calls,omitempty"`
		TimeoutMs    *int64 `json:"timeout_ms,omitempty"`
	} `json:"limits"`
	// Grants has the names that were asked for, which may be those of grant sets. Nil means any.
	Grants []string `json:"grants,omitzero"`
	// The tools that need no permit until the sidecar sends terms.
	held           []string
	requireSidecar bool
}

func termsOfSpawn(spawned *pb.Spawned) childTerms {
	terms, asked := childTerms{Name: spawned.Name, Grants: grantsOf(spawned.Grants)}, spawned.Limits
	limits := &terms.Limits
	limits.CostMicroUSD, limits.Tokens, limits.Turns = asked.CostMicroUsd, asked.Tokens, asked.Turns
	limits.Calls, limits.TimeoutMs = asked.Calls, asked.TimeoutMs
	return terms
}

// restrict puts a child's start within its terms, which its own options can only make stricter.
// Only the sidecar can expand a grant set, so two lists of names cannot be merged here: it returns
// any grants that the client must enforce itself.
func (t childTerms) restrict(started *pb.Started) (ceiling []string) {
	started.Name = cmp.Or(values.Name(t.Name), started.Name)
	own, given := started.Limits, t.Limits
	started.Limits = &pb.Limits{
		CostMicroUsd: lowest(own.CostMicroUsd, given.CostMicroUSD), Tokens: lowest(own.Tokens, given.Tokens),
		Turns: lowest(own.Turns, given.Turns), Calls: lowest(own.Calls, given.Calls),
		TimeoutMs: lowest(own.TimeoutMs, given.TimeoutMs),
	}
	if started.Grants == nil && t.Grants != nil {
		started.Grants = &pb.Grants{Names: t.Grants}
	}
	if names := started.Grants.GetNames(); len(narrowest(names, t.Grants)) < len(names) {
		return t.Grants
	}
	return nil
}

func (t childTerms) env() []string {
	var grants string
	if t.held != nil {
		grants = values.Whole(t.held)
		if slices.Equal(t.Grants, t.held) {
			t.Grants = nil
		}
	}
	env := []string{"ROUNDABOUT_GRANTS=" + grants, "ROUNDABOUT_TERMS=" + values.Whole(t)}
	if t.requireSidecar {
		env = append(env, "ROUNDABOUT_REQUIRE_SIDECAR=1")
	}
	return env
}

func termsFromEnv() (terms childTerms, err error) {
	if text := os.Getenv("ROUNDABOUT_GRANTS"); text != "" && json.Unmarshal([]byte(text), &terms.held) != nil {
		return terms, fmt.Errorf("ROUNDABOUT_GRANTS must be a JSON list of names, not %q", text)
	}
	text, limits := cmp.Or(os.Getenv("ROUNDABOUT_TERMS"), "{}"), &terms.Limits
	outOfRange := func(limit *int64) bool { return limit != nil && (*limit < 0 || *limit > 1e15) }
	if json.Unmarshal([]byte(text), &terms) != nil ||
		slices.ContainsFunc([]*int64{limits.CostMicroUSD, limits.Tokens, limits.Turns, limits.Calls, limits.TimeoutMs}, outOfRange) {
		return terms, fmt.Errorf("ROUNDABOUT_TERMS must be a JSON object of a name and limits, not %q", text)
	}
	if terms.Grants == nil {
		terms.Grants = terms.held
	}
	return terms, nil
}

func envRequiresSidecar() (bool, error) {
	text := cmp.Or(os.Getenv("ROUNDABOUT_REQUIRE_SIDECAR"), "0")
	if text != "0" && text != "1" {
		return false, fmt.Errorf("ROUNDABOUT_REQUIRE_SIDECAR must be 1 or 0, not %q", text)
	}
	return text == "1", nil
}

// lowest returns the stricter of two limits, of which nil is none.
func lowest(a, b *int64) *int64 {
	if a == nil || b != nil && *b < *a {
		return b
	}
	return a
}

// narrowest intersects two lists of grants, of which nil allows everything.
func narrowest(a, b []string) []string {
	if a == nil {
		return slices.Clone(b)
	}
	return slices.DeleteFunc(slices.Clone(a), func(name string) bool { return b != nil && !slices.Contains(b, name) })
}

func grantsOf(grants *pb.Grants) []string {
	if grants == nil {
		return nil
	}
	return append([]string{}, grants.Names...)
}
