package roundabout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"example.com/roundabout/internal/pb"
)

// How long the process of an attempt that has just ended gets to exit.
const exitTimeout = 5 * time.Second

// Retry runs a child that has failed again, from its checkpoint, and supervises the new attempt.
// It spawns the child on the same terms, and launch starts it. The error is a *RefusedError if the
// child has succeeded or may still be running.
func (w *Worker) Retry(ctx context.Context, child *Child, launch func(*Child) error, options Supervision) (Outcome, error) {
	if err := w.stopCause(ctx); err != nil {
		return Outcome{}, err
	}
	if child == nil || child.parent != w || launch == nil {
		return Outcome{}, errors.New("roundabout: Retry takes a child that this worker spawned, and a function to launch it")
	}
	ctx = context.WithValue(ctx, workerKey{}, w)
	if err := w.runAgain(ctx, child, launch); err != nil {
		return Outcome{}, err
	}
	return w.client.Supervise(ctx, child.Ref, options)
}

func (w *Worker) runAgain(ctx context.Context, child *Child, launch func(*Child) error) error {
	// Two goroutines that both saw the failure must not both launch it.
	if _, busy := w.retrying.LoadOrStore(child.Ref.WorkerID, nil); busy {
		return &RefusedError{"invalid", child.Ref.String() + " is being run again already"}
	}
	defer w.retrying.Delete(child.Ref.WorkerID)
	if err := w.client.makeReady(ctx, child.Ref); err != nil {
		return err
	}
	child, err := w.Spawn(ctx, child.spec)
	if err != nil {
		return err
	}
	if err = launch(child); err != nil {
		// Otherwise its budget would stay reserved until its start deadline.
		_ = w.client.Cancel(ctx, child.Ref, "it could not be launched")
	}
	return err
}

// makeReady revokes a worker's standing cancel. It fails if the worker cannot run again, or may
// still be running.
func (c *Client) makeReady(ctx context.Context, ref Ref) error {
	for giveUpAt := time.Now().Add(exitTimeout); ; {
		report, err := c.peek(ctx, ref, connectTimeout)
		if err != nil {
			return err
		}
		switch worker, seen := report.Worker, checkInOf(report.Worker); {
		case seen.State == "succeeded":
			return &RefusedError{"finished", ref.String() + " has succeeded, so it is not run again"}
		case !slices.Contains([]string{"failed", "cancelled", "lost"}, seen.State):
			return &RefusedError{"invalid", ref.String() + " has not ended; wait for it or cancel it"}
		case len(seen.StillRunning) == 0:
			if slices.ContainsFunc(worker.Commands, func(it *pb.CommandStatus) bool { return it.Kind == "cancel" }) {
				_, err = c.command(ctx, ref, revokeCommand("it is being run again"), connectTimeout, true)
			}
			return err
		case time.Now().After(giveUpAt):
			return &RefusedError{"invalid", fmt.Sprintf("%s is still running %s; end its process", ref, seen.StillRunning[0].Tool)}
		}
		if !pause(ctx) {
			return context.Cause(ctx)
		}
	}
}

// awaitSpawn waits until the sidecar has the worker's spawn of the target, or it would show an
// earlier attempt's failure.
func (w *Worker) awaitSpawn(ctx context.Context, target Ref) error {
	if w == nil || target.RunID != "" && target.RunID != w.ref.RunID {
		return nil
	}
	c := w.client
	c.mu.Lock()
	spawn := w.lateSpawns[target.WorkerID]
	stored := func() bool { return spawn == nil || spawn.Receipt != nil || spawn.Shed }
	done := stored()
	c.mu.Unlock()
	if done {
		return nil
	}
	// This fails if there is no sidecar.
	if _, err := c.peek(ctx, target, connectTimeout); unlessGone(err) != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sendNow()
	if w.wait(ctx, reconnectTimeout, stored); stored() {
		return nil
	}
	return cmp.Or(w.stopCause(ctx), fmt.Errorf("%w at %s: it has not stored a spawn in time", ErrUnreachable, c.config.Address))
}
