package roundabout

import "example.com/roundabout/internal/pb"

// Decision is the reply to a check-in. The zero Decision keeps waiting.
type Decision struct {
	// Steer, if not empty, is a message for the worker's next turn.
	Steer string
	// Cancel, if not empty, is the reason to cancel it. The wait lasts until it stops or the
	// cancel is overdue.
	Cancel string
	// Exit, if not empty, is the reason to end the wait now, with StatusLeftEarly. The worker is
	// cancelled unless Keep is set.
	Exit string
	Keep bool
	// Force makes a cancel end open calls too.
	Force bool
	// Each of these, if not empty, is the reason for that command. An interrupt ends the check-in's
	// oldest open call, unless that has ended meanwhile.
	Interrupt, Pause, Resume string
}

// commands lists those that leave the wait going.
func (d Decision) commands(open []*pb.OpenCall) (commands []*pb.CommandRequest) {
	if d.Steer != "" {
		commands = append(commands, steerCommand(d.Steer))
	}
	if d.Pause != "" {
		commands = append(commands, pauseCommand(d.Pause))
	}
	// By its id, so that a call which has begun since the check-in is left alone.
	if d.Interrupt != "" && len(open) > 0 {
		commands = append(commands, interruptCommand(open[0].CallId, d.Interrupt))
	}
	if d.Resume != "" {
		commands = append(commands, resumeCommand(d.Resume))
	}
	return commands
}
