package roundabout

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/roundabout/internal/pb"
)

// Problem is something that stands against a worker.
type Problem struct {
	// ID stays the same for as long as it stands, until an alert takes its next step.
	ID     string
	Worker Ref
	// Kind is an alert's kind, or paused, overdue, unable or still_running.
	Kind, Message string
	// Trouble means that it ends a wait with WakeOnTrouble.
	Trouble bool
}

func (p Problem) String() string { return joinParts(p.Worker.String(), p.Kind, p.Message) }

func newProblem(ref Ref, kind, message string, trouble bool, identity ...any) Problem {
	sum := sha256.Sum256(fmt.Appendln(nil, ref.Owner, ref, kind, identity))
	return Problem{fmt.Sprintf("p-%x", sum[:6]), ref, kind, strings.TrimSuffix(message, ": "), trouble}
}

func alertProblem(ref Ref, alert *pb.Alert) Problem {
	message := alert.Message
	if alert.Action != "notify" {
		message += " (policy: " + alert.Action + ")"
	}
	trouble := !strings.HasPrefix(alert.Rule, "near_")
	return newProblem(ref, alert.Kind, message, trouble, alert.Rule, alert.Tool, alert.RaisedAtUs, alert.Action)
}

func problemsOf(w *pb.Worker) (found []Problem) {
	ref := refOf(w.Ref)
	for _, alert := range w.Alerts {
		found = append(found, alertProblem(ref, alert))
	}
	for _, command := range w.Commands {
		if w.Ending != nil && !w.Ending.Inferred {
			break
		}
		what := "the " + command.Kind + " by " + command.Actor + ": "
		if command.Unable != "" {
			found = append(found, newProblem(ref, "unable", "it cannot obey "+what+command.Unable, true, command.CommandId))
		}
		if command.Overdue && command.State != pb.CommandState_COMMAND_STATE_APPLIED {
			found = append(found, newProblem(ref, "overdue", "it has not acted on "+what+command.Reason, true, command.CommandId))
		}
	}
	if paused := w.Paused; paused != nil {
		message := "by " + paused.Actor
		if paused.WorkerId != ref.WorkerID {
			message += " on " + paused.WorkerId
		}
		found = append(found, newProblem(ref, "paused", message+": "+paused.Reason, paused.AlertKind != "", message, paused.Reason))
	}
	for _, call := range callsOf(w.StillRunning) {
		message := fmt.Sprintf("%s has not returned after %s", cmp.Or(call.Tool, "a model call"), call.Age.Round(100*time.Millisecond))
		found = append(found, newProblem(ref, "still_running", message, false, call.ID))
	}
	return found
}

// subtree keeps track of the problems of a wait's target and its descendants. Records only say
// where to look. What stands is always read from a worker's report.
type subtree map[Ref]*member

type member struct {
	parentID string
	standing []Problem
	// The last alert that was recorded since its report, and the one by which the sidecar ended it.
	alert, fatal Problem
	// An interrupted call may be left running at any later time.
	changed, interrupted bool
}

func (t subtree) member(ref Ref) *member {
	if t[ref] == nil {
		t[ref] = &member{}
	}
	return t[ref]
}

func (t subtree) takeReport(w *pb.Worker) {
	m := t.member(refOf(w.Ref))
	if w.Ending == nil || !wasEndedBySidecar(w) {
		m.fatal = Problem{}
	} else if m.alert.Trouble {
		m.fatal = m.alert
	}
	m.parentID, m.standing, m.alert, m.changed = w.ParentId, problemsOf(w), Problem{}, false
}

func wasEndedBySidecar(w *pb.Worker) bool {
	for _, command := range w.Commands {
		if command.Kind == "cancel" {
			return command.Actor == "sidecar"
		}
	}
	return w.Ending.Inferred
}

func (t subtree) takeRecord(record *pb.Record) {
	switch ref := refOf(record); {
	case record.GetAlert() != nil:
		t.member(ref).alert, t.member(ref).changed = alertProblem(ref, record.GetAlert()), true
	case record.GetStatus() != nil, record.GetCommand().GetPause() != nil, record.Type == "worker_failed":
		t.member(ref).changed = true
	case record.GetCommand().GetInterrupt() != nil:
		t.member(ref).interrupted = true
	}
}

// problems lists those of the top worker and its descendants, trouble first.
func (t subtree) problems(top Ref) (found []Problem) {
	isPause := func(p Problem) bool { return p.Kind == "paused" }
	for ref, m := range t {
		// A pause is listed once, for the highest worker that it holds.
		parent := t[Ref{ref.Owner, ref.RunID, m.parentID}]
		held := ref != top && parent != nil && slices.ContainsFunc(parent.standing, isPause)
		for _, problem := range m.standing {
			if !held || !isPause(problem) {
				found = append(found, problem)
			}
		}
		// The top worker's own outcome says why it ended.
		if ref != top && m.fatal.Trouble {
			found = append(found, m.fatal)
		}
	}
	rank := map[bool]int{true: 0, false: 1}
	slices.SortStableFunc(found, func(a, b Problem) int {
		return cmp.Or(rank[a.Trouble]-rank[b.Trouble], rank[a.Worker == top]-rank[b.Worker == top], cmp.Compare(a.Worker.WorkerID, b.Worker.WorkerID))
	})
	return found
}
