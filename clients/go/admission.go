package roundabout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"example.com/roundabout/internal/pb"
	"example.com/roundabout/internal/work"
)

// running holds each *Worker of this process whose function has not returned.
var running sync.Map

// admit returns nil if the call may go ahead. A call that names no tool is a model call.
func (w *Worker) admit(ctx context.Context, call *pb.ToolStarted, wanted *Permit) error {
	for {
		w.hold(ctx)
		if err := w.stopCause(ctx); err != nil {
			return err
		}
		// A permit is answered after all that was sent before it, so it needs no other wait.
		if w.requireSidecar {
			if err := w.awaitSidecar(ctx, call.Tool); err != nil {
				return err
			}
		} else if wanted == nil && !w.mustAsk(call.Tool) {
			w.awaitSpend(ctx, w.spendGoal())
		}
		if w.hold(ctx) {
			continue
		}
		if wanted == nil && !w.mustAsk(call.Tool) {
			return w.stopCause(ctx)
		}
		err := w.obtain(ctx, call, cmp.Or(wanted, &Permit{}))
		if denial, ok := errors.AsType[*DeniedError](err); !ok || denial.Rule != "paused" {
			return err
		}
	}
}

// hold waits while the worker is paused, through any outage, and reports whether it was.
func (w *Worker) hold(ctx context.Context) bool {
	w.client.mu.Lock()
	defer w.client.mu.Unlock()
	return w.holdLocked(ctx)
}

func (w *Worker) holdLocked(ctx context.Context) bool {
	terms := w.currentTerms()
	if !terms.GetPaused() || w.stopCause(ctx) != nil {
		return false
	}
	w.countWaitLocked(+1, joinParts("paused", terms.PauseReason))
	defer w.countWaitLocked(-1, "")
	w.waitOn(ctx, &w.client.changed, 0, func() bool { return !w.currentTerms().GetPaused() })
	return true
}

// currentTerms are its parent's until it has its own. It needs the lock.
func (w *Worker) currentTerms() *pb.Terms {
	if w.terms == nil && w.parent != nil {
		return w.parent.currentTerms()
	}
	return w.terms
}

func (w *Worker) obtain(ctx context.Context, call *pb.ToolStarted, wanted *Permit) error {
	if !(0 <= wanted.ReserveUSD && wanted.ReserveUSD <= 1e9) {
		return fmt.Errorf("roundabout: Permit.ReserveUSD must be from 0 to 1e9, not %v", wanted.ReserveUSD)
	}
	_, err := w.request(ctx, callName(call.Tool), &pb.Request{Kind: &pb.Request_Permit{Permit: &pb.Permit{
		CallId: call.CallId, Tool: call.Tool, ArgsJson: call.ArgsJson, Traits: call.Traits, Approval: pb.Approval(wanted.Approval),
		ReserveMicroUsd: microUSD(wanted.ReserveUSD), ReserveTokens: int64(wanted.ReserveTokens),
	}}})
	return err
}

// admitWithoutWorker refuses a call whose context has no worker, if that would skip a guard.
func admitWithoutWorker(tool string, wanted *Permit) error {
	const why = "its context has no worker; pass the context that Run gave"
	for each := range running.Range {
		w := each.(*Worker)
		if wanted != nil || w.requireSidecar || w.mustAsk(tool) {
			return denied(callName(tool), "no_worker", "", why)
		}
		w.client.mu.Lock()
		metered, paused := w.metered, w.currentTerms().GetPaused()
		w.client.mu.Unlock()
		if paused {
			w.client.warnOnce(callName(tool) + " is not held by a pause: " + why)
		}
		if metered {
			w.client.warnOnce(callName(tool) + " counts against no limit: " + why)
		}
	}
	return nil
}

func callName(tool string) string {
	if tool == "" {
		return "the model call"
	}
	return "the call of " + tool
}

func (w *Worker) mustAsk(tool string) bool {
	w.client.mu.Lock()
	defer w.client.mu.Unlock()
	granted := w.grants == nil || slices.Contains(w.grants, tool)
	permitAll := w.terms.GetPermitAll() && !w.terms.PermitAllForRules
	return permitAll || tool != "" && (!granted || w.client.protocol.Guarded.Has(tool))
}

// spendGoal returns a test of whether the start, and all spend so far, have their receipts. The
// test needs the lock.
func (w *Worker) spendGoal() (counted func() bool) {
	w.client.mu.Lock()
	defer w.client.mu.Unlock()
	receipted := w.client.protocol.SpendGoal()
	return func() bool { return w.start.Receipt != nil && receipted() }
}

// awaitSpend waits for receipts, since a cancel or pause that spend causes comes before its receipt.
func (w *Worker) awaitSpend(ctx context.Context, counted func() bool) {
	c := w.client
	defer w.warnIfUnenforced()
	c.mu.Lock()
	defer c.mu.Unlock()
	over := func() bool { return !w.metered || counted() || c.down || c.silent }
	if over() {
		return
	}
	c.sendNow()
	if w.waitForSidecar(ctx, &c.changed, work.ReplyTimeout, over); !over() && w.stopCause(ctx) == nil {
		c.silent = true
	}
}

func (w *Worker) awaitSidecar(ctx context.Context, tool string) error {
	c, counted := w.client, w.spendGoal()
	c.mu.Lock()
	defer c.mu.Unlock()
	over := func() bool { return w.rejection() != "" || counted() && !c.down && !c.silent }
	if !over() {
		c.sendNow()
		w.waitForSidecar(ctx, &c.changed, work.RequireTimeout, over)
	}
	if err := w.stopCause(ctx); err != nil {
		return err
	}
	why := w.rejection()
	if !over() {
		why = "none answers at " + c.config.Address
	}
	if why == "" {
		return nil
	}
	return denied(callName(tool), "unavailable", "", "it requires a sidecar, and "+why)
}

// rejection says why the sidecar rejected the worker's start, if it did. It needs the lock.
func (w *Worker) rejection() string {
	if receipt := w.start.Receipt; receipt.GetStatus() == pb.ReceiptStatus_RECEIPT_STATUS_REJECTED {
		return fmt.Sprintf("the sidecar rejected the worker's start (%s)", receipt.Refusal.GetMessage())
	}
	return ""
}

func (w *Worker) warnIfUnenforced() {
	c := w.client
	c.mu.Lock()
	why, limited := w.rejection(), w.metered || w.hasTimeout
	if why == "" && (c.down || c.silent) {
		why = "no sidecar answers at " + c.config.Address
	}
	c.mu.Unlock()
	if why != "" && limited && !w.requireSidecar {
		c.warnOnce("a limit is not being enforced: " + why + "; to refuse calls instead, set Spec.RequireSidecar or ROUNDABOUT_REQUIRE_SIDECAR=1")
	}
}

// isSpend reports whether later calls wait for the event's receipt. It needs the lock.
func (w *Worker) isSpend(progress *pb.Progress) bool {
	if progress.GetToolCompleted() != nil || progress.GetToolFailed() != nil {
		// Where a sidecar is required, the receipt of each call shows that it still answers.
		return w.countsCalls || w.requireSidecar
	}
	return progress.GetModelEnded() != nil
}
