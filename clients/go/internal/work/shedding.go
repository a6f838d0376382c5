package work

import (
	"slices"

	"example.com/roundabout/internal/pb"
)

// foldDetail replaces the oldest notes and whole calls with one Omitted for each attempt.
func foldDetail(entries []*Entry, excess int) []*Entry {
	endOf, needed := pairCalls(entries)
	dropped := map[*Entry]bool{}
	for _, e := range entries {
		if excess <= 0 {
			break
		}
		if e.sent || needed[e] {
			continue
		}
		dropped[e], excess = true, excess-e.size
		if end := endOf[e]; end != nil {
			dropped[end], excess = true, excess-end.size
		}
	}
	last, totals := map[*Attempt]*Entry{}, map[*Attempt]*pb.Omitted{}
	for _, e := range entries {
		if dropped[e] {
			if last[e.attempt] == nil {
				totals[e.attempt] = &pb.Omitted{}
			}
			last[e.attempt] = e
			tally(totals[e.attempt], e)
		}
	}
	var kept []*Entry
	for _, e := range entries {
		if !dropped[e] {
			kept = append(kept, e)
		} else if e == last[e.attempt] {
			omitted := Progress(&pb.Progress{Detail: &pb.Progress_Omitted{Omitted: totals[e.attempt]}})
			kept = append(kept, newEntry(e.attempt, e.event.Seq, e.event.TimeUs, omitted))
		}
	}
	return kept
}

// pairCalls pairs calls' starts with their ends, and finds entries that may not be dropped alone.
func pairCalls(entries []*Entry) (endOf map[*Entry]*Entry, needed map[*Entry]bool) {
	type call struct {
		attempt *Attempt
		id      string
	}
	endOf, needed = map[*Entry]*Entry{}, map[*Entry]bool{}
	open, checkpoints, waits := map[call]*Entry{}, map[*Attempt]*Entry{}, map[*Attempt]*Entry{}
	for _, e := range entries {
		// The ending names these calls, so their starts must arrive.
		for _, id := range e.event.GetFailed().GetStillRunning() {
			delete(open, call{e.attempt, id})
		}
		id, starts, ends := e.call()
		switch progress := e.progress(); {
		case starts:
			open[call{e.attempt, id}], needed[e] = e, true
		case ends:
			needed[e] = id != ""
			if start := open[call{e.attempt, id}]; start != nil {
				endOf[start], needed[start] = e, false
			}
		case progress.GetNote().GetCheckpointJson() != "":
			delete(needed, checkpoints[e.attempt])
			checkpoints[e.attempt], needed[e] = e, true
		case progress.GetWaiting() != nil:
			delete(needed, waits[e.attempt])
			waits[e.attempt], needed[e] = e, true
		case progress.GetIdle() != nil:
			needed[e] = e.event.Seq == e.attempt.lastSeq
		case progress.GetNote() == nil && progress.GetOmitted() == nil:
			needed[e] = true
		}
	}
	return endOf, needed
}

// stripCalls removes payloads from call starts and ends that cannot be dropped.
func stripCalls(entries []*Entry, excess int) {
	for _, e := range entries {
		if excess <= 0 {
			return
		}
		if _, starts, ends := e.call(); !e.sent && (starts || ends) {
			excess -= e.size
			e.strip()
			excess += e.size
		}
	}
}

// dropFinishedWorkers is the last resort: it drops the oldest finished workers never yet sent.
func dropFinishedWorkers(entries []*Entry, excess int) (kept []*Entry, lost int) {
	if excess <= 0 {
		return entries, 0
	}
	sizes, dropped := map[*Attempt]int{}, map[*Attempt]bool{}
	for _, e := range entries {
		sizes[e.attempt] += e.size
	}
	for _, e := range entries {
		if excess > 0 && e.isStarted() && !e.sent && e.attempt.Closed {
			dropped[e.attempt], excess = true, excess-sizes[e.attempt]
		}
		if dropped[e.attempt] {
			lost += e.count()
		}
	}
	return slices.DeleteFunc(entries, func(e *Entry) bool { return dropped[e.attempt] }), lost
}
