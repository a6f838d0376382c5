package roundabout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"example.com/roundabout/internal/pb"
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
	parent            *Worker
	spec              Spec
	terms             childTerms
}

// Env returns the variables that make a process this child: append them to os.Environ().
func (c *Child) Env() []string {
	terms := c.terms
	terms.held = c.Grants
	return append([]string{
		"ROUNDABOUT_ADDRESS=" + c.address,
		"ROUNDABOUT_OWNER=" + c.Ref.Owner,
		"ROUNDABOUT_RUN_ID=" + c.Ref.RunID,
		"ROUNDABOUT_PARENT_ID=" + c.parentID,
		"ROUNDABOUT_WORKER_ID=" + c.Ref.WorkerID,
	}, terms.env()...)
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
	w.waitForReply(ctx, func() bool { return entry.Receipt != nil || w.client.silent })
	if err := w.stopCause(ctx); err != nil {
		return nil, err
	}
	if delete(w.lateSpawns, spec.WorkerID); entry.Receipt == nil {
		w.lateSpawns[spec.WorkerID] = entry
	}
	if refusal := entry.Receipt.GetRefusal(); refusal != nil {
		rule := cmp.Or(refusal.Rule, lowerName(refusal.Code, "REFUSAL_CODE_"))
		return nil, denied("the spawn of "+spec.WorkerID, rule, "", refusal.Message)
	}
	child := &Child{
		Ref: Ref{w.ref.Owner, w.ref.RunID, spec.WorkerID}, BudgetUSD: spec.Limits.BudgetUSD,
		Grants: narrowest(w.grants, spec.Grants), address: w.client.config.Address, parentID: w.ref.WorkerID,
		parent: w, spec: spec, terms: termsOfSpawn(spawned),
	}
	child.spec.ParentID = ""
	if terms := entry.Receipt.GetTerms(); terms != nil {
		child.Confirmed, child.Grants, child.BudgetUSD = true, narrowest(grantsOf(terms.Grants), w.ceiling), nil
		if spec.Grants != nil {
			child.terms.Grants = slices.Clone(child.Grants)
		}
		if terms.Limits != nil && terms.Limits.CostMicroUsd != nil {
			child.BudgetUSD = new(float64(*terms.Limits.CostMicroUsd) / 1e6)
			// The allowance may have been lowered. Limits that it did not ask for stay its ancestors'.
			if it.Limits.CostMicroUsd != nil {
				child.terms.Limits.CostMicroUSD = terms.Limits.CostMicroUsd
			}
		}
	}
	child.terms.held, child.terms.requireSidecar = slices.Clone(child.Grants), spec.RequireSidecar || w.requireSidecar
	w.children[spec.WorkerID] = child.terms
	return child, nil
}

func (w *Worker) termsOfChild(id string) childTerms {
	w.client.mu.Lock()
	defer w.client.mu.Unlock()
	return w.children[id]
}

// adopt gives a child in this process the guards that hold until the sidecar sends its terms.
func (w *Worker) adopt(child *Worker) {
	w.client.mu.Lock()
	defer w.client.mu.Unlock()
	if child.client == w.client {
		child.parent = w
	}
	child.grants = narrowest(w.grants, child.grants)
	child.metered, child.countsCalls = child.metered || w.metered, child.countsCalls || w.countsCalls
}
