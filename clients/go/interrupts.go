package roundabout

import (
	"context"
	"errors"
	"maps"
	"slices"

	"example.com/roundabout/internal/pb"
)

// liveCall is a tool call or a model call that has not ended.
//
// A function that ignores its context is waited for. To leave it behind on another goroutine would
// have it share its arguments with a caller that believes it has returned.
type liveCall struct {
	worker *Worker
	id     string
	isTool bool
	ctx    context.Context
	cancel context.CancelCauseFunc

	// The client's lock guards the rest.
	stopped error
	// It has returned an iterator, and no loop over that has begun.
	unread bool
}

// begin reports a call's start. Its context does not end when it returns, since its result, such
// as a response's body, may still need that.
func (w *Worker) begin(ctx context.Context, id string, start *pb.Progress) *liveCall {
	call := &liveCall{worker: w, id: id, isTool: start.GetToolStarted() != nil}
	call.ctx, call.cancel = context.WithCancelCause(ctx)
	w.client.mu.Lock()
	defer w.client.mu.Unlock()
	w.openCalls[id] = call
	w.reportLocked(start)
	if w.forced != nil {
		call.stop(w.forced)
	}
	return call
}

// stop needs the lock. A nil call has finished, or was never known.
func (c *liveCall) stop(cause error) {
	if c != nil && c.stopped == nil {
		c.stopped = cause
		c.cancel(cause)
	}
}

// stopCause is the interrupt or forced cancel of this call, or the interrupt of one that it is in.
func (c *liveCall) stopCause() error {
	c.worker.client.mu.Lock()
	defer c.worker.client.mu.Unlock()
	if outer, ok := errors.AsType[*InterruptedError](context.Cause(c.ctx)); ok && c.stopped == nil {
		return outer
	}
	return c.stopped
}

func (c *liveCall) setUnread(unread bool) {
	c.worker.client.mu.Lock()
	defer c.worker.client.mu.Unlock()
	c.unread = unread
}

func (c *liveCall) end(end *pb.Progress) {
	c.worker.client.mu.Lock()
	defer c.worker.client.mu.Unlock()
	delete(c.worker.openCalls, c.id)
	c.worker.reportLocked(end)
}

// onCancel needs the lock. Force also reaches calls under context.WithoutCancel.
func (w *Worker) onCancel(command *pb.Command) {
	cancel := &CancelledError{Reason: command.Reason, Actor: command.Actor}
	if command.GetCancel().GetForce() {
		w.forced = cancel
		for _, call := range w.openCalls {
			call.stop(cancel)
		}
	}
	w.stop(cancel)
}

// stillRunning lists the tool calls that other goroutines are in. It needs the lock.
func (w *Worker) stillRunning() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(w.openCalls)), func(id string) bool {
		return !w.openCalls[id].isTool || w.openCalls[id].unread
	})
}
