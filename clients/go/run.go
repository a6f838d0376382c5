package roundabout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"example.com/roundabout/internal/pb"
	"example.com/roundabout/internal/values"
	"example.com/roundabout/internal/work"
)

// Run calls fn as a worker, whose ending is the value or error that fn returns. A panic is
// reported and carries on. If ctx carries a worker, the new one is its child.
//
// When the worker is told to stop, its context is cancelled with a *CancelledError as the cause.
// Run then returns an error that wraps it, and a value returned without an error is partial work.
//
// Run waits up to half a second to learn of the last checkpoint and of a pending cancel, in which
// case fn is not called.
func Run[T any](ctx context.Context, client *Client, spec Spec, fn func(context.Context) (T, error)) (value T, err error) {
	w, err := client.open(ctx, spec)
	if err != nil {
		return value, err
	}
	running.Store(w, nil)
	defer running.Delete(w)
	w.warnIfUnenforced()
	callThen(func() error {
		if err = context.Cause(w.ctx); err == nil {
			value, err = fn(w.ctx)
		}
		return err
	}, func(failed *failure) { err = w.end(value, err, failed) })
	return value, err
}

// callThen calls fn and then ended, even if fn panics or exits its goroutine.
func callThen(fn func() error, ended func(*failure)) {
	failed := &failure{kind: "Goexit", message: "the goroutine exited"}
	defer func() {
		if cause := recover(); cause != nil {
			failed = &failure{"panic", values.Describe(cause), values.Text(string(debug.Stack()))}
			defer panic(cause)
		}
		ended(failed)
	}()
	if err := fn(); err != nil {
		failed = failureOf(err)
	} else {
		failed = nil
	}
}

func (c *Client) open(ctx context.Context, spec Spec) (*Worker, error) {
	parent := FromContext(ctx)
	given, err := spec.inherit(parent)
	required, badVariable := envRequiresSidecar()
	started, invalid := spec.started()
	if err = errors.Join(err, badVariable, invalid); err != nil {
		return nil, fmt.Errorf("roundabout: %w", err)
	}
	ceiling := given.restrict(started)
	started.Obeys = []string{"interrupt", "pause"}
	limits := started.Limits
	w := &Worker{
		client: c, ref: Ref{spec.Owner, spec.RunID, spec.WorkerID}, grants: narrowest(given.held, spec.Grants), ceiling: ceiling,
		requireSidecar: required || spec.RequireSidecar || given.requireSidecar, hasTimeout: limits.TimeoutMs != nil,
		metered: cmp.Or(limits.CostMicroUsd, limits.Tokens, limits.Turns, limits.Calls) != nil, countsCalls: limits.Calls != nil,
		answers: map[string]*pb.Command{}, children: map[string]childTerms{},
		openCalls: map[string]*liveCall{}, lateSpawns: map[string]*work.Entry{},
	}
	if parent != nil && spec.ParentID == parent.ref.WorkerID {
		parent.adopt(w)
	}
	w.changed.L = &c.mu
	w.attempt = work.NewAttempt(w.ref.proto(), randomID(""), listener{w})

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, ErrClosed
	}
	w.ctx, w.stop = context.WithCancelCause(context.WithValue(ctx, workerKey{}, w))
	if !c.protocol.HasWork() {
		notify(c.redial)
	}
	w.start = w.emit(work.Progress(&pb.Progress{Detail: &pb.Progress_Started{Started: started}}))
	limited, cancel := context.WithTimeout(ctx, work.OpenTimeout)
	defer cancel()
	if !await(limited, &w.changed, func() bool { return w.start.Receipt != nil || c.unresponsive }) && ctx.Err() == nil {
		c.unresponsive = true
	}
	return w, nil
}

// end reports the worker's ending, and returns the error for Run to return.
func (w *Worker) end(value any, err error, failed *failure) error {
	var result string
	if _, empty := value.(struct{}); failed == nil && value != nil && !empty {
		result = values.Whole(value)
	}
	if len(result) > values.MaxWholeBytes {
		err = tooLarge("result", w, result)
		result, failed = "", &failure{kind: "ResultTooLarge", message: err.Error()}
	}
	cause := context.Cause(w.ctx)
	cancel, cancelled := errors.AsType[*CancelledError](cause)
	if cancelled && !errors.Is(err, cause) {
		err = errors.Join(cause, err)
	} else if !cancelled && err != nil {
		// fn may have returned a child's cancel.
		cancel, cancelled = errors.AsType[*CancelledError](err)
	}
	_, canRetry := errors.AsType[retryable](err)
	stopped := cause != nil && (errors.Is(err, context.Canceled) || errors.Is(cause, ErrInterrupted))

	w.client.mu.Lock()
	defer w.client.mu.Unlock()
	defer w.stop(ErrFinished)
	switch {
	case cancelled && (failed == nil || failed.stack == ""):
		w.fail(&pb.Failed{ErrorType: "Cancelled", Message: cmp.Or(values.Text(cancel.Reason), "cancelled"), Cancelled: true, PartialJson: result})
	case failed != nil:
		w.fail(&pb.Failed{ErrorType: failed.kind, Message: failed.message, Traceback: failed.stack, Retryable: canRetry, Cancelled: cancelled || stopped})
	case w.attempt.Idle:
		w.client.protocol.Release(w.attempt)
	case w.emit(&pb.Event{Kind: &pb.Event_Result{Result: &pb.Result{ValueJson: result, Partial: w.partial}}}) == nil:
		return ErrClosed
	}
	return err
}

// fail needs the lock.
func (w *Worker) fail(failed *pb.Failed) {
	failed.PartialJson = cmp.Or(failed.PartialJson, w.checkpoint)
	if !w.client.closed {
		failed.StillRunning = w.stillRunning()
	}
	w.emit(&pb.Event{Kind: &pb.Event_Failed{Failed: failed}})
}

// endOnClose ends a worker whose client is closing. It needs the lock.
func (w *Worker) endOnClose() {
	if w.attempt.Idle {
		w.client.protocol.Release(w.attempt)
	} else {
		w.fail(&pb.Failed{ErrorType: "ProcessExit", Message: "The client was closed", Retryable: true})
	}
	w.stop(ErrClosed)
}

func tooLarge(what string, w *Worker, encoded string) error {
	return fmt.Errorf("%w: the %s of %s is %d bytes of JSON, and the limit is %d KiB; store it elsewhere and pass a reference",
		ErrTooLarge, what, w.ref.WorkerID, len(encoded), values.MaxWholeBytes>>10)
}
