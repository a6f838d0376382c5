package roundabout

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"example.com/roundabout/internal/format"
	"example.com/roundabout/internal/pb"
	"example.com/roundabout/internal/values"
)

// Value is the JSON of a result, checkpoint or answer. It is nil if there was none.
type Value []byte

func valueOf(text string) Value {
	if text == "" {
		return nil
	}
	return Value(text)
}

// Decode is json.Unmarshal, except that a number in an interface becomes a json.Number, which
// keeps all its digits. A nil Value decodes as null.
func (v Value) Decode(into any) error { return values.Decode([]byte(v.String()), into) }

// MarshalJSON lets a Value be passed on as it is.
func (v Value) MarshalJSON() ([]byte, error) { return []byte(v.String()), nil }

func (v Value) String() string { return cmp.Or(string(v), "null") }

// Status is how a worker, or a wait on one, ended.
type Status string

// StatusTimedOut is the worker's own deadline if the Outcome is Finished, and otherwise the wait's.
const (
	StatusSuccess   Status = "success"
	StatusPartial   Status = "partial"
	StatusFailed    Status = "failed"
	StatusCancelled Status = "cancelled"
	StatusTimedOut  Status = "timed_out"
	StatusLeftEarly Status = "left_early"
	StatusQuestion  Status = "question"
	StatusTrouble   Status = "trouble"
)

// Outcome is how a worker, or a wait on one, ended.
type Outcome struct {
	Worker Ref
	Status Status
	// Finished is false when only the wait has ended, so that the worker can be supervised again.
	Finished bool
	// Value is the whole result, or the partial work of a worker that failed or was cancelled.
	Value              Value
	ErrorType, Message string
	Retryable          bool
	// UnfinishedTools are those of the calls that were still open.
	UnfinishedTools []string
	// Request is set with StatusQuestion.
	Request *OpenRequest
	// Problems stood against the worker and its descendants when the wait ended. Trouble is first.
	Problems []Problem
}

var (
	statuses = map[pb.Outcome]Status{
		pb.Outcome_OUTCOME_SUCCESS: StatusSuccess, pb.Outcome_OUTCOME_PARTIAL: StatusPartial,
		pb.Outcome_OUTCOME_CANCELLED: StatusCancelled, pb.Outcome_OUTCOME_TIMED_OUT: StatusTimedOut,
	}
	statusWords = map[Status]string{
		StatusSuccess: "succeeded", StatusPartial: "partly succeeded", StatusTimedOut: "timed out",
		StatusLeftEarly: "left early", StatusQuestion: "has a question", StatusTrouble: "is in trouble",
	}
	requestWords = map[string]string{"help": "needs help", "approval": "wants approval to call "}
)

func outcomeOf(record *pb.Record) Outcome {
	failed := record.GetEvent().GetFailed()
	return Outcome{
		Worker: refOf(record), Status: cmp.Or(statuses[record.Ending.GetOutcome()], StatusFailed), Finished: true,
		Value:     valueOf(cmp.Or(record.GetEvent().GetResult().GetValueJson(), failed.GetPartialJson())),
		ErrorType: failed.GetErrorType(), Message: failed.GetMessage(), Retryable: failed.GetRetryable(),
		UnfinishedTools: record.Ending.GetUnfinishedTools(),
	}
}

// Render lists one problem for each so many characters.
const problemChars = 100

// Render returns short text for a model, never longer than maxChars characters. Problems come first.
func (o Outcome) Render(maxChars int) string {
	head, errorType, what := o.Worker.String()+" "+cmp.Or(statusWords[o.Status], string(o.Status)), "", "Partial work"
	switch o.Status {
	case StatusFailed:
		errorType = o.ErrorType
	case StatusSuccess, StatusPartial:
		what = "Result"
	}
	lines := []string{joinParts(head, errorType, o.Message)}
	shown := min(len(o.Problems), max(1, maxChars/problemChars))
	for _, problem := range o.Problems[:shown] {
		lines = append(lines, problem.String())
	}
	if hidden := len(o.Problems) - shown; hidden > 0 {
		lines = append(lines, fmt.Sprintf("(%d more not shown)", hidden))
	}
	if o.Request != nil {
		lines = append(lines, o.Request.String())
	}
	if len(o.UnfinishedTools) > 0 {
		lines = append(lines, joinParts("Unfinished calls", strings.Join(o.UnfinishedTools, ", ")))
	}
	if text := o.Value.String(); text != "null" {
		_ = o.Value.Decode(&text) // A string reads better without its quotes; the rest stay JSON.
		lines = append(lines, joinParts(what, text))
	}
	// A long line leaves room for those after it.
	room := maxChars - len(lines) + 1
	for i, line := range lines {
		rest := utf8.RuneCountInString(strings.Join(lines[i+1:], ""))
		lines[i] = fit(line, max(room-rest, room/(len(lines)-i)))
		room -= utf8.RuneCountInString(lines[i])
	}
	return fit(strings.Join(lines, "\n"), maxChars)
}

func (o Outcome) String() string { return o.Render(2000) }

// OpenRequest is a question, a call for help or a call that awaits approval. Settle it with
// Client.Answer, Approve or Deny.
type OpenRequest struct {
	ID string
	// Worker is who asked.
	Worker Ref
	// Kind is "question", "help" or "approval".
	Kind, Text, Tool string
	Options          []string
	NeedsPerson      bool
}

func requestOf(asker Ref, open *pb.OpenRequest) *OpenRequest {
	return &OpenRequest{
		ID: open.RequestId, Worker: asker, Kind: strings.Replace(open.Kind, "permit", "approval", 1), Text: open.Text,
		Tool: open.Tool, Options: open.Options, NeedsPerson: open.Approval == pb.Approval_APPROVAL_PERSON,
	}
}

func (r *OpenRequest) String() string {
	head := fmt.Sprintf("%s %s%s (request %s)", r.Worker.WorkerID, cmp.Or(requestWords[r.Kind], "asks"), indent(r.Tool), r.ID)
	if len(r.Options) > 0 {
		return joinParts(head, r.Text+" Options: "+strings.Join(r.Options, ", "))
	}
	return joinParts(head, r.Text)
}

// CheckIn is a worker's current state.
type CheckIn struct {
	Worker Ref
	// State is not_started, pending, running, waiting, idle, lost, succeeded, failed or cancelled.
	State    string
	Elapsed  time.Duration
	Note     string
	Fraction *float64
	// OpenCalls has the oldest first.
	OpenCalls []OpenCall
	Alerts    []Alert
	Requests  []*OpenRequest
	// Its own totals, and those with all its descendants'.
	Totals, SubtreeTotals Totals
	// StillRunning has the calls that the agent has gone on without, or that outlast its ending.
	StillRunning []OpenCall
	// Paused means that its own pause, or an ancestor's, holds it before its next call.
	Paused   bool
	Problems []Problem
}

// OpenCall is a call of a tool or a model that has not ended.
type OpenCall struct {
	Tool, Model, Preview string
	Age                  time.Duration
	ID                   string
}

// Alert is a problem that the sidecar detected. Kind is stuck, loop, budget, deadline or lost.
type Alert struct{ Kind, Rule, Message, Action string }

// Totals is what a worker has used.
type Totals struct {
	// CostUSD is a lower bound while UnpricedTurns is above 0.
	CostUSD                                          float64
	Tokens, Turns, UnpricedTurns, Calls, FailedCalls int64
	// CostUSD is an estimate while EstimatedTurns is above 0. UnmeasuredTurns are the unpriced
	// ones that reported no usage, which make Tokens a lower bound.
	EstimatedTurns, UnmeasuredTurns int64
}

func checkInOf(w *pb.Worker) CheckIn {
	checkIn := CheckIn{
		Worker: refOf(w.Ref), State: strings.Replace(lowerName(w.State, "WORKER_STATE_"), "unspecified", "not_started", 1),
		Elapsed: time.Duration(w.ElapsedUs) * time.Microsecond, Note: w.Note, Fraction: w.Fraction,
		Totals: totalsOf(w.Totals), SubtreeTotals: totalsOf(w.SubtreeTotals),
		OpenCalls: callsOf(w.OpenCalls), StillRunning: callsOf(w.StillRunning), Paused: w.Paused != nil, Problems: problemsOf(w),
	}
	for _, alert := range w.Alerts {
		checkIn.Alerts = append(checkIn.Alerts, Alert{alert.Kind, alert.Rule, alert.Message, alert.Action})
	}
	for _, open := range w.OpenRequests {
		checkIn.Requests = append(checkIn.Requests, requestOf(checkIn.Worker, open))
	}
	return checkIn
}

func callsOf(open []*pb.OpenCall) (calls []OpenCall) {
	for _, call := range open {
		calls = append(calls, OpenCall{call.Tool, call.Model, call.Preview, time.Duration(call.AgeUs) * time.Microsecond, call.CallId})
	}
	return calls
}

func totalsOf(t *pb.Totals) Totals {
	return Totals{
		CostUSD: float64(t.GetCostMicroUsd()) / 1e6,
		Tokens:  t.GetInputTokens() + t.GetCacheReadTokens() + t.GetCacheWriteTokens() + t.GetOutputTokens(),
		Turns:   t.GetTurns(), UnpricedTurns: t.GetUnpricedTurns(), Calls: t.GetCalls(), FailedCalls: t.GetFailedCalls(),
		EstimatedTurns: t.GetEstimatedTurns(), UnmeasuredTurns: t.GetUnmeasuredTurns(),
	}
}

// joinParts appends each part that is not empty to head, after a colon.
func joinParts(head string, parts ...string) string {
	for _, part := range parts {
		if part != "" {
			head += ": " + indent(part)
		}
	}
	return head
}

// indent indents a worker's later lines, so that none can imitate a line of the report.
var indent = strings.NewReplacer("\r\n", "\n  ", "\n", "\n  ", "\r", "\n  ", "\u2028", "\n  ", "\u2029", "\n  ").Replace

func fit(text string, maxChars int) string {
	chars := []rune(text)
	if len(chars) <= maxChars {
		return text
	}
	if maxChars <= 0 {
		return ""
	}
	mark := "… [cut from " + format.Count(len(chars), "character") + "]"
	if maxChars < 4*len(mark) {
		mark = "…"
	}
	return string(chars[:maxChars-utf8.RuneCountInString(mark)]) + mark
}
