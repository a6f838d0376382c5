package work

import (
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/roundabout/internal/pb"
)

const (
	stored = pb.ReceiptStatus_RECEIPT_STATUS_STORED
	later  = pb.ReceiptStatus_RECEIPT_STATUS_RETRY_LATER
)

// rig is a Protocol with one started attempt, on a manual clock.
type rig struct {
	*Protocol
	attempt  *Attempt
	now      time.Time
	commands int
}

func (r *rig) OnCommand(*pb.Command) bool { r.commands++; return false }
func (r *rig) OnTerms(*pb.Terms)          {}
func (r *rig) OnDelivery(*pb.Record)      {}
func (r *rig) OnReceipt()                 {}

func newRig(capacity int) *rig {
	r := &rig{Protocol: New(capacity), now: time.Unix(1e9, 0)}
	r.attempt = NewAttempt(&pb.WorkerRef{Owner: "o", RunId: "r", WorkerId: "w"}, "a", r)
	r.emit(&pb.Progress{Detail: &pb.Progress_Started{Started: &pb.Started{}}})
	r.welcome()
	r.after(0)
	r.receipts(stored)
	return r
}

func (r *rig) welcome() {
	r.Receive(&pb.WorkResponse{Welcome: &pb.Welcome{HeartbeatMs: 1000}}, r.now)
}

func (r *rig) emit(progress *pb.Progress) { r.Emit(r.attempt, Progress(progress), r.now) }

func (r *rig) note(checkpoint string) {
	r.emit(&pb.Progress{Detail: &pb.Progress_Note{Note: &pb.Note{CheckpointJson: checkpoint}}})
}

func (r *rig) start(id string) {
	start := &pb.ToolStarted{CallId: id, ArgsJson: strings.Repeat("1", 1000)}
	r.emit(&pb.Progress{Detail: &pb.Progress_ToolStarted{ToolStarted: start}})
}

func (r *rig) end(id string) {
	end := &pb.ToolCompleted{CallId: id, CostMicroUsd: new(int64(3))}
	r.emit(&pb.Progress{Detail: &pb.Progress_ToolCompleted{ToolCompleted: end}})
}

func (r *rig) after(d time.Duration) *pb.WorkRequest {
	r.now = r.now.Add(d)
	frame, _ := r.NextFrame(r.now)
	return frame
}

func (r *rig) receipts(statuses ...pb.ReceiptStatus) {
	batch := &pb.Receipts{}
	for _, status := range statuses {
		batch.Receipts = append(batch.Receipts, &pb.Receipt{Status: status})
	}
	r.Receive(&pb.WorkResponse{Receipts: []*pb.Receipts{batch}}, r.now)
}

func wantSeqs(t *testing.T, events []*pb.Event, want ...uint64) {
	t.Helper()
	var got []uint64
	for _, event := range events {
		got = append(got, event.Seq)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got events %v, want %v", got, want)
	}
}

func TestLingersThenBeats(t *testing.T) {
	r := newRig(1 << 20)
	r.note("")
	r.note("")
	wantSeqs(t, r.after(linger/2).GetEvents())
	wantSeqs(t, r.after(linger/2).GetEvents(), 2, 3)
	if early, due := r.after(999*time.Millisecond), r.after(time.Millisecond); early != nil || due == nil {
		t.Fatalf("heartbeats: early %v, due %v", early, due)
	}
}

func TestRetryWaitsForEveryRefusalAndKeepsOrder(t *testing.T) {
	r := newRig(1 << 20)
	r.note("")
	r.note("")
	r.after(linger)
	r.note("")
	r.after(linger)
	r.receipts(stored, later)
	r.note("")
	wantSeqs(t, r.after(Backoff(0)).GetEvents())
	r.receipts(later)
	wantSeqs(t, r.after(linger).GetEvents())
	frame := r.after(Backoff(0))
	wantSeqs(t, frame.GetEvents(), 3, 4, 5)
	if !frame.Retry {
		t.Fatal("the resend is not marked")
	}
}

func TestResumeHoldsOnlyWhatWasReceipted(t *testing.T) {
	r := newRig(1 << 20)
	r.start("done")
	r.end("done")
	r.start("open")
	r.after(linger)
	r.receipts(stored, stored, stored)
	r.end("open")
	r.after(linger)
	r.Receive(&pb.WorkResponse{Deliveries: []*pb.Delivery{{Recipient: r.attempt.Ref, Cursor: "c"}}}, r.now)
	r.Disconnect()
	resumed := r.Connect().Resume.Workers[0]
	wantSeqs(t, resumed.Standing, 1, 4)
	if resumed.Earlier.Calls != 1 || resumed.Earlier.Events != 2 || resumed.Cursor != "c" {
		t.Fatalf("resumed as %v", resumed)
	}
	r.welcome()
	wantSeqs(t, r.after(0).GetEvents(), 5)
}

func TestRepeatedCommandIsHeardOnceAndAcknowledgedTwice(t *testing.T) {
	r := newRig(1 << 20)
	command := &pb.Command{CommandId: "c", Worker: r.attempt.Ref}
	r.Receive(&pb.WorkResponse{Commands: []*pb.Command{command, command}}, r.now)
	if acks := r.after(0).GetAcks(); r.commands != 1 || len(acks) != 2 {
		t.Fatalf("heard %d, acknowledged %d", r.commands, len(acks))
	}
}

func TestSheddingKeepsTheCapTotalsAndEssentials(t *testing.T) {
	const capacity, calls = 20_000, 500
	r := newRig(capacity)
	r.start("open")
	r.note("1")
	r.note("2")
	for i := range calls {
		r.start(string(rune('A' + i)))
		r.end(string(rune('A' + i)))
		if r.outbox.size > capacity {
			t.Fatalf("holds %d bytes", r.outbox.size)
		}
	}
	total := &pb.Omitted{}
	for _, e := range r.outbox.queued {
		tally(total, e)
	}
	if total.Calls != calls || *total.Usage[0].CostMicroUsd != 3*calls || r.Unsent() != 2*calls+3 {
		t.Fatalf("totals are %v, with %d unsent", total, r.Unsent())
	}
	wantSeqs(t, r.after(linger).GetEvents()[:2], 2, 4)
}

func TestSpawnStandsUntilItsChildHasEnded(t *testing.T) {
	r := newRig(1 << 20)
	for _, id := range []string{"ended", "live"} {
		r.emit(&pb.Progress{Detail: &pb.Progress_Spawned{Spawned: &pb.Spawned{ChildId: id}}})
	}
	r.after(0)
	r.receipts(stored, stored)
	ending := &pb.Record{WorkerId: "ended", Ending: &pb.Ending{}}
	r.Receive(&pb.WorkResponse{Deliveries: []*pb.Delivery{{Recipient: r.attempt.Ref, Record: ending}}}, r.now)
	wantSeqs(t, r.Connect().Resume.Workers[0].Standing, 1, 3)
}

func TestUsageIsSummedApartWhereItsPriceWouldDiffer(t *testing.T) {
	r, total := newRig(1<<20), &pb.Omitted{}
	for _, end := range []*pb.ModelEnded{
		{Usage: &pb.Usage{CacheWriteTokens: 5, CacheWrite_1HTokens: 2}}, {Usage: &pb.Usage{CacheWriteTokens: 5, CacheWrite_1HTokens: 2}},
		{Usage: &pb.Usage{InputTokens: 1, Provider: "aws"}}, {Usage: &pb.Usage{InputTokens: 1, ServiceTier: "flex"}},
		{Usage: &pb.Usage{InputTokens: 1, Estimated: true}}, {}, {Error: "refused"},
	} {
		entry, _ := r.Emit(r.attempt, Progress(&pb.Progress{Detail: &pb.Progress_ModelEnded{ModelEnded: end}}), r.now)
		tally(total, entry)
	}
	var turns []int64
	for _, sum := range total.Usage {
		turns = append(turns, sum.Turns)
	}
	if !slices.Equal(turns, []int64{2, 1, 1, 1, 1}) || total.Usage[0].CacheWrite_1HTokens != 4 {
		t.Fatalf("summed as %v", total)
	}
}
