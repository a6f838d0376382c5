package work

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"example.com/roundabout/internal/pb"
)

// A worker that does not subscribe to its children's endings would otherwise keep every spawn.
const maxStandingSpawns = 10_000

// Listener receives the sidecar's messages for one attempt. It must not block.
type Listener interface {
	// OnCommand is called once per command, though an answer may repeat. It reports whether that
	// applied the command.
	OnCommand(*pb.Command) bool
	OnTerms(*pb.Terms)
	OnDelivery(*pb.Record)
	// OnReceipt says that one of the attempt's entries may have its Receipt, or have been shed.
	OnReceipt()
}

// Attempt is one execution of a worker in this process.
type Attempt struct {
	Ref      *pb.WorkerRef
	ID       string
	Listener Listener
	// Closed means that it will emit nothing more, but for the ends of calls that are still running.
	// Idle means that its last event was Idle.
	Closed, Idle bool

	lastSeq, lastReceiptedSeq uint64
	unreceipted               int
	endingReplaced            bool
	commands                  map[string]pb.CommandState
	cursor                    string
	// The calls that outlast its ending.
	stillRunning []string

	// The receipted events that a reconnect sends again.
	started, waiting, idle *Entry
	openCalls              map[string]*Entry
	requests, spawns       map[string]*Entry
	earlier                pb.Omitted
}

// NewAttempt returns an attempt that has emitted nothing.
func NewAttempt(ref *pb.WorkerRef, id string, listener Listener) *Attempt {
	return &Attempt{
		Ref: ref, ID: id, Listener: listener,
		commands:  map[string]pb.CommandState{},
		openCalls: map[string]*Entry{},
		requests:  map[string]*Entry{},
		spawns:    map[string]*Entry{},
	}
}

func (a *Attempt) resumable() bool { return a.started != nil }

// accept reports whether the event comes in time to be sent.
func (a *Attempt) accept(event *pb.Event) bool {
	if !a.Closed {
		a.stillRunning = slices.Clone(event.GetFailed().GetStillRunning())
		return true
	}
	id, _, ends := callOf(event)
	at := slices.Index(a.stillRunning, id)
	if !ends || at < 0 {
		return false
	}
	a.stillRunning = slices.Delete(a.stillRunning, at, at+1)
	return true
}

// settled means that it has ended and all its events are receipted. Some calls may still be running.
func (a *Attempt) settled() bool { return a.Closed && a.unreceipted == 0 }

// childEnded stops resending a child's spawn.
func (a *Attempt) childEnded(id string) {
	if spawn := a.spawns[id]; spawn != nil {
		delete(a.spawns, id)
		tally(&a.earlier, spawn)
	}
}

func (a *Attempt) stored(e *Entry) {
	if a.idle != nil {
		tally(&a.earlier, a.idle)
		a.idle = nil
	}
	switch id, starts, ends := e.call(); {
	case starts:
		a.openCalls[id] = e
	case e.isStarted():
		a.started = e
	case e.isEnding():
		a.started = nil
	case e.progress().GetSpawned() != nil && len(a.spawns) < maxStandingSpawns:
		childID := e.progress().GetSpawned().ChildId
		a.childEnded(childID)
		a.spawns[childID] = e
	case e.progress().GetIdle() != nil:
		a.idle = e
	case e.progress().GetWaiting().GetWaits() > 0:
		a.waiting = e
	case e.progress().GetWaiting() != nil:
		a.waiting = nil
	case a.requests[e.event.GetRequest().GetRequestId()] == e:
	default:
		if start := a.openCalls[id]; ends && start != nil {
			delete(a.openCalls, id)
			tally(&a.earlier, start)
		}
		tally(&a.earlier, e)
	}
}

// resumed describes the attempt to a new stream. If the events to resend do not fit, it drops
// their payloads, and then the newest calls and spawns.
func (a *Attempt) resumed(room int) *pb.ResumedWorker {
	standing := slices.AppendSeq([]*Entry{a.started, a.waiting, a.idle}, maps.Values(a.openCalls))
	standing = slices.AppendSeq(standing, maps.Values(a.requests))
	standing = slices.AppendSeq(standing, maps.Values(a.spawns))
	standing = slices.DeleteFunc(standing, func(e *Entry) bool { return e == nil || !e.Stored() })
	slices.SortFunc(standing, func(x, y *Entry) int { return cmp.Compare(x.event.Seq, y.event.Seq) })
	tight := sizeOf(standing) > room
	worker := &pb.ResumedWorker{Worker: a.Ref, Attempt: a.ID, Cursor: a.cursor, Earlier: proto.CloneOf(&a.earlier)}
	for _, e := range standing {
		if tight {
			e.strip()
		}
		room -= e.size
		if _, starts, _ := e.call(); room >= 0 || !starts && e.progress().GetSpawned() == nil {
			worker.Standing = append(worker.Standing, e.event)
		}
	}
	return worker
}
