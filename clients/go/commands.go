package roundabout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"example.com/roundabout/internal/pb"
	"example.com/roundabout/internal/values"
)

const (
	retryPause = 100 * time.Millisecond
	// A first try that fails within this long was turned away. A slow sidecar keeps it waiting.
	atOnce = 5 * time.Second
)

// How long a supervisor waits where the connection is refused, and for a sidecar that is slow or
// has answered before.
var connectTimeout, reconnectTimeout = 5 * time.Second, time.Minute

// Peek returns a worker's current state.
func (c *Client) Peek(ctx context.Context, target Ref) (CheckIn, error) {
	report, err := c.peek(ctx, c.resolve(ctx, target), connectTimeout)
	if err != nil {
		return CheckIn{}, err
	}
	return checkInOf(report.Worker), nil
}

// Cancel tells a worker and its descendants to stop. Like the other commands, it returns once the
// sidecar has stored it, and is issued as the worker that ctx carries, if any.
func (c *Client) Cancel(ctx context.Context, target Ref, reason string) error {
	return c.issue(ctx, target, cancelCommand(reason, false))
}

// ForceCancel is a Cancel that also ends their open calls, even under context.WithoutCancel.
func (c *Client) ForceCancel(ctx context.Context, target Ref, reason string) error {
	return c.issue(ctx, target, cancelCommand(reason, true))
}

// Revoke withdraws a worker's pending cancel.
func (c *Client) Revoke(ctx context.Context, target Ref, reason string) error {
	return c.issue(ctx, target, revokeCommand(reason))
}

// Steer sends a message for the worker's next turn.
func (c *Client) Steer(ctx context.Context, target Ref, text string) error {
	return c.issue(ctx, target, steerCommand(text))
}

// Interrupt ends the call with that OpenCall.ID or, if it is empty, the worker's oldest open call.
// The worker goes on.
func (c *Client) Interrupt(ctx context.Context, target Ref, callID, reason string) error {
	return c.issue(ctx, target, interruptCommand(callID, reason))
}

// Pause holds a worker and its descendants before their next calls.
func (c *Client) Pause(ctx context.Context, target Ref, reason string) error {
	return c.issue(ctx, target, pauseCommand(reason))
}

// Resume ends a pause. A worker may resume only its descendants.
func (c *Client) Resume(ctx context.Context, target Ref, reason string) error {
	return c.issue(ctx, target, resumeCommand(reason))
}

// Limit replaces the limits that are set, and ends a pause or a cancel that the old ones caused.
// A worker may change only its descendants'.
func (c *Client) Limit(ctx context.Context, target Ref, limits Limits, reason string) error {
	changed, err := limits.proto()
	if limits == (Limits{}) {
		err = errors.New("no limit was given")
	}
	if err != nil {
		return fmt.Errorf("roundabout: %w", err)
	}
	return c.issue(ctx, target, &pb.CommandRequest{Reason: values.Text(reason), Kind: &pb.CommandRequest_Limit{Limit: &pb.SetLimits{Limits: changed}}})
}

func (c *Client) issue(ctx context.Context, target Ref, request *pb.CommandRequest) error {
	response, err := c.command(ctx, c.resolve(ctx, target), request, connectTimeout, false)
	if len(response.GetUnable()) > 0 {
		return fmt.Errorf("%w: %s", ErrUnable, cmp.Or(response.Warning, refOf(response.Unable[0]).String()))
	}
	return err
}

// Answer answers a question or a call for help. The first answer wins; others are refused.
func (c *Client) Answer(ctx context.Context, request *OpenRequest, value any) error {
	return c.settle(ctx, request, &pb.Answer{Verdict: pb.Verdict_VERDICT_ANSWERED, ValueJson: values.Whole(value)}, "")
}

// Approve lets a call go ahead. The error is ErrDenied if a guard denied it anyway.
// A worker cannot approve its own call, or one that needs a person.
func (c *Client) Approve(ctx context.Context, request *OpenRequest, reason string) error {
	return c.settle(ctx, request, &pb.Answer{Verdict: pb.Verdict_VERDICT_GRANTED}, reason)
}

// Deny refuses a call, or declines to answer.
func (c *Client) Deny(ctx context.Context, request *OpenRequest, reason string) error {
	return c.settle(ctx, request, &pb.Answer{Verdict: pb.Verdict_VERDICT_DENIED}, reason)
}

func cancelCommand(reason string, force bool) *pb.CommandRequest {
	return &pb.CommandRequest{Reason: values.Text(reason), Kind: &pb.CommandRequest_Cancel{Cancel: &pb.Cancel{Force: force}}}
}

func revokeCommand(reason string) *pb.CommandRequest {
	return &pb.CommandRequest{Reason: values.Text(reason), Kind: &pb.CommandRequest_Revoke{Revoke: &pb.Revoke{}}}
}

func interruptCommand(callID, reason string) *pb.CommandRequest {
	return &pb.CommandRequest{Reason: values.Text(reason), Kind: &pb.CommandRequest_Interrupt{Interrupt: &pb.Interrupt{CallId: values.Text(callID)}}}
}

func pauseCommand(reason string) *pb.CommandRequest {
	return &pb.CommandRequest{Reason: values.Text(reason), Kind: &pb.CommandRequest_Pause{Pause: &pb.Pause{}}}
}

func resumeCommand(reason string) *pb.CommandRequest {
	return &pb.CommandRequest{Reason: values.Text(reason), Kind: &pb.CommandRequest_Resume{Resume: &pb.Unpause{}}}
}

func steerCommand(text string) *pb.CommandRequest {
	return &pb.CommandRequest{Kind: &pb.CommandRequest_Steer{Steer: &pb.Steer{Text: values.Text(text)}}}
}

func (c *Client) settle(ctx context.Context, request *OpenRequest, answer *pb.Answer, reason string) error {
	if request == nil {
		return errors.New("roundabout: there is no request to settle")
	}
	answer.RequestId = values.Text(request.ID)
	granting := answer.Verdict == pb.Verdict_VERDICT_GRANTED
	onlyAsAncestor := granting && (request.NeedsPerson || request.Worker.WorkerID == "" || FromContext(ctx).is(request.Worker))
	command := &pb.CommandRequest{Reason: values.Text(reason), Kind: &pb.CommandRequest_Answer{Answer: answer}}
	response, err := c.command(ctx, request.Worker, command, connectTimeout, onlyAsAncestor)
	if granting && response.GetVerdict() == pb.Verdict_VERDICT_DENIED {
		return fmt.Errorf("%w: a guard refused the call after all", ErrDenied)
	}
	return err
}

func (w *Worker) is(ref Ref) bool {
	return w != nil && w.ref.WorkerID == ref.WorkerID && w.ref.RunID == cmp.Or(ref.RunID, w.ref.RunID) &&
		(w.ref.Owner == "" || ref.Owner == "" || w.ref.Owner == ref.Owner)
}

func (c *Client) command(ctx context.Context, target Ref, request *pb.CommandRequest, timeout time.Duration, onlyAsAncestor bool) (*pb.CommandResponse, error) {
	request.CommandId = randomID("") // It makes retries safe.
	request.Target = target.proto()
	// The process's own permissions would let a worker lift its own limit or pause.
	loosens := request.GetLimit() != nil || request.GetResume() != nil
	if me := FromContext(ctx); me != nil {
		request.Actor, request.Issuer = me.ref.WorkerID, me.ref.proto()
	} else if above := os.Getenv("ROUNDABOUT_PARENT_ID"); loosens && above != "" {
		return nil, &RefusedError{"forbidden", "this process runs under the worker " + above + ", so it may limit or resume only with a worker's context"}
	}
	service := pb.NewEventServiceClient(c.conn)
	response, err := call(ctx, c, service.Command, request, timeout)
	if request.Issuer != nil && !onlyAsAncestor && !loosens && isRefusal(err, "forbidden") {
		// The target is outside this worker's subtree. Retry with the process's own permissions.
		request.Issuer = nil
		response, err = call(ctx, c, service.Command, request, timeout)
	}
	if warning := response.GetWarning(); warning != "" {
		c.warn("%s", warning)
	}
	return response, err
}

// resolve looks up a bare id in the calling worker's run first.
func (c *Client) resolve(ctx context.Context, target Ref) Ref {
	if me := FromContext(ctx); me != nil && target.RunID == "" {
		nearby := Ref{cmp.Or(target.Owner, me.ref.Owner), me.ref.RunID, target.WorkerID}
		if _, err := c.peek(ctx, nearby, connectTimeout); !isRefusal(err, "not_found") {
			return nearby
		}
	}
	return target
}

func (c *Client) peek(ctx context.Context, target Ref, timeout time.Duration) (*pb.Report, error) {
	response, err := call(ctx, c, pb.NewEventServiceClient(c.conn).Peek, &pb.PeekRequest{Worker: target.proto()}, timeout)
	return response.GetReport(), err
}

// call makes a unary call, and retries until the timeout while the sidecar cannot be reached. One
// that takes the connection and is slow gets reconnectTimeout.
func call[In, Out any](ctx context.Context, c *Client, method func(context.Context, In, ...grpc.CallOption) (*Out, error), request In, timeout time.Duration) (*Out, error) {
	began := time.Now()
	limited, cancel := context.WithTimeout(ctx, reconnectTimeout)
	defer cancel()
	for first := true; ; first = false {
		var trailer metadata.MD
		response, err := method(limited, request, grpc.WaitForReady(!first), grpc.Trailer(&trailer))
		if err == nil {
			return response, nil
		}
		if first && time.Since(began) < atOnce {
			limited, cancel = context.WithDeadline(limited, began.Add(timeout))
			defer cancel()
		}
		if err = c.translateError(ctx, err, trailer); !isOutage(err) || !pause(limited) {
			return nil, err
		}
	}
}

func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(retryPause):
		return true
	}
}

// translateError turns a gRPC error into one of this package's.
func (c *Client) translateError(ctx context.Context, err error, trailer metadata.MD) error {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done() // gRPC may notice the deadline a moment before the context does.
	}
	switch problem, refusal := status.Convert(err), trailer.Get("roundabout-refusal"); {
	case len(refusal) > 0:
		return &RefusedError{refusal[0], problem.Message()}
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case c.hungUp():
		return ErrClosed
	case problem.Code() == codes.Unauthenticated, problem.Code() == codes.PermissionDenied:
		return &RefusedError{"forbidden", problem.Message()}
	case problem.Code() == codes.ResourceExhausted && strings.Contains(problem.Message(), "larger than"):
		return &RefusedError{"limit", problem.Message()}
	default: // A proxy reports a broken connection with almost any status.
		return fmt.Errorf("%w at %s: %s", ErrUnreachable, c.config.Address, problem.Message())
	}
}

// isOutage reports whether a retry may get past a translated error.
func isOutage(err error) bool {
	return errors.Is(err, ErrUnreachable) || isRefusal(err, "unavailable")
}

func isRefusal(err error, codes ...string) bool {
	refused, ok := errors.AsType[*RefusedError](err)
	return ok && slices.Contains(codes, refused.Code)
}
