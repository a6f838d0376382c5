package roundabout

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"example.com/roundabout/internal/pb"
	"example.com/roundabout/internal/values"
)

// Ref names a worker. Supervisors may leave out Owner and RunID where the rest is unambiguous.
type Ref struct{ Owner, RunID, WorkerID string }

// ParseRef reads "RUN/WORKER" or a bare worker id.
func ParseRef(text string) Ref {
	if run, worker, found := strings.Cut(text, "/"); found {
		return Ref{RunID: run, WorkerID: worker}
	}
	return Ref{WorkerID: text}
}

func (r Ref) String() string { return strings.TrimPrefix(r.RunID+"/"+r.WorkerID, "/") }

func (r Ref) proto() *pb.WorkerRef {
	return &pb.WorkerRef{Owner: values.Text(r.Owner), RunId: values.Text(r.RunID), WorkerId: values.Text(r.WorkerID)}
}

// refOf reads a WorkerRef or a Record.
func refOf(it interface {
	GetOwner() string
	GetRunId() string
	GetWorkerId() string
}) Ref {
	return Ref{it.GetOwner(), it.GetRunId(), it.GetWorkerId()}
}

// Spec describes a worker to run or spawn. Every field is optional.
type Spec struct {
	Task string
	// Name is the sort of worker, such as "researcher". Policy is set by name, so keep names few.
	Name   string
	Labels map[string]string
	// Ids are 1 to 128 of A-Za-z0-9_.:- and come from the enclosing worker, or else from the
	// environment. Worker and run ids are otherwise random. Spawn takes only WorkerID.
	Owner, RunID, WorkerID, ParentID string
	Limits                           Limits
	// Grants names the tools, or policy's grant sets, that it may call. Nil means whatever its
	// parent and policy allow, and empty means none.
	Grants []string
	// Subscribe chooses what Messages brings. Nil means a summary of the worker's children.
	// Spawn does not take it.
	Subscribe *Subscription
	// RequireSidecar refuses its calls, and its descendants', while no sidecar can be reached.
	// ROUNDABOUT_REQUIRE_SIDECAR=1 sets it for every worker.
	RequireSidecar bool
}

// Limits are ceilings for a worker and its descendants together. Nil means no limit.
type Limits struct {
	BudgetUSD                     *float64
	MaxTokens, MaxTurns, MaxCalls *int
	// Timeout is how long an attempt may take. Zero means no limit.
	Timeout time.Duration
}

func (l Limits) proto() (*pb.Limits, error) {
	var problems []error
	count := func(field string, limit *int) *int64 {
		if limit == nil {
			return nil
		}
		if *limit < 0 || int64(*limit) > 1e15 {
			problems = append(problems, fmt.Errorf("Limits.%s must be from 0 to 1e15, not %d", field, *limit))
		}
		return new(int64(*limit))
	}
	limits := &pb.Limits{Tokens: count("MaxTokens", l.MaxTokens), Turns: count("MaxTurns", l.MaxTurns), Calls: count("MaxCalls", l.MaxCalls)}
	if budget := l.BudgetUSD; budget != nil {
		if !(0 <= *budget && *budget <= 1e9) {
			problems = append(problems, fmt.Errorf("Limits.BudgetUSD must be from 0 to 1e9, not %v", *budget))
		}
		limits.CostMicroUsd = new(microUSD(*budget))
	}
	if l.Timeout < 0 {
		problems = append(problems, errors.New("Limits.Timeout cannot be negative"))
	} else if l.Timeout > 0 {
		limits.TimeoutMs = new(milliseconds(l.Timeout))
	}
	return limits, errors.Join(problems...)
}

// Subscription chooses among the records of a worker's subtree.
type Subscription struct {
	// Depth is 0 for the worker's own records, 1 for its children's too, and -1 for all.
	Depth int32
	// Detailed adds notes and calls to starts, endings, requests and alerts.
	Detailed bool
	// These are globs. Exclusion wins.
	IncludeTypes, ExcludeTypes, IncludeTools, ExcludeTools []string
}

var (
	idPattern  = regexp.MustCompile(`^[A-Za-z0-9_.:-]{1,128}$`)
	workerIDMu sync.Mutex
)

func randomID(prefix string) string {
	var id [8]byte
	_, _ = rand.Read(id[:]) // It never fails.
	return prefix + hex.EncodeToString(id[:])
}

// inherit fills in missing ids, and returns the terms that the worker was spawned with.
func (s *Spec) inherit(parent *Worker) (given childTerms, err error) {
	if parent != nil {
		s.Owner, s.RunID = cmp.Or(s.Owner, parent.ref.Owner), cmp.Or(s.RunID, parent.ref.RunID)
		if s.Owner == parent.ref.Owner && s.RunID == parent.ref.RunID {
			s.ParentID = cmp.Or(s.ParentID, parent.ref.WorkerID)
		}
		if s.ParentID == parent.ref.WorkerID {
			given = parent.termsOfChild(s.WorkerID)
		}
		given.requireSidecar = given.requireSidecar || parent.requireSidecar
	} else {
		s.Owner = cmp.Or(s.Owner, os.Getenv("ROUNDABOUT_OWNER"))
		run, parentID := os.Getenv("ROUNDABOUT_RUN_ID"), os.Getenv("ROUNDABOUT_PARENT_ID")
		spawnedID := os.Getenv("ROUNDABOUT_WORKER_ID")
		if s.RunID == "" || run == "" || s.RunID == run {
			s.RunID, s.ParentID = cmp.Or(s.RunID, run), cmp.Or(s.ParentID, parentID)
			if s.WorkerID == "" {
				s.WorkerID = claimWorkerID()
			}
		}
		if parentID != "" && s.ParentID == parentID {
			given, err = termsFromEnv()
		}
		if spawnedID == "" || s.WorkerID != spawnedID {
			given.Name = ""
		}
	}
	s.RunID, s.WorkerID = cmp.Or(s.RunID, randomID("r-")), cmp.Or(s.WorkerID, randomID("w-"))
	return given, err
}

// claimWorkerID reads and unsets the variable: reusing the id would supersede this worker.
func claimWorkerID() string {
	workerIDMu.Lock()
	defer workerIDMu.Unlock()
	defer os.Unsetenv("ROUNDABOUT_WORKER_ID")
	return os.Getenv("ROUNDABOUT_WORKER_ID")
}

// started validates the Spec. Unlike an agent's data, which is coerced, a bad option is an error.
func (s *Spec) started() (*pb.Started, error) {
	var problems []error
	check := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	for field, id := range map[string]string{"Owner": s.Owner, "RunID": s.RunID, "WorkerID": s.WorkerID, "ParentID": s.ParentID} {
		check(id == "" || idPattern.MatchString(id), "%s must be 1 to 128 characters of A-Za-z0-9_.:-, not %q", field, id)
	}
	check(s.WorkerID != s.ParentID, "worker %q cannot be its own parent", s.WorkerID)
	names := func(field string, list []string, most int) []string {
		check(len(list) <= most, "%s has %d entries; the limit is %d", field, len(list), most)
		for _, name := range list {
			check(name != "" && name == values.Name(name), "each of %s must be 1 to 256 bytes of UTF-8, not %q", field, name)
		}
		return slices.Clone(list)
	}
	limits, err := s.Limits.proto()
	problems = append(problems, err)
	started := &pb.Started{Task: values.Text(s.Task), Name: values.Name(s.Name), ParentId: s.ParentID, Labels: map[string]string{}, Limits: limits}
	check(len(s.Labels) <= 64, "Labels has %d entries; the limit is 64", len(s.Labels))
	for key, value := range s.Labels {
		key, value = values.Text(key), values.Text(value)
		check(key != "" && len(key) <= 256 && len(value) <= 1024, "label %q: a name has 1 to 256 bytes, and a value up to 1,024", key)
		started.Labels[key] = value
	}
	if s.Grants != nil {
		started.Grants = &pb.Grants{Names: names("Grants", s.Grants, 1024)}
	}
	if it := s.Subscribe; it != nil {
		check(it.Depth >= -1, "Subscribe.Depth must be -1 or more, not %d", it.Depth)
		started.Subscription = &pb.Filter{
			Depth:        new(it.Depth),
			IncludeTypes: names("IncludeTypes", it.IncludeTypes, 64), ExcludeTypes: names("ExcludeTypes", it.ExcludeTypes, 64),
			IncludeTools: names("IncludeTools", it.IncludeTools, 64), ExcludeTools: names("ExcludeTools", it.ExcludeTools, 64),
		}
		if it.Detailed {
			started.Subscription.Verbosity = pb.Verbosity_VERBOSITY_DETAILED
		}
	}
	return started, errors.Join(problems...)
}

func microUSD(dollars float64) int64 { return int64(math.Round(dollars * 1e6)) }

// milliseconds never rounds a positive duration to 0, which would mean the default.
func milliseconds(d time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return max(1, d.Milliseconds())
}

// lowerName turns an enum's value, such as WORKER_STATE_IDLE, into "idle".
func lowerName(value fmt.Stringer, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(value.String(), prefix))
}
