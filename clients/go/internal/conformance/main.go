// Conformance is the Go client's driver for the suite described in docs/protocol.md.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math/big"
	"os"
	"strings"
	"time"

	"example.com/roundabout"
	"example.com/roundabout/internal/work"
)

type command struct {
	Op, ID, Task, Name, Text, Model, Kind, Target, Reason, Approval, Provider, Call string

	Labels                              map[string]string
	Grants, Options                     []string
	Value                               json.RawMessage
	Args, Result                        any
	Error, Deny                         *string
	Partial, Receipt, Permit, Estimated bool
	Hangs, Force                        bool
	Calls                               int
	Fraction, Timeout                   *float64
	Decide                              *roundabout.Decision

	BudgetUSD          *float64 `json:"budget_usd"`
	CostUSD            *float64 `json:"cost_usd"`
	ReserveUSD         *float64 `json:"reserve_usd"`
	MaxCalls           *int     `json:"max_calls"`
	InputTokens        int      `json:"input_tokens"`
	OutputTokens       int      `json:"output_tokens"`
	CacheReadTokens    int      `json:"cache_read_tokens"`
	CacheWriteTokens   int      `json:"cache_write_tokens"`
	CacheWrite1hTokens int      `json:"cache_write_1h_tokens"`
	ServiceTier        string   `json:"service_tier"`
	RequireSidecar     bool     `json:"require_sidecar"`
	WakeOnTrouble      bool     `json:"wake_on_trouble"`
	SkipLast           bool     `json:"skip_last"`
}

type reply map[string]any

type driver struct {
	client   *roundabout.Client
	in       *json.Decoder
	request  *roundabout.OpenRequest
	unread   map[*roundabout.Worker][]roundabout.Message
	release  func() error
	child    *roundabout.Child
	problems []string
}

func main() {
	work.OpenTimeout, work.ReplyTimeout = time.Hour, time.Hour
	client, err := roundabout.NewClient(roundabout.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close(context.Background())
	d := driver{client: client, in: json.NewDecoder(os.Stdin), unread: map[*roundabout.Worker][]roundabout.Message{}}
	d.in.UseNumber()
	d.serve(context.Background())
}

// serve carries out commands, and returns the "end" that stops it.
func (d *driver) serve(ctx context.Context) command {
	for {
		var c command
		if err := d.in.Decode(&c); err == io.EOF || c.Op == "end" {
			return c
		} else if err != nil {
			log.Fatal(err)
		}
		result, err := d.do(ctx, c)
		if err != nil {
			result = failure(err)
		}
		write(result)
	}
}

func (d *driver) do(ctx context.Context, c command) (reply, error) {
	switch w := roundabout.FromContext(ctx); c.Op {
	case "worker":
		return d.worker(ctx, c)
	case "progress":
		return progress(w, c), nil
	case "checkpoint":
		w.Checkpoint(native(c.Value))
		return reply{}, nil
	case "usage":
		w.Usage(c.usage())
		return reply{}, nil
	case "model":
		return reply{}, callModels(ctx, c)
	case "tool":
		return tool(ctx, c)
	case "begin":
		d.begin(ctx, c)
		return reply{}, nil
	case "release":
		return reply{"ran": true}, d.release()
	case "ask":
		value, err := w.Ask(ctx, roundabout.Question{Text: c.Text, Options: c.Options, Timeout: c.timeout()})
		return reply{"value": value}, err
	case "spawn":
		return d.spawn(ctx, w, c)
	case "retry":
		return d.describe(w.Retry(ctx, d.child, func(*roundabout.Child) error { return nil }, roundabout.Supervision{}))
	case "message":
		return d.message(ctx, w, c.Kind)
	case "await_cancel":
		<-ctx.Done()
		if cancel, ok := errors.AsType[*roundabout.CancelledError](context.Cause(ctx)); ok {
			return reply{"reason": cancel.Reason, "superseded": cancel.Superseded}, nil
		}
		return nil, context.Cause(ctx)
	case "supervise":
		return d.supervise(ctx, c)
	case "answer":
		if c.Deny != nil {
			return reply{}, d.client.Deny(ctx, d.request, *c.Deny)
		} else if c.Value != nil {
			return reply{}, d.client.Answer(ctx, d.request, native(c.Value))
		}
		return reply{}, d.client.Approve(ctx, d.request, "")
	case "cancel":
		if c.Force {
			return reply{}, d.client.ForceCancel(ctx, roundabout.ParseRef(c.Target), c.Reason)
		}
		return reply{}, d.client.Cancel(ctx, roundabout.ParseRef(c.Target), c.Reason)
	case "interrupt":
		return reply{}, d.client.Interrupt(ctx, roundabout.ParseRef(c.Target), c.Call, c.Reason)
	case "pause":
		return reply{}, d.client.Pause(ctx, roundabout.ParseRef(c.Target), c.Reason)
	case "resume":
		return reply{}, d.client.Resume(ctx, roundabout.ParseRef(c.Target), c.Reason)
	case "limit":
		return reply{}, d.client.Limit(ctx, roundabout.ParseRef(c.Target), c.spec().Limits, "")
	case "revoke":
		return reply{}, d.client.Revoke(ctx, roundabout.ParseRef(c.Target), c.Reason)
	case "steer":
		return reply{}, d.client.Steer(ctx, roundabout.ParseRef(c.Target), c.Text)
	case "flush":
		ctx, cancel := context.WithTimeout(context.Background(), c.timeout())
		defer cancel()
		return reply{"flushed": d.client.Flush(ctx) == nil}, nil
	}
	return nil, fmt.Errorf("unknown op %q", c.Op)
}

func (d *driver) worker(ctx context.Context, c command) (reply, error) {
	began := false
	_, err := roundabout.Run(ctx, d.client, c.spec(), func(ctx context.Context) (any, error) {
		began = true
		w := roundabout.FromContext(ctx)
		write(reply{"checkpoint": w.LastCheckpoint()})
		end := d.serve(ctx)
		if end.Partial {
			w.MarkPartial()
		}
		return native(end.Value), end.err()
	})
	if began {
		return reply{}, nil
	}
	return nil, err
}

func progress(w *roundabout.Worker, c command) reply {
	var receipt roundabout.Receipt
	if c.Fraction != nil {
		receipt = w.Progress(c.Text, *c.Fraction)
	} else {
		receipt = w.Note(c.Text)
	}
	if !c.Receipt {
		return reply{}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 50*time.Second)
	defer cancel()
	return reply{"status": receipt.Wait(ctx)}
}

func (d *driver) spawn(ctx context.Context, w *roundabout.Worker, c command) (reply, error) {
	child, err := w.Spawn(ctx, c.spec())
	if err != nil {
		return nil, err
	}
	d.child = child
	env := map[string]string{}
	for _, variable := range child.Env() {
		name, value, _ := strings.Cut(variable, "=")
		env[name] = value
	}
	return reply{"env": env}, nil
}

func (d *driver) message(ctx context.Context, w *roundabout.Worker, kind string) (_ reply, err error) {
	for {
		if len(d.unread[w]) == 0 {
			if d.unread[w], err = w.Receive(ctx); err != nil {
				return nil, err
			}
		}
		m := d.unread[w][0]
		if d.unread[w] = d.unread[w][1:]; m.Kind != kind {
			continue
		}
		if m.Outcome != nil {
			return reply{"worker_id": m.Worker.WorkerID, "status": m.Outcome.Status, "value": m.Outcome.Value}, nil
		}
		d.request = cmp.Or(m.Request, d.request)
		return reply{"worker_id": m.Worker.WorkerID, "text": m.Text}, nil
	}
}

func (c command) spec() roundabout.Spec {
	return roundabout.Spec{
		WorkerID: c.ID, Task: c.Task, Name: c.Name, Labels: c.Labels, Grants: c.Grants, RequireSidecar: c.RequireSidecar,
		Limits: roundabout.Limits{BudgetUSD: c.BudgetUSD, MaxCalls: c.MaxCalls},
	}
}

func (c command) usage() roundabout.Usage {
	return roundabout.Usage{
		Model: c.Model, InputTokens: c.InputTokens, OutputTokens: c.OutputTokens, CostUSD: c.CostUSD,
		CacheReadTokens: c.CacheReadTokens, CacheWriteTokens: c.CacheWriteTokens, CacheWrite1hTokens: c.CacheWrite1hTokens,
		ServiceTier: c.ServiceTier, Provider: c.Provider, Estimated: c.Estimated,
	}
}

func (c command) timeout() time.Duration {
	return time.Duration(*cmp.Or(c.Timeout, new(0.0)) * float64(time.Second))
}

func (c command) err() error {
	if c.Error == nil {
		return nil
	}
	return errors.New(*c.Error)
}

func native(text json.RawMessage) (value any) {
	if err := roundabout.Value(text).Decode(&value); err != nil {
		log.Fatal(err)
	}
	return withBigInts(value)
}

func withBigInts(value any) any {
	switch it := value.(type) {
	case []any:
		for i := range it {
			it[i] = withBigInts(it[i])
		}
	case map[string]any:
		if digits, ok := it["$int"].(string); ok {
			number, _ := new(big.Int).SetString(digits, 10)
			return number
		}
		for key := range it {
			it[key] = withBigInts(it[key])
		}
	}
	return value
}

func failure(err error) reply {
	if denied, ok := errors.AsType[*roundabout.DeniedError](err); ok {
		return reply{"error": "denied", "rule": denied.Rule}
	} else if refused, ok := errors.AsType[*roundabout.RefusedError](err); ok {
		return reply{"error": "refused", "code": refused.Code}
	} else if _, ok := errors.AsType[*roundabout.CancelledError](err); ok {
		return reply{"error": "cancelled"}
	} else if interrupt, ok := errors.AsType[*roundabout.InterruptedError](err); ok {
		return reply{"error": "interrupted", "reason": interrupt.Reason}
	} else if errors.Is(err, roundabout.ErrExpired) {
		return reply{"error": "expired"}
	}
	return reply{"error": err.Error()}
}

func write(result reply) {
	if err := json.NewEncoder(os.Stdout).Encode(result); err != nil {
		log.Fatal(err)
	}
}
