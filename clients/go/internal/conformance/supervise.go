package main

import (
	"context"
	"time"

	"example.com/roundabout"
)

func (d *driver) supervise(ctx context.Context, c command) (reply, error) {
	if c.Timeout != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout())
		defer cancel()
	}
	options := roundabout.Supervision{CheckInInterval: 100 * time.Millisecond, WakeOnTrouble: c.WakeOnTrouble}
	if c.SkipLast {
		options.Skip = d.problems
	}
	if c.Decide != nil {
		options.OnCheckIn = func(report roundabout.CheckIn) (decision roundabout.Decision) {
			if report.State != "not_started" && c.Decide != nil {
				decision, c.Decide = *c.Decide, nil
			}
			return decision
		}
	}
	return d.describe(d.client.Supervise(ctx, roundabout.ParseRef(c.Target), options))
}

func (d *driver) describe(outcome roundabout.Outcome, err error) (reply, error) {
	if outcome.Status == "" {
		return nil, err
	}
	problems := []string{}
	d.problems = nil
	for _, problem := range outcome.Problems {
		problems, d.problems = append(problems, problem.Worker.WorkerID+" "+problem.Kind), append(d.problems, problem.ID)
	}
	result := reply{"status": outcome.Status, "value": outcome.Value, "message": outcome.Message, "question": nil, "problems": problems, "text": outcome.String()}
	if outcome.Request != nil {
		d.request, result["question"] = outcome.Request, outcome.Request.Text
	}
	return result, nil
}
