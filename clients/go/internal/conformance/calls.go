package main

import (
	"cmp"
	"context"

	"example.com/roundabout"
)

func tool(ctx context.Context, c command) (reply, error) {
	spec, ran := roundabout.ToolSpec{Name: c.Name}, false
	if c.Permit || c.Approval != "" || c.ReserveUSD != nil {
		approvals := map[string]roundabout.Approval{"supervisor": roundabout.BySupervisor, "person": roundabout.ByPerson}
		spec.Permit = &roundabout.Permit{Approval: approvals[c.Approval], ReserveUSD: *cmp.Or(c.ReserveUSD, new(0.0))}
	}
	_, err := roundabout.Tool(spec, func(ctx context.Context, _ any) (any, error) {
		ran = !c.Hangs
		return withBigInts(c.Result), cmp.Or(c.hang(ctx), c.err())
	})(ctx, withBigInts(c.Args))
	if ran {
		return reply{"ran": true}, nil
	}
	return nil, err
}

func callModels(ctx context.Context, c command) error {
	for range max(1, c.Calls) {
		_, err := roundabout.CallModel(ctx, roundabout.ModelSpec{Model: c.Model}, func(ctx context.Context, usage *roundabout.Usage) (any, error) {
			*usage = c.usage()
			return nil, c.hang(ctx)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// begin returns once the tool's code is running.
func (d *driver) begin(ctx context.Context, c command) {
	began, released, outcome := make(chan struct{}), make(chan struct{}), make(chan error)
	go func() {
		_, err := roundabout.Tool(roundabout.ToolSpec{Name: c.Name}, func(context.Context, struct{}) (string, error) {
			close(began)
			<-released
			return "late", nil
		})(ctx, struct{}{})
		outcome <- err
	}()
	d.release = func() error { close(released); return <-outcome }
	<-began
}

func (c command) hang(ctx context.Context) error {
	if !c.Hangs {
		return nil
	}
	<-ctx.Done()
	return ctx.Err()
}
