// Package work is the client's side of the Work stream, with no I/O, goroutines or clock.
//
// Its driver calls Connect, then passes responses to Receive and sends whatever NextFrame returns,
// and calls Disconnect when the stream breaks. Nothing here is safe for concurrent use.
package work

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/roundabout/internal/pb"
)

const (
	linger      = 5 * time.Millisecond
	resumeBytes = 12 << 20
	eventBytes  = 16<<20 - 256<<10
	never       = 24 * time.Hour
)

// Backoff is the pause after so many failures in a row.
func Backoff(failures int) time.Duration {
	return min(time.Second, 50*time.Millisecond<<min(failures, 5))
}

// The sidecar may choose the owner, so it is not part of the key.
type workerKey struct{ run, worker string }

func keyOf(ref *pb.WorkerRef) workerKey { return workerKey{ref.GetRunId(), ref.GetWorkerId()} }

// Protocol holds the state of one process's stream, across reconnects.
type Protocol struct {
	// Guarded names the tools that policy wants a permit for.
	Guarded Guarded
	// Retries counts the RETRY_LATER rounds since the sidecar last took an event.
	Retries int
	// Warnings are for the driver to take and log.
	Warnings []string

	outbox                  outbox
	attempts                map[workerKey][]*Attempt
	acks                    []*pb.Ack
	lastSpend               *Entry
	welcomed, warnedOfShed  bool
	heartbeat               time.Duration
	lastFrameAt, batchDueAt time.Time
	// After a RETRY_LATER: how many batches in flight are still to be refused, and when the first
	// resend is due.
	refusalsDue int
	retryAt     time.Time
}

// New returns a Protocol whose buffer holds so many bytes.
func New(capacity int) *Protocol {
	return &Protocol{outbox: outbox{capacity: capacity, shedAbove: capacity}, attempts: map[workerKey][]*Attempt{}}
}

// Attempts lists those that are live, or have events without a receipt or calls that still run.
func (p *Protocol) Attempts() (all []*Attempt) {
	for _, candidates := range p.attempts {
		all = append(all, candidates...)
	}
	return all
}

// HasWork reports whether there is any such attempt.
func (p *Protocol) HasWork() bool { return len(p.attempts) > 0 }

// Drained reports whether no event awaits a receipt.
func (p *Protocol) Drained() bool { return p.outbox.size == 0 }

// Unsent counts the events that have no receipt, including any that were lost.
func (p *Protocol) Unsent() int {
	count := p.outbox.lost
	for _, e := range p.outbox.all() {
		count += e.count()
	}
	return count
}

// Flush sends without lingering, and returns a test of whether all events so far have receipts.
func (p *Protocol) Flush() (done func() bool) {
	goals := map[*Attempt]uint64{}
	for _, attempt := range p.Attempts() {
		goals[attempt] = attempt.lastSeq
	}
	p.SkipLinger()
	return func() bool {
		// Events are receipted in order, so only the oldest remaining one needs checking.
		left := p.outbox.queued
		if len(p.outbox.inFlight) > 0 {
			left = p.outbox.inFlight[0]
		}
		return len(left) == 0 || left[0].event.Seq > goals[left[0].attempt] && !left[0].attempt.endingReplaced
	}
}

// SkipLinger makes the next batch due at once.
func (p *Protocol) SkipLinger() { p.batchDueAt = time.Time{} }

// MarkSpend notes that an event counts against a limit.
func (p *Protocol) MarkSpend(e *Entry) { p.lastSpend = e }

// SpendGoal returns a test of whether all spend so far has its receipt. Workers of one process
// may share a limit.
func (p *Protocol) SpendGoal() (done func() bool) {
	last := p.lastSpend
	// By number, since an event that is shed gets its receipt as part of an Omitted.
	return func() bool {
		return last == nil || last.attempt.unreceipted == 0 || last.attempt.lastReceiptedSeq >= last.event.Seq
	}
}

// Emit takes over an event and queues it, unless it comes too late. It also reports whether
// the next frame may now be due sooner.
func (p *Protocol) Emit(attempt *Attempt, event *pb.Event, now time.Time) (e *Entry, sooner bool) {
	if !attempt.accept(event) {
		return nil, false
	}
	if key := keyOf(attempt.Ref); attempt.unreceipted == 0 && !slices.Contains(p.attempts[key], attempt) {
		p.attempts[key] = append(p.attempts[key], attempt)
	}
	attempt.lastSeq++
	e = newEntry(attempt, attempt.lastSeq, now.UnixMicro(), event)
	attempt.Closed, attempt.Idle = attempt.Closed || e.isEnding(), e.progress().GetIdle() != nil
	request := event.GetRequest()
	if request != nil {
		attempt.requests[request.RequestId] = e
	}
	if e.size > eventBytes {
		e.strip() // Each field fits in a message, but together they would block the stream.
	}
	p.outbox.add(e)
	awaited := request != nil || e.isStarted() || e.progress().GetSpawned() != nil
	switch queued := len(p.outbox.queued); {
	case p.outbox.size > p.outbox.shedAbove:
		p.shed()
	case awaited || queued == batchEvents:
		p.batchDueAt = time.Time{}
	case queued == 1:
		p.batchDueAt = now.Add(linger)
	default:
		return e, false
	}
	return e, true
}

// Applied acknowledges a command that the worker has acted on.
func (p *Protocol) Applied(attempt *Attempt, commandID string) {
	const state = pb.CommandState_COMMAND_STATE_APPLIED
	attempt.commands[commandID] = state
	p.acks = append(p.acks, &pb.Ack{Worker: attempt.Ref, CommandId: commandID, State: state})
}

// Withdraw stops resending a request, and reports whether it was removed before it was ever sent.
func (p *Protocol) Withdraw(request *Entry) bool {
	delete(request.attempt.requests, request.event.GetRequest().GetRequestId())
	defer p.forgetIfDone(request.attempt)
	return p.outbox.withdraw(request)
}

// Release closes an attempt without sending an ending.
func (p *Protocol) Release(attempt *Attempt) {
	attempt.Closed = true
	p.forgetIfDone(attempt)
}

// Connect returns the first frame of a new stream.
func (p *Protocol) Connect() *pb.WorkRequest {
	resume := &pb.Resume{}
	attempts := slices.DeleteFunc(p.Attempts(), func(a *Attempt) bool { return !a.resumable() })
	// Parents come before their children.
	slices.SortStableFunc(attempts, func(a, b *Attempt) int {
		return cmp.Compare(a.started.event.TimeUs, b.started.event.TimeUs)
	})
	for _, attempt := range attempts {
		resume.Workers = append(resume.Workers, attempt.resumed(resumeBytes/len(attempts)))
	}
	return &pb.WorkRequest{Resume: resume}
}

// Disconnect forgets the stream. Its commands will come again, and be acknowledged again.
func (p *Protocol) Disconnect() {
	p.outbox.rewind()
	p.welcomed, p.refusalsDue, p.retryAt, p.acks = false, 0, time.Time{}, nil
}

// NextFrame returns a frame that is due, or else how long it is until one is.
func (p *Protocol) NextFrame(now time.Time) (*pb.WorkRequest, time.Duration) {
	if !p.welcomed {
		return nil, never
	}
	untilBatch := never
	if p.refusalsDue == 0 && p.outbox.canSend() {
		untilBatch = cmp.Or(p.retryAt, p.batchDueAt).Sub(now)
	}
	if wait := min(untilBatch, p.lastFrameAt.Add(p.heartbeat).Sub(now)); wait > 0 && len(p.acks) == 0 {
		return nil, wait
	}
	frame := &pb.WorkRequest{Acks: p.acks}
	p.acks, p.lastFrameAt = nil, now
	if untilBatch <= 0 {
		frame.Retry, p.retryAt = !p.retryAt.IsZero(), time.Time{}
		for _, e := range p.outbox.takeBatch() {
			frame.Events = append(frame.Events, e.event)
		}
	}
	return frame, 0
}

// Receive handles one response.
func (p *Protocol) Receive(response *pb.WorkResponse, now time.Time) {
	if welcome := response.Welcome; welcome != nil {
		if !p.welcomed {
			p.welcomed, p.lastFrameAt = true, now
		}
		p.heartbeat = cmp.Or(time.Duration(welcome.HeartbeatMs)*time.Millisecond, never)
		p.Guarded = guardedBy(welcome)
	}
	for _, command := range response.Commands {
		for _, attempt := range p.addressed(command.Worker) {
			p.onCommand(attempt, command)
		}
	}
	for _, terms := range response.Terms {
		for _, attempt := range p.addressed(terms.Worker) {
			if terms.Attempt == attempt.ID {
				onTerms(attempt, terms)
			}
		}
	}
	for _, batch := range response.Receipts {
		p.onReceipts(batch.Receipts, now)
	}
	for _, delivery := range response.Deliveries {
		for _, attempt := range p.addressed(delivery.Recipient) {
			if attempt.resumable() && !attempt.Closed {
				attempt.cursor = delivery.Cursor
				if delivery.Record.GetEnding() != nil {
					attempt.childEnded(delivery.Record.WorkerId)
				}
				attempt.Listener.OnDelivery(delivery.Record)
			}
		}
	}
}

func (p *Protocol) addressed(ref *pb.WorkerRef) []*Attempt {
	var exact, ownerless []*Attempt
	for _, attempt := range p.attempts[keyOf(ref)] {
		if cmp.Or(attempt.Ref.Owner, "default") == ref.GetOwner() {
			exact = append(exact, attempt)
		} else if attempt.Ref.Owner == "" {
			ownerless = append(ownerless, attempt)
		}
	}
	if exact == nil {
		return ownerless
	}
	return exact
}

func (p *Protocol) onCommand(attempt *Attempt, command *pb.Command) {
	if attempt.settled() && command.GetCancel() == nil {
		return // Only a forced cancel concerns the calls that outlast an attempt.
	}
	state, seen := attempt.commands[command.CommandId]
	if !seen {
		state = pb.CommandState_COMMAND_STATE_DELIVERED
		if attempt.Listener.OnCommand(command) {
			state = pb.CommandState_COMMAND_STATE_APPLIED
		}
		// Answers are not remembered: there may be one per call, and repeats are harmless.
		if command.GetAnswer() == nil {
			attempt.commands[command.CommandId] = state
		}
	}
	p.acks = append(p.acks, &pb.Ack{Worker: command.Worker, CommandId: command.CommandId, State: state})
}

func onTerms(attempt *Attempt, terms *pb.Terms) {
	if terms.Superseded {
		attempt.started = nil
	}
	attempt.Listener.OnTerms(terms)
}

func (p *Protocol) onReceipts(receipts []*pb.Receipt, now time.Time) {
	if len(p.outbox.inFlight) == 0 || len(receipts) > len(p.outbox.inFlight[0]) && p.refusalsDue == 0 {
		return // Receipts for events that were never sent.
	}
	if p.refusalsDue > 0 {
		p.refusalsDue--
	} else {
		refusedAt := slices.IndexFunc(receipts, func(r *pb.Receipt) bool {
			return r.Status == pb.ReceiptStatus_RECEIPT_STATUS_RETRY_LATER
		})
		if refusedAt >= 0 {
			receipts = receipts[:refusedAt]
		}
		for i, e := range p.outbox.popReceipted(len(receipts)) {
			p.Retries, e.Receipt = 0, receipts[i]
			p.onReceipt(e, now)
		}
		if refusedAt < 0 {
			return
		}
		p.refusalsDue = len(p.outbox.inFlight) - 1
	}
	if p.refusalsDue <= 0 {
		p.outbox.rewind()
		p.refusalsDue, p.retryAt = 0, now.Add(Backoff(p.Retries))
		p.Retries++
	}
}

func (p *Protocol) onReceipt(e *Entry, now time.Time) {
	e.attempt.lastReceiptedSeq = e.event.Seq
	if e.Receipt.Warning != "" {
		p.Warnings = append(p.Warnings, e.Receipt.Warning)
	}
	switch {
	case e.Stored():
		e.attempt.stored(e)
	case e.Receipt.Status == pb.ReceiptStatus_RECEIPT_STATUS_SUPERSEDED:
		onTerms(e.attempt, &pb.Terms{Superseded: true})
	default:
		p.onRejected(e, now)
	}
	if e.isStarted() && e.Receipt.Terms != nil {
		onTerms(e.attempt, e.Receipt.Terms)
	}
	e.attempt.Listener.OnReceipt()
	p.forgetIfDone(e.attempt)
}

func (p *Protocol) onRejected(e *Entry, now time.Time) {
	attempt, refusal := e.attempt, e.Receipt.Refusal
	cause := strings.TrimPrefix(refusal.GetField()+": "+refusal.GetMessage(), ": ")
	p.Warnings = append(p.Warnings, fmt.Sprintf("the sidecar rejected an event of %s: %s", attempt.Ref.WorkerId, cause))
	finished := refusal.GetCode() == pb.RefusalCode_REFUSAL_CODE_FINISHED
	if e.isEnding() && attempt.resumable() && !attempt.endingReplaced && !finished {
		// Otherwise the worker would seem to run for ever.
		attempt.Closed, attempt.endingReplaced = false, true
		failed := &pb.Failed{ErrorType: "EndingRejected", Message: cause, Cancelled: e.event.GetFailed().GetCancelled()}
		p.Emit(attempt, &pb.Event{Kind: &pb.Event_Failed{Failed: failed}}, now)
	}
}

func (p *Protocol) forgetIfDone(attempt *Attempt) {
	if attempt.settled() && len(attempt.stillRunning) == 0 {
		key := keyOf(attempt.Ref)
		p.attempts[key] = slices.DeleteFunc(p.attempts[key], func(a *Attempt) bool { return a == attempt })
		if len(p.attempts[key]) == 0 {
			delete(p.attempts, key)
		}
	}
}

func (p *Protocol) shed() {
	p.outbox.shed()
	for _, attempt := range p.Attempts() {
		attempt.Listener.OnReceipt()
		p.forgetIfDone(attempt)
	}
	if !p.warnedOfShed {
		p.warnedOfShed = true
		p.Warnings = append(p.Warnings, "the event buffer is full; the oldest detail is being dropped")
	}
}
