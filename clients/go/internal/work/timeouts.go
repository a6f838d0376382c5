package work

import "time"

// How long a worker waits for a sidecar that is connected but silent. They are variables for the
// conformance driver, which raises them so that they do not expire on a busy machine.
var (
	// OpenTimeout is for the receipt of its start.
	OpenTimeout = 500 * time.Millisecond
	// ReplyTimeout is for a permit, a spawn or the receipts of spend.
	ReplyTimeout = 2 * time.Second
	// RequireTimeout is for a call that is refused without a sidecar. The driver leaves it alone.
	RequireTimeout = 2 * time.Second
)
