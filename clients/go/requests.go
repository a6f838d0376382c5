package roundabout

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"example.com/roundabout/internal/pb"
	"example.com/roundabout/internal/values"
	"example.com/roundabout/internal/work"
)

const (
	// How long a permit or a spawn waits for a sidecar that is connected but silent.
	replyTimeout = 2 * time.Second
	// The sidecar's own verdict, which may be a last-moment answer, gets this long to arrive.
	verdictTimeout = 500 * time.Millisecond
)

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
	return w.request(ctx, "the question", nil, request)
}

// AskForHelp is Ask for a worker that cannot go on by itself.
func (w *Worker) AskForHelp(ctx context.Context, text string, timeout time.Duration) (Value, error) {
	request := &pb.Request{TimeoutMs: milliseconds(timeout), Kind: &pb.Request_Help{Help: &pb.Help{Text: values.Text(text)}}}
	return w.request(ctx, "the call for help", nil, request)
}

// awaited is a request whose answer is still of interest.
type awaited struct {
	answer *pb.Command
	// Set once nobody waits any more. Only the call's end frees a reservation granted too late.
	release *pb.Progress
}

// request sends a request and waits for its one answer. A permit comes with its release.
func (w *Worker) request(ctx context.Context, what string, release *pb.Progress, request *pb.Request) (Value, error) {
	if err := w.interruption(ctx); err != nil {
		return nil, err
	}
	w.client.mu.Lock()
	defer w.client.mu.Unlock()
	request.RequestId = randomID("q-")
	entry, it := w.emit(&pb.Event{Kind: &pb.Event_Request{Request: request}}), &awaited{}
	if entry == nil {
		return nil, ErrFinished
	}
	w.awaited[request.RequestId] = it
	refused := func() bool { return entry.Receipt != nil && !entry.Stored() }
	settled := func() bool { return it.answer != nil || refused() }
	timeout := time.Duration(request.TimeoutMs) * time.Millisecond
	if release == nil {
		if w.wait(ctx, timeout, settled); entry.Stored() {
			w.wait(ctx, verdictTimeout, settled)
		}
	} else if w.waitToHear(ctx, func() bool { return it.answer != nil || entry.Receipt != nil }); entry.Stored() {
		// It is on the sidecar's disk, so its answer will come, if only after a restart.
		w.wait(ctx, 0, settled)
	}

	unheard := w.client.protocol.Withdraw(entry)
	if release != nil && !settled() && !unheard {
		it.release = release
	} else {
		delete(w.awaited, request.RequestId)
	}
	answer := it.answer.GetAnswer()
	if err := w.interruption(ctx); err != nil {
		if answer.GetVerdict() == pb.Verdict_VERDICT_GRANTED && release != nil {
			w.emit(work.Progress(release))
		}
		return nil, err
	}
	switch verdict := answer.GetVerdict(); {
	case verdict == pb.Verdict_VERDICT_GRANTED, verdict == pb.Verdict_VERDICT_ANSWERED && release == nil:
		return valueOf(answer.ValueJson), nil
	case verdict == pb.Verdict_VERDICT_DENIED && answer.Rule != "":
		return nil, denied(what, answer.Rule, it.answer.Actor, it.answer.Reason)
	case verdict == pb.Verdict_VERDICT_DENIED:
		return nil, denied(what, "", it.answer.Actor, it.answer.Actor+" said no: "+it.answer.Reason)
	case refused():
		return nil, denied(what, "rejected", "", entry.Receipt.Refusal.GetMessage())
	case answer == nil && release != nil:
		return nil, denied(what, "unavailable", "", "it needs a permit, and the sidecar does not answer")
	}
	return nil, fmt.Errorf("%w: %s", ErrExpired, what)
}

func (w *Worker) onAnswer(command *pb.Command) {
	answer := command.GetAnswer()
	it := w.awaited[answer.GetRequestId()]
	if it == nil {
		return
	}
	if it.answer = command; it.release != nil {
		delete(w.awaited, answer.RequestId)
		if answer.Verdict == pb.Verdict_VERDICT_GRANTED {
			w.emit(work.Progress(it.release))
		}
	}
}

// interruption says why the worker or the caller has stopped, if either has.
func (w *Worker) interruption(ctx context.Context) error {
	if w == nil {
		return ErrNoWorker
	}
	return cmp.Or(context.Cause(w.ctx), context.Cause(ctx))
}

// wait waits, with the lock held, until done, an interruption or the timeout, if that is not 0.
func (w *Worker) wait(ctx context.Context, timeout time.Duration, done func() bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(w.ctx, cancel)()
	if timeout > 0 {
		defer time.AfterFunc(timeout, cancel).Stop()
	}
	await(ctx, &w.changed, done)
}

// waitToHear gives up as soon as the sidecar proves to be down, and shortly if it is silent.
func (w *Worker) waitToHear(ctx context.Context, done func() bool) {
	outages := w.client.outages
	nudge(w.client.redial)
	w.wait(ctx, replyTimeout, func() bool { return done() || w.client.outages > outages })
}
