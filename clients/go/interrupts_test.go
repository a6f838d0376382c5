package roundabout

import (
	"context"
	"errors"
	"iter"
	"slices"
	"testing"

	"example.com/roundabout/internal/pb"
)

// deliver hands the worker a command, as its stream would.
func deliver(ctx context.Context, command *pb.Command) {
	w := FromContext(ctx)
	command.CommandId, command.Reason = randomID(""), "hung"
	command.Worker = &pb.WorkerRef{Owner: "default", RunId: w.ref.RunID, WorkerId: w.ref.WorkerID}
	w.client.receive(&pb.WorkResponse{Commands: []*pb.Command{command}})
}

func interruptCall(ctx context.Context, number string) {
	id := FromContext(ctx).attempt.ID[:8] + "-" + number
	deliver(ctx, &pb.Command{Kind: &pb.Command_Interrupt{Interrupt: &pb.Interrupt{CallId: id}}})
}

func hang(ctx context.Context, _ int) (int, error) {
	<-ctx.Done()
	return 0, ctx.Err()
}

func TestInterruptReachesWhatIsInsideTheCallAndNothingElse(t *testing.T) {
	sidecar, _ := serve(t, "")
	client := connect(t)
	within(t.Context(), client, Spec{}, func(top context.Context) {
		inner := Tool(ToolSpec{Name: "inner"}, func(ctx context.Context, in int) (int, error) {
			interruptCall(top, "1")
			return hang(ctx, in)
		})
		_, err := Tool(ToolSpec{Name: "outer"}, func(ctx context.Context, in int) (int, error) {
			Run(ctx, client, Spec{}, func(ctx context.Context) (int, error) { return inner(ctx, in) })
			return 0, nil
		})(top, 0)
		if !errors.Is(err, ErrInterrupted) || errors.Is(err, context.Canceled) {
			t.Errorf("the call's error is %v", err)
		}
		interruptCall(top, "1")
		kept, err := Tool(ToolSpec{Name: "next"}, func(ctx context.Context, _ int) (context.Context, error) { return ctx, nil })(top, 0)
		if err != nil || kept.Err() != nil {
			t.Errorf("the next call gave %v, and its context %v", err, kept.Err())
		}
	})
	client.Flush(t.Context())
	var ends []string
	for len(sidecar.events) > 0 {
		event := <-sidecar.events
		if failed := event.GetProgress().GetToolFailed(); failed != nil {
			ends = append(ends, failed.Tool+" "+failed.ErrorType+" "+failed.Message)
		} else if event.GetFailed().GetCancelled() {
			ends = append(ends, "cancelled")
		}
	}
	if want := []string{"inner Interrupted hung", "cancelled", "outer Interrupted hung"}; !slices.Equal(ends, want) {
		t.Errorf("got %q, want %q", ends, want)
	}
}

func TestInterruptedStreamEndsWithTheError(t *testing.T) {
	serve(t, "")
	endless := Tool(ToolSpec{Name: "stream"}, func(context.Context, int) (iter.Seq2[int, error], error) {
		return func(yield func(int, error) bool) {
			for n := 0; n < 100 && yield(n, nil); n++ {
			}
		}, nil
	})
	var got []string
	within(t.Context(), connect(t), Spec{}, func(ctx context.Context) {
		stream, _ := endless(ctx, 0)
		for item, err := range stream {
			got = append(got, ruleOf(item, err))
			interruptCall(ctx, "1")
		}
	})
	if want := []string{"ran", "roundabout: interrupted by a supervisor: hung"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOnlyAForcedCancelEndsAShieldedCall(t *testing.T) {
	serve(t, "")
	var got []bool
	within(t.Context(), connect(t), Spec{}, func(top context.Context) {
		_, err := Tool(ToolSpec{Name: "shielded"}, func(ctx context.Context, _ int) (int, error) {
			for _, force := range []bool{false, true} {
				deliver(top, &pb.Command{Kind: &pb.Command_Cancel{Cancel: &pb.Cancel{Force: force}}})
				got = append(got, ctx.Err() != nil)
			}
			return 0, nil
		})(context.WithoutCancel(top), 0)
		_, cancelled := errors.AsType[*CancelledError](err)
		got = append(got, cancelled)
	})
	if want := []bool{false, true, true}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestPauseHoldsUsageAndAChildThatHasNoTermsYet(t *testing.T) {
	sidecar, _ := serve(t, "")
	client := connect(t)
	within(t.Context(), client, Spec{}, func(top context.Context) {
		w := FromContext(top)
		setPaused := func(paused bool) {
			client.receive(&pb.WorkResponse{Terms: []*pb.Terms{{Worker: w.ref.proto(), Attempt: w.attempt.ID, Paused: paused}}})
		}
		setPaused(true)
		done := make(chan string, 2)
		go func() { w.Usage(Usage{}); done <- "usage" }()
		go within(top, client, Spec{}, func(ctx context.Context) { done <- ruleOf(Tool(ToolSpec{Name: "read"}, echo)(ctx, 1)) })
		for held := 0; held < 2; {
			select {
			case event := <-sidecar.events:
				held += int(event.GetProgress().GetWaiting().GetWaits())
			case what := <-done:
				t.Fatalf("%s was not held", what)
			}
		}
		setPaused(false)
		if got := []string{<-done, <-done}; !slices.Contains(got, "ran") {
			t.Errorf("after the pause, got %q", got)
		}
	})
}
