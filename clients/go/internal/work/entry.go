package work

import (
	"cmp"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"example.com/roundabout/internal/pb"
)

const (
	// Go's approximate memory overhead for one event.
	overheadBytes     = 500
	smallPayloadBytes = 256
)

var payloads = []protoreflect.Name{"task", "args_json", "result_json", "message", "traceback", "prompt", "reply"}

// Entry is an event that awaits its receipt.
type Entry struct {
	// Receipt is nil until the sidecar has settled the event.
	Receipt *pb.Receipt
	// Shed means that it was dropped from a full buffer.
	Shed bool

	attempt *Attempt
	// Replaced but never changed, since gRPC reads it outside the lock.
	event *pb.Event
	size  int
	sent  bool
}

func newEntry(attempt *Attempt, seq uint64, timeUS int64, event *pb.Event) *Entry {
	event.Owner, event.RunId, event.WorkerId = attempt.Ref.Owner, attempt.Ref.RunId, attempt.Ref.WorkerId
	event.Attempt, event.Seq, event.TimeUs = attempt.ID, seq, timeUS
	return &Entry{attempt: attempt, event: event, size: proto.Size(event) + overheadBytes}
}

// Stored reports whether the event is on the sidecar's disk.
func (e *Entry) Stored() bool {
	status := e.Receipt.GetStatus()
	return status == pb.ReceiptStatus_RECEIPT_STATUS_STORED || status == pb.ReceiptStatus_RECEIPT_STATUS_DUPLICATE
}

// Progress wraps a Progress in its Event.
func Progress(progress *pb.Progress) *pb.Event {
	return &pb.Event{Kind: &pb.Event_Progress{Progress: progress}}
}

func (e *Entry) progress() *pb.Progress { return e.event.GetProgress() }
func (e *Entry) isStarted() bool        { return e.progress().GetStarted() != nil }
func (e *Entry) isEnding() bool         { return e.event.GetResult() != nil || e.event.GetFailed() != nil }

func (e *Entry) call() (id string, starts, ends bool) { return callOf(e.event) }

// callOf says which call the event starts or ends, if any.
func callOf(event *pb.Event) (id string, starts, ends bool) {
	switch it := event.GetProgress().GetDetail().(type) {
	case *pb.Progress_ToolStarted:
		return it.ToolStarted.CallId, true, false
	case *pb.Progress_ModelStarted:
		return it.ModelStarted.CallId, true, false
	case *pb.Progress_ToolCompleted:
		return it.ToolCompleted.CallId, false, true
	case *pb.Progress_ToolFailed:
		return it.ToolFailed.CallId, false, true
	case *pb.Progress_ModelEnded:
		return it.ModelEnded.CallId, false, true
	}
	return "", false, false
}

// count is how many of the worker's events this entry represents.
func (e *Entry) count() int { return max(1, int(e.progress().GetOmitted().GetEvents())) }

// strip drops large payloads whole, since a cut could leave half a secret that redaction would miss.
func (e *Entry) strip() {
	event := proto.CloneOf(e.event)
	detail := event.ProtoReflect()
	detail = detail.Get(detail.WhichOneof(detail.Descriptor().Oneofs().ByName("kind"))).Message()
	if event.GetProgress() != nil {
		detail = detail.Get(detail.WhichOneof(detail.Descriptor().Oneofs().ByName("detail"))).Message()
	}
	for _, name := range payloads {
		field := detail.Descriptor().Fields().ByName(name)
		if field != nil && len(detail.Get(field).String()) > smallPayloadBytes {
			detail.Clear(field)
		}
	}
	e.event, e.size = event, proto.Size(event)+overheadBytes
}

// tally adds an entry's counts and usage to an Omitted.
func tally(total *pb.Omitted, e *Entry) {
	total.Events += int64(e.count())
	switch it := e.progress().GetDetail().(type) {
	case *pb.Progress_Omitted:
		total.Calls += it.Omitted.Calls
		total.FailedCalls += it.Omitted.FailedCalls
		total.Turns += it.Omitted.Turns
		for _, usage := range it.Omitted.Usage {
			addUsage(total, usage, usage.Turns)
		}
	case *pb.Progress_ModelEnded:
		total.Turns++
		// A call that failed before it used anything is not an unmeasured one.
		if usage := cmp.Or(it.ModelEnded.Usage, &pb.Usage{}); isMeasured(usage) || it.ModelEnded.Error == "" {
			addUsage(total, usage, 1)
		}
	case *pb.Progress_ToolCompleted:
		total.Calls++
		addCost(total, it.ToolCompleted.CostMicroUsd)
	case *pb.Progress_ToolFailed:
		total.Calls++
		total.FailedCalls++
		addCost(total, it.ToolFailed.CostMicroUsd)
	}
}

func addCost(total *pb.Omitted, cost *int64) {
	if cost != nil {
		addUsage(total, &pb.Usage{CostMicroUsd: cost}, 0)
	}
}

func isMeasured(usage *pb.Usage) bool {
	return usage.CostMicroUsd != nil || usage.InputTokens+usage.CacheReadTokens+usage.CacheWriteTokens+usage.OutputTokens > 0
}

func pricedAlike(a, b *pb.Usage) bool {
	return a.Model == b.Model && a.Provider == b.Provider && a.ServiceTier == b.ServiceTier && a.Estimated == b.Estimated &&
		(a.CostMicroUsd == nil) == (b.CostMicroUsd == nil) && isMeasured(a) == isMeasured(b)
}

func addUsage(total *pb.Omitted, usage *pb.Usage, turns int64) {
	for _, sum := range total.Usage {
		if pricedAlike(sum, usage) {
			sum.Turns += turns
			sum.InputTokens += usage.InputTokens
			sum.CacheReadTokens += usage.CacheReadTokens
			sum.CacheWriteTokens += usage.CacheWriteTokens
			sum.CacheWrite_1HTokens += usage.CacheWrite_1HTokens
			sum.OutputTokens += usage.OutputTokens
			if sum.CostMicroUsd != nil {
				*sum.CostMicroUsd += *usage.CostMicroUsd
			}
			return
		}
	}
	first := proto.CloneOf(usage)
	first.Turns = turns
	total.Usage = append(total.Usage, first)
}
