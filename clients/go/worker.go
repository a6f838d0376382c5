package roundabout

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"example.com/roundabout/internal/pb"
	"example.com/roundabout/internal/values"
	"example.com/roundabout/internal/work"
)

// Worker is a running worker. A nil *Worker reports nothing, so code can run with or without one.
type Worker struct {
	client *Client
	ref    Ref
	ctx    context.Context
	stop   context.CancelCauseFunc
	calls  atomic.Uint64
	// The ids of the children that Retry is launching.
	retrying sync.Map

	requireSidecar, hasTimeout bool
	// The grants of its spawn, where its start could not carry them. Nil means any tool.
	ceiling []string
	// Set if its parent runs on the same client.
	parent *Worker

	// The client's lock guards the rest.
	changed    sync.Cond
	attempt    *work.Attempt
	start      *work.Entry
	checkpoint string
	partial    bool
	// Until terms arrive, the grants given in code. Nil means any tool.
	grants []string
	// The latest that the sidecar sent.
	terms     *pb.Terms
	openCalls map[string]*liveCall
	// The cancel, once it has been forced.
	forced error
	// Whether its spend counts against a limit, and whether its tool calls do.
	metered, countsCalls bool
	// The terms of spawned children that have not ended.
	children map[string]childTerms
	// By child, the spawns that Spawn stopped waiting for.
	lateSpawns map[string]*work.Entry
	// By the id of each request that is awaited: its answer, or nil until that comes.
	answers map[string]*pb.Command
	waits   int
	inbox   inbox
}

type workerKey struct{}

// FromContext returns the innermost worker, or nil.
func FromContext(ctx context.Context) *Worker {
	w, _ := ctx.Value(workerKey{}).(*Worker)
	return w
}

// Ref returns the worker's ids. Owner is empty if it was left to the sidecar.
func (w *Worker) Ref() Ref {
	if w == nil {
		return Ref{}
	}
	return w.ref
}

// Note reports what the worker is doing.
func (w *Worker) Note(text string) Receipt { return w.note(&pb.Note{Text: values.Text(text)}) }

// Progress is a Note that also says how much of the task is done, from 0 to 1.
func (w *Worker) Progress(text string, fraction float64) Receipt {
	note := &pb.Note{Text: values.Text(text)}
	if w.inRange("fraction", fraction, 1) {
		note.Fraction = &fraction
	}
	return w.note(note)
}

// Checkpoint saves state for a later attempt with the same ids. It is also the partial work of a
// worker that fails. One above 768 KiB of JSON is logged and skipped.
func (w *Worker) Checkpoint(state any) Receipt {
	if w == nil {
		return Receipt{}
	}
	encoded := values.Whole(state)
	if len(encoded) > values.MaxWholeBytes {
		w.client.config.Logger.Warn(tooLarge("checkpoint", w, encoded).Error())
		return Receipt{}
	}
	return w.note(&pb.Note{CheckpointJson: encoded})
}

// LastCheckpoint returns the latest state saved by this attempt or an earlier one, or nil.
func (w *Worker) LastCheckpoint() Value {
	if w == nil {
		return nil
	}
	w.client.mu.Lock()
	defer w.client.mu.Unlock()
	return valueOf(w.checkpoint)
}

// Suspend marks the worker idle until its next event. If its function now returns without an
// error, the worker has no ending, and a later attempt carries on.
func (w *Worker) Suspend(reason string) Receipt {
	return w.report(&pb.Progress{Detail: &pb.Progress_Idle{Idle: &pb.Idle{Reason: values.Text(reason)}}})
}

// MarkPartial says that the result to come covers only part of the task.
func (w *Worker) MarkPartial() {
	if w != nil {
		w.client.mu.Lock()
		defer w.client.mu.Unlock()
		w.partial = true
	}
}

// countWait tells the sidecar that a wait has begun or ended.
func (w *Worker) countWait(change int, reason string) {
	if w == nil {
		return
	}
	w.client.mu.Lock()
	defer w.client.mu.Unlock()
	w.countWaitLocked(change, reason)
}

func (w *Worker) countWaitLocked(change int, reason string) {
	w.waits += change
	waiting := &pb.Waiting{Waits: uint32(w.waits), Reason: values.Text(reason)}
	w.emit(work.Progress(&pb.Progress{Detail: &pb.Progress_Waiting{Waiting: waiting}}))
}

func (w *Worker) note(note *pb.Note) Receipt {
	return w.report(&pb.Progress{Detail: &pb.Progress_Note{Note: note}})
}

func (w *Worker) report(progress *pb.Progress) Receipt {
	if w == nil {
		return Receipt{}
	}
	w.client.mu.Lock()
	defer w.client.mu.Unlock()
	return w.reportLocked(progress)
}

func (w *Worker) reportLocked(progress *pb.Progress) Receipt {
	w.checkpoint = cmp.Or(progress.GetNote().GetCheckpointJson(), w.checkpoint)
	entry := w.emit(work.Progress(progress))
	if entry != nil && w.isSpend(progress) {
		w.client.protocol.MarkSpend(entry)
	}
	return Receipt{w, entry}
}

// emit needs the lock. It returns nil once the worker has ended.
func (w *Worker) emit(event *pb.Event) *work.Entry {
	entry, sooner := w.client.protocol.Emit(w.attempt, event, time.Now())
	if sooner {
		notify(w.client.wake)
	}
	return entry
}

// inRange reports whether a figure is from 0 to highest, and logs it if not.
func (w *Worker) inRange(what string, figure, highest float64) bool {
	ok := 0 <= figure && figure <= highest
	if !ok && w != nil {
		w.client.warn("ignored %s %v: it must be from 0 to %g", what, figure, highest)
	}
	return ok
}

// Receipt tells what became of an event. Ignore it, or Wait for it.
type Receipt struct {
	worker *Worker
	entry  *work.Entry
}

// ReceiptStatus is what became of an event.
type ReceiptStatus string

// Stored and Duplicate both mean that the event is on disk.
const (
	ReceiptPending    ReceiptStatus = "pending"
	ReceiptStored     ReceiptStatus = "stored"
	ReceiptDuplicate  ReceiptStatus = "duplicate"
	ReceiptSuperseded ReceiptStatus = "superseded"
	ReceiptRejected   ReceiptStatus = "rejected"
	ReceiptShed       ReceiptStatus = "shed"
)

// Wait returns the event's status, which is ReceiptPending if the context or the client ends first.
func (r Receipt) Wait(ctx context.Context) ReceiptStatus {
	if r.entry == nil {
		return ReceiptRejected
	}
	c := r.worker.client
	c.mu.Lock()
	defer c.mu.Unlock()
	await(ctx, &r.worker.changed, func() bool { return r.entry.Receipt != nil || r.entry.Shed || c.hungUp() })
	switch {
	case r.entry.Shed:
		return ReceiptShed
	case r.entry.Receipt == nil:
		return ReceiptPending
	}
	return ReceiptStatus(lowerName(r.entry.Receipt.Status, "RECEIPT_STATUS_"))
}

// listener keeps the protocol's callbacks out of Worker's methods. They run under the lock.
type listener struct{ *Worker }

func (w listener) OnCommand(command *pb.Command) (applied bool) {
	defer w.changed.Broadcast()
	switch command.Kind.(type) {
	case *pb.Command_Cancel:
		w.onCancel(command)
	case *pb.Command_Interrupt:
		w.openCalls[command.GetInterrupt().GetCallId()].stop(&InterruptedError{command.Reason, command.Actor})
	case *pb.Command_Revoke:
		return w.ctx.Err() == nil // A context cannot be uncancelled.
	case *pb.Command_Steer:
		w.inbox.steers = append(w.inbox.steers, command)
	case *pb.Command_Answer:
		w.onAnswer(command)
		return true
	}
	return false
}

func (w listener) OnTerms(terms *pb.Terms) {
	w.checkpoint = cmp.Or(w.checkpoint, terms.CheckpointJson)
	if terms.Superseded {
		w.stop(&CancelledError{Reason: "a newer attempt has taken over", Actor: "sidecar", Superseded: true})
	} else {
		w.terms, w.grants = terms, narrowest(grantsOf(terms.Grants), w.ceiling)
		w.metered, w.countsCalls = terms.Metered, terms.Limits != nil && terms.Limits.Calls != nil
	}
}

func (w listener) OnDelivery(record *pb.Record) {
	// A child whose ending was inferred from silence may yet start, or come back.
	if ending := record.GetEnding(); ending != nil && !ending.Inferred {
		delete(w.children, record.WorkerId)
		if spawn := w.lateSpawns[record.WorkerId]; spawn != nil && spawn.Receipt != nil {
			delete(w.lateSpawns, record.WorkerId)
		}
	}
	ownCommand := record.GetCommand() != nil && record.Actor == w.ref.WorkerID
	ownDenial := record.GetWorkerId() == w.ref.WorkerID && record.GetGuard().GetRefused() && record.GetGuard().CallId != ""
	if record != nil && !ownCommand && !ownDenial {
		w.inbox.add(record)
		w.changed.Broadcast()
	}
}

func (w listener) OnReceipt() { w.changed.Broadcast() }
