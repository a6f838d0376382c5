package roundabout

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"example.com/roundabout/internal/pb"
)

func (r *recorder) Peek(context.Context, *pb.PeekRequest) (*pb.PeekResponse, error) {
	time.Sleep(2 * connectTimeout)
	return &pb.PeekResponse{Report: &pb.Report{Worker: &pb.Worker{}}}, nil
}

func (r *recorder) Command(_ context.Context, request *pb.CommandRequest) (*pb.CommandResponse, error) {
	return &pb.CommandResponse{Unable: []*pb.WorkerRef{request.Target}}, nil
}

func TestSlowSidecarIsWaitedForAndAnAbsentOneIsNot(t *testing.T) {
	defer func(was time.Duration) { connectTimeout = was }(connectTimeout)
	connectTimeout = 200 * time.Millisecond
	_, server := serve(t, "")
	if _, err := connect(t).Peek(t.Context(), ParseRef("r/w")); err != nil {
		t.Errorf("a slow sidecar gave %v", err)
	}
	server.Stop()
	soon, cancel := context.WithTimeout(t.Context(), reconnectTimeout/2)
	defer cancel()
	if _, err := connect(t).Peek(soon, ParseRef("r/w")); !errors.Is(err, ErrUnreachable) {
		t.Errorf("an absent sidecar gave %v", err)
	}
}

func TestCommandThatCannotHaveItsEffectIsAnError(t *testing.T) {
	serve(t, "")
	client, target := connect(t), ParseRef("r/w")
	if err := client.Pause(t.Context(), target, ""); !errors.Is(err, ErrUnable) {
		t.Errorf("pausing a worker that is unable gave %v", err)
	}
	if err := client.Limit(t.Context(), target, Limits{}, ""); err == nil || errors.Is(err, ErrUnable) {
		t.Errorf("no limit gave %v", err)
	}
	t.Setenv("ROUNDABOUT_PARENT_ID", "top")
	if err := client.Limit(t.Context(), target, Limits{MaxCalls: new(9)}, ""); !isRefusal(err, "forbidden") {
		t.Errorf("a limit from a spawned process gave %v", err)
	}
}

func TestProblemsComeBeforeTheResult(t *testing.T) {
	top, tree := Ref{"default", "r", "top"}, subtree{}
	paused := &pb.Paused{WorkerId: "top", Actor: "bob", Reason: "review"}
	tree.takeReport(&pb.Worker{Ref: top.proto(), Paused: paused, Commands: []*pb.CommandStatus{{Kind: "cancel", Actor: "ann", Overdue: true}}})
	tree.takeReport(&pb.Worker{
		Ref: Ref{"default", "r", "leaf"}.proto(), ParentId: "top", Paused: paused,
		Alerts:       []*pb.Alert{{Kind: "budget", Rule: "near_cost", Message: "nearly spent", Action: "notify"}, {Kind: "stuck", Message: "hung", Action: "steer"}},
		StillRunning: []*pb.OpenCall{{Tool: "curl", AgeUs: 3e6}},
	})
	outcome := Outcome{Worker: top, Status: StatusFailed, Value: Value(`"` + strings.Repeat("x", 5000) + `"`), Problems: tree.problems(top)}
	want := []string{
		"r/top failed",
		"r/top: overdue: it has not acted on the cancel by ann",
		"r/leaf: stuck: hung (policy: steer)",
		"r/top: paused: by bob: review",
		"r/leaf: budget: nearly spent",
		"r/leaf: still_running: curl has not returned after 3s",
	}
	if lines := strings.Split(outcome.String(), "\n"); !slices.Equal(lines[:len(lines)-1], want) {
		t.Errorf("got %q", lines[:len(lines)-1])
	}
	for most := range 700 {
		if text := outcome.Render(most); utf8.RuneCountInString(text) > most {
			t.Fatalf("%q is longer than %d", text, most)
		}
	}
}
