package roundabout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"example.com/roundabout/internal/pb"
	"example.com/roundabout/internal/values"
	"example.com/roundabout/internal/work"
)

// Child is a worker that has been announced, for another process or this one to run.
type Child struct {
	Ref Ref
	// BudgetUSD is its allowance, and Grants its tools. Nil means no limit.
	BudgetUSD *float64
	Grants    []string
	// Confirmed is false while those are only what was asked for, the sidecar being down or slow.
	Confirmed bool

	address, parentID string
}

// Env returns the variables that make a process this child: append them to os.Environ().
func (c *Child) Env() []string {
	var grants string
	if c.Grants != nil {
		grants = values.Whole(c.Grants)
	}
	return []string{
		"ROUNDABOUT_ADDRESS=" + c.address,
		"ROUNDABOUT_OWNER=" + c.Ref.Owner,
		"ROUNDABOUT_RUN_ID=" + c.Ref.RunID,
		"ROUNDABOUT_PARENT_ID=" + c.parentID,
		"ROUNDABOUT_WORKER_ID=" + c.Ref.WorkerID,
		"ROUNDABOUT_GRANTS=" + grants,
	}
}

// Spawn announces a child. Its budget is set aside from this worker's, and lowered to what is
// left; if nothing is, the error is ErrDenied.
func (w *Worker) Spawn(ctx context.Context, spec Spec) (*Child, error) {
	if err := w.stopCause(ctx); err != nil {
		return nil, err
	}
	if spec.Owner != "" || spec.RunID != "" || spec.ParentID != "" || spec.Subscribe != nil {
		return nil, errors.New("roundabout: Spawn takes no Owner, RunID, ParentID or Subscribe")
	}
	spec.WorkerID, spec.ParentID = cmp.Or(spec.WorkerID, randomID("w-")), w.ref.WorkerID
	it, err := spec.started()
	if err != nil {
		return nil, fmt.Errorf("roundabout: %w", err)
	}
	spawned := &pb.Spawned{ChildId: spec.WorkerID, Task: it.Task, Name: it.Name, Labels: it.Labels, Limits: it.Limits, Grants: it.Grants}

	w.client.mu.Lock()
	defer w.client.mu.Unlock()
	entry := w.emit(work.Progress(&pb.Progress{Detail: &pb.Progress_Spawned{Spawned: spawned}}))
	if entry == nil {
		return nil, cmp.Or(context.Cause(w.ctx), ErrFinished)
	}
	w.waitForReply(ctx, func() bool { return entry.Receipt != nil })
	if err := w.stopCause(ctx); err != nil {
		return nil, err
	}
	if refusal := entry.Receipt.GetRefusal(); refusal != nil {
		rule := cmp.Or(refusal.Rule, lowerName(refusal.Code, "REFUSAL_CODE_"))
		return nil, denied("the spawn of "+spec.WorkerID, rule, "", refusal.Message)
	}
	child := &Child{
		Ref: Ref{w.ref.Owner, w.ref.RunID, spec.WorkerID}, BudgetUSD: spec.Limits.BudgetUSD,
		Grants: narrowest(w.grants, spec.Grants), address: w.client.config.Address, parentID: w.ref.WorkerID,
	}
	if terms := entry.Receipt.GetTerms(); terms != nil {
		child.Confirmed, child.Grants, child.BudgetUSD = true, grantsOf(terms), nil
		if terms.Limits != nil && terms.Limits.CostMicroUsd != nil {
			child.BudgetUSD = new(float64(*terms.Limits.CostMicroUsd) / 1e6)
		}
	}
	if child.Grants != nil {
		w.childGrants[spec.WorkerID] = slices.Clone(child.Grants)
	}
	return child, nil
}

func (w *Worker) grantsOfChild(id string) []string {
	w.client.mu.Lock()
	defer w.client.mu.Unlock()
	return narrowest(w.grants, w.childGrants[id])
}
