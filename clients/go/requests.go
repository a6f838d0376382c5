package roundabout

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"example.com/roundabout/internal/pb"
	"example.com/roundabout/internal/values"
	"example.com/roundabout/internal/work"
)

// After a timeout, wait this long for the sidecar's verdict, which may still be an answer.
const verdictTimeout = 500 * time.Millisecond

// Question is what Ask asks.
type Question struct {
	Text string
	// Options are suggested answers.
	Options []string
	// Timeout holds even with the sidecar down. Zero means policy's, once the sidecar has the question.
	Timeout time.Duration
}

// Ask returns the answer of the nearest live ancestor or a monitor, whoever is first. A refusal
// is ErrDenied, and no answer in time is ErrExpired.
func (w *Worker) Ask(ctx context.Context, question Question) (Value, error) {
	asked := &pb.Question{Text: values.Text(question.Text)}
	for _, option := range question.Options {
		asked.Options = append(asked.Options, values.Text(option))
	}
	request := &pb.Request{TimeoutMs: milliseconds(question.Timeout), Kind: &pb.Request_Question{Question: asked}}
	return w.request(ctx, "the question", request)
}

// AskForHelp is Ask for a worker that cannot continue without help.
func (w *Worker) AskForHelp(ctx context.Context, text string, timeout time.Duration) (Value, error) {
	request := &pb.Request{TimeoutMs: milliseconds(timeout), Kind: &pb.Request_Help{Help: &pb.Help{Text: values.Text(text)}}}
	return w.request(ctx, "the call for help", request)
}

// request sends a request and waits for its one answer.
func (w *Worker) request(ctx context.Context, what string, request *pb.Request) (Value, error) {
	if err := w.stopCause(ctx); err != nil {
		return nil, err
	}
	w.client.mu.Lock()
	defer w.client.mu.Unlock()
	request.RequestId = randomID("q-")
	id, isPermit := request.RequestId, request.GetPermit() != nil
	entry := w.emit(&pb.Event{Kind: &pb.Event_Request{Request: request}})
	if entry == nil {
		return nil, cmp.Or(context.Cause(w.ctx), ErrFinished)
	}
	w.answers[id] = nil
	defer delete(w.answers, id)
	refused := func() bool { return entry.Receipt != nil && !entry.Stored() }
	settled := func() bool { return w.answers[id] != nil || refused() }
	if !isPermit {
		if w.wait(ctx, time.Duration(request.TimeoutMs)*time.Millisecond, settled); entry.Stored() {
			w.wait(ctx, verdictTimeout, settled)
		}
	} else if w.waitForReply(ctx, func() bool { return settled() || entry.Stored() }); entry.Stored() {
		// The request is stored, so it will be answered even if the sidecar restarts.
		w.wait(ctx, 0, settled)
	}

	command := w.answers[id]
	answer := command.GetAnswer()
	granted := answer.GetVerdict() == pb.Verdict_VERDICT_GRANTED
	if granted && isPermit {
		w.holdLocked(ctx) // A pause may have come while it waited for approval. The grant is kept.
	}
	stopped := w.stopCause(ctx)
	if tool := request.GetPermit().GetTool(); granted && tool != "" && w.ceiling != nil && !slices.Contains(w.ceiling, tool) {
		stopped = cmp.Or(stopped, denied(what, "grant", "", "its spawn did not grant it"))
	}
	if neverSent := w.client.protocol.Withdraw(entry); !neverSent && !settled() || granted && stopped != nil {
		w.emit(work.Progress(&pb.Progress{Detail: &pb.Progress_Withdrawn{Withdrawn: &pb.Withdrawn{RequestId: id}}}))
	}
	switch verdict := answer.GetVerdict(); {
	case stopped != nil:
		return nil, stopped
	case granted, verdict == pb.Verdict_VERDICT_ANSWERED && !isPermit:
		return valueOf(answer.ValueJson), nil
	case verdict == pb.Verdict_VERDICT_DENIED && answer.Rule != "":
		return nil, denied(what, answer.Rule, command.Actor, command.Reason)
	case verdict == pb.Verdict_VERDICT_DENIED:
		return nil, denied(what, "", command.Actor, command.Actor+" said no: "+command.Reason)
	case refused():
		return nil, denied(what, "rejected", "", entry.Receipt.Refusal.GetMessage())
	case answer == nil && isPermit:
		return nil, denied(what, "unavailable", "", "it needs a permit, and the sidecar does not answer")
	}
	return nil, fmt.Errorf("%w: %s", ErrExpired, what)
}

func (w *Worker) onAnswer(command *pb.Command) {
	id := command.GetAnswer().GetRequestId()
	if _, awaited := w.answers[id]; awaited {
		w.answers[id] = command
	}
}

// stopCause says why the worker or the caller has stopped, if either has.
func (w *Worker) stopCause(ctx context.Context) error {
	if w == nil {
		return ErrNoWorker
	}
	return cmp.Or(context.Cause(w.ctx), context.Cause(ctx))
}

// wait waits, with the lock held, until done, a stop or the timeout, if that is not 0.
func (w *Worker) wait(ctx context.Context, timeout time.Duration, done func() bool) {
	w.waitOn(ctx, &w.changed, timeout, done)
}

func (w *Worker) waitOn(ctx context.Context, changed *sync.Cond, timeout time.Duration, done func() bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(w.ctx, cancel)()
	if timeout > 0 {
		defer time.AfterFunc(timeout, cancel).Stop()
	}
	await(ctx, changed, done)
}

// waitForSidecar is waitOn, repeated for as long as the sidecar sends keepalives.
func (w *Worker) waitForSidecar(ctx context.Context, changed *sync.Cond, timeout time.Duration, done func() bool) {
	for {
		keepalives := w.client.keepalives
		w.waitOn(ctx, changed, timeout, done)
		if done() || w.stopCause(ctx) != nil || w.client.keepalives == keepalives {
			return
		}
	}
}

// waitForReply waits until done, the next outage or work.ReplyTimeout.
func (w *Worker) waitForReply(ctx context.Context, done func() bool) {
	outages := w.client.outages
	notify(w.client.redial)
	over := func() bool { return done() || w.client.outages > outages }
	if w.waitForSidecar(ctx, &w.changed, work.ReplyTimeout, over); !over() && w.stopCause(ctx) == nil {
		w.client.silent = true
	}
}
