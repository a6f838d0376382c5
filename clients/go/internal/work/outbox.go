package work

import "slices"

const (
	batchEvents   = 256
	batchBytes    = 1 << 20
	windowBatches = 8
	windowBytes   = 8 << 20
)

// outbox holds events, in order and within a cap, from when they happen until they are receipted.
type outbox struct {
	queued              []*Entry
	inFlight            [][]*Entry
	size, inFlightBytes int
	capacity, shedAbove int
	// Events dropped without being summed in an Omitted.
	lost int
}

func sizeOf(entries []*Entry) (size int) {
	for _, e := range entries {
		size += e.size
	}
	return size
}

func (o *outbox) all() []*Entry { return append(slices.Concat(o.inFlight...), o.queued...) }

func (o *outbox) canSend() bool {
	return len(o.queued) > 0 && len(o.inFlight) < windowBatches && o.inFlightBytes < windowBytes
}

func (o *outbox) add(e *Entry) {
	o.queued = append(o.queued, e)
	o.size += e.size
	e.attempt.unreceipted++
}

func (o *outbox) release(e *Entry) {
	o.size -= e.size
	e.attempt.unreceipted--
}

// takeBatch moves a batch into flight. An event that is larger than a batch is sent alone.
func (o *outbox) takeBatch() []*Entry {
	count, size := 0, 0
	for _, e := range o.queued {
		if count == batchEvents || count > 0 && size+e.size > batchBytes {
			break
		}
		e.sent = true
		count, size = count+1, size+e.size
	}
	batch := slices.Clone(o.queued[:count])
	clear(o.queued[:count])
	o.queued = o.queued[count:]
	o.inFlight = append(o.inFlight, batch)
	o.inFlightBytes += size
	return batch
}

// popReceipted removes the first events of the oldest batch in flight, and returns them.
func (o *outbox) popReceipted(count int) []*Entry {
	receipted := o.inFlight[0][:count]
	if o.inFlight[0] = o.inFlight[0][count:]; len(o.inFlight[0]) == 0 {
		o.inFlight = slices.Delete(o.inFlight, 0, 1)
	}
	for _, e := range receipted {
		o.release(e)
		o.inFlightBytes -= e.size
	}
	if o.size <= o.capacity {
		o.shedAbove = o.capacity
	}
	return receipted
}

// withdraw removes an event, if it was never sent.
func (o *outbox) withdraw(e *Entry) bool {
	if e.sent {
		return false
	}
	if at := slices.Index(o.queued, e); at >= 0 {
		o.queued = slices.Delete(o.queued, at, at+1)
		o.release(e)
	}
	return true
}

// rewind puts everything in flight back at the head of the queue.
func (o *outbox) rewind() {
	if len(o.inFlight) > 0 {
		o.queued, o.inFlight, o.inFlightBytes = o.all(), nil, 0
	}
}

// shed drops events that were never sent, least important first. It goes down to 75% of the
// cap, since each pass reads the whole queue.
func (o *outbox) shed() {
	entries := o.queued
	for _, e := range entries {
		o.release(e)
		e.Shed = true
	}
	room := o.capacity*3/4 - o.size
	entries = foldDetail(entries, sizeOf(entries)-room)
	stripCalls(entries, sizeOf(entries)-room)
	entries, lost := dropFinishedWorkers(entries, sizeOf(entries)-room)
	o.queued, o.lost = nil, o.lost+lost
	for _, e := range entries {
		o.add(e)
		e.Shed = false
	}
	// Events that cannot be shed may exceed the cap. Avoid scanning them on every emit.
	if o.shedAbove = o.capacity; o.size > o.capacity {
		o.shedAbove = o.size + o.capacity/4
	}
}
