// The lead starts a reader for each log, and waits for them.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"

	"example.com/roundabout"
)

func main() {
	ctx := context.Background()
	client, err := roundabout.NewClient(roundabout.Config{})
	if err != nil {
		log.Fatal(err)
	}
	// Its ids and task come from the environment and the spawn of the supervisor.
	_, err = roundabout.Run(ctx, client, roundabout.Spec{}, lead)
	var cancelled *roundabout.CancelledError
	if errors.As(err, &cancelled) {
		fmt.Println("[Go] lead stopped:", cancelled.Reason)
		err = nil
	}
	if err := errors.Join(err, client.Close(ctx)); err != nil {
		log.Fatal(err)
	}
}

func lead(ctx context.Context) ([]string, error) {
	worker := roundabout.FromContext(ctx)
	logs := []string{"access", "error"}
	var readers []*exec.Cmd
	for _, name := range logs {
		child, err := worker.Spawn(ctx, roundabout.Spec{WorkerID: name, Grants: []string{"read_page"}})
		if err != nil {
			return nil, err
		}
		// Not CommandContext, which would kill the reader before it had handed in its work.
		reader := exec.Command("node", "reader.js", name)
		reader.Env = append(os.Environ(), child.Env()...)
		reader.Stdout, reader.Stderr = os.Stdout, os.Stderr
		if err := reader.Start(); err != nil {
			return nil, err
		}
		readers = append(readers, reader)
	}
	var failures error
	for _, reader := range readers {
		failures = errors.Join(failures, reader.Wait())
	}
	if failures == nil {
		// Only a cancel stops a reader, and it may reach the readers before it reaches the lead.
		<-ctx.Done()
	}
	return logs, failures
}
