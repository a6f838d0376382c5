// Bench prints the microseconds that an emit costs its caller, against the sidecar at
// ROUNDABOUT_ADDRESS. It times tool calls, of two events each, and fails unless all are stored.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"example.com/roundabout"
)

const rounds, callsEach = 10, 500

type query struct {
	Text string `json:"text"`
	Page int    `json:"page"`
}

var search = roundabout.Tool(roundabout.ToolSpec{Name: "search"}, func(_ context.Context, q query) (map[string]any, error) {
	return map[string]any{"page": q.Page, "hits": []string{"runbook.md", "incident-41.md"}}, nil
})

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	client, err := roundabout.NewClient(roundabout.Config{})
	if err != nil {
		log.Fatal(err)
	}
	spent, err := roundabout.Run(ctx, client, roundabout.Spec{Task: "Time emits"}, func(ctx context.Context) (spent time.Duration, _ error) {
		for round := range rounds {
			if err := client.Flush(ctx); err != nil {
				return 0, err
			}
			began := time.Now()
			for i := range callsEach {
				if _, err := search(ctx, query{"disk usage on cube", round*callsEach + i}); err != nil {
					return 0, err
				}
			}
			spent += time.Since(began)
		}
		return spent, nil
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := client.Close(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.2f\n", spent.Seconds()*1e6/(2*rounds*callsEach))
}
