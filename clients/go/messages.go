package roundabout

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"example.com/roundabout/internal/format"
	"example.com/roundabout/internal/pb"
)

const (
	maxUnread      = 10_000
	maxUnreadBytes = 32 << 20
)

// Message is a steer, or a record about the worker or a descendant.
type Message struct {
	// Kind is "steer", "question", "help", "approval", "ending", or else the record's type.
	// A message of the kind "dropped" says how many were lost by being left unread.
	Kind string
	// Worker is whom it is about.
	Worker      Ref
	Actor, Text string
	// Request is set on a question, a call for help or an approval, and Outcome on an ending.
	Request *OpenRequest
	Outcome *Outcome
}

// String renders the message for a model.
func (m Message) String() string {
	switch {
	case m.Outcome != nil:
		return m.Outcome.String()
	case m.Request != nil:
		return m.Request.String()
	case m.Kind == "steer":
		return fmt.Sprintf("Message from %s: %s", m.Actor, indent(m.Text))
	}
	what := strings.ReplaceAll(strings.TrimPrefix(m.Kind, "worker_"), "_", " ")
	return joinParts(m.Worker.WorkerID+" "+what, m.Text)
}

// Messages takes what is new, without waiting: steers first, then descendants' requests and the
// records that the worker subscribes to. Taking a steer marks it applied.
func (w *Worker) Messages() []Message {
	if w == nil {
		return nil
	}
	w.client.mu.Lock()
	defer w.client.mu.Unlock()
	return w.takeMessages()
}

// Receive is Messages, but waits until there is at least one.
func (w *Worker) Receive(ctx context.Context) ([]Message, error) {
	if err := w.stopCause(ctx); err != nil {
		return nil, err
	}
	w.client.mu.Lock()
	defer w.client.mu.Unlock()
	w.wait(ctx, 0, func() bool { return len(w.inbox.steers)+len(w.inbox.records) > 0 })
	if err := w.stopCause(ctx); err != nil {
		return nil, err
	}
	return w.takeMessages(), nil
}

func (w *Worker) takeMessages() (messages []Message) {
	for _, steer := range w.inbox.steers {
		w.client.protocol.Applied(w.attempt, steer.CommandId)
		notify(w.client.wake)
		messages = append(messages, Message{Kind: "steer", Worker: w.ref, Actor: steer.Actor, Text: steer.GetSteer().GetText()})
	}
	if dropped := w.inbox.dropped; dropped > 0 {
		messages = append(messages, Message{Kind: "dropped", Worker: w.ref, Text: format.Count(dropped, "older message")})
	}
	for _, record := range w.inbox.records {
		messages = append(messages, messageOf(record))
	}
	w.inbox = inbox{inferred: w.inbox.inferred}
	return messages
}

func messageOf(record *pb.Record) Message {
	message := Message{Kind: record.Type, Worker: refOf(record), Actor: record.Actor, Text: record.Preview}
	if record.Ending != nil {
		message.Kind, message.Outcome = "ending", new(outcomeOf(record))
	} else if open := openRequestOf(record); open != nil {
		message.Request = requestOf(message.Worker, open)
		message.Kind, message.Text = message.Request.Kind, message.Request.Text
	}
	return message
}

func openRequestOf(record *pb.Record) *pb.OpenRequest {
	if record.Type != "worker_request" {
		return record.GetRequest()
	}
	asked := record.GetEvent().GetRequest()
	open := &pb.OpenRequest{
		RequestId: asked.GetRequestId(), Kind: "question", Tool: record.Tool,
		Text:    cmp.Or(asked.GetQuestion().GetText(), asked.GetHelp().GetText(), record.Preview),
		Options: asked.GetQuestion().GetOptions(), Approval: asked.GetPermit().GetApproval(),
	}
	if asked.GetHelp() != nil {
		open.Kind = "help"
	} else if asked.GetPermit() != nil {
		open.Kind = "permit"
	}
	return open
}

// inbox holds unread records. When full, it drops endings and requests last, and never steers.
type inbox struct {
	steers         []*pb.Command
	records        []*pb.Record
	bytes, dropped int
	// The outcomes that the sidecar inferred, by worker. A real ending that agrees is skipped.
	inferred map[string]pb.Outcome
}

func (in *inbox) add(record *pb.Record) {
	if ending := record.Ending; ending != nil {
		inferred := in.inferred[record.WorkerId]
		delete(in.inferred, record.WorkerId)
		if ending.Inferred {
			if in.inferred == nil || len(in.inferred) >= maxUnread {
				in.inferred = map[string]pb.Outcome{}
			}
			in.inferred[record.WorkerId] = ending.Outcome
		}
		if ending.Corrects != 0 && inferred == ending.Outcome {
			return
		}
	} else if record.Type == "worker_started" || record.Type == "worker_revived" {
		delete(in.inferred, record.WorkerId)
	}
	in.records, in.bytes = append(in.records, record), in.bytes+proto.Size(record)
	for len(in.records) > maxUnread || in.bytes > maxUnreadBytes {
		at := max(0, slices.IndexFunc(in.records, func(r *pb.Record) bool { return r.Ending == nil && openRequestOf(r) == nil }))
		in.bytes -= proto.Size(in.records[at])
		in.records = slices.Delete(in.records, at, at+1)
		in.dropped++
	}
}
