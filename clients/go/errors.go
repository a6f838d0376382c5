package roundabout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"example.com/roundabout/internal/values"
)

// Test for these with errors.Is.
var (
	// ErrDenied means that a permit, question or spawn was refused. See DeniedError.
	ErrDenied = errors.New("roundabout: denied")
	// ErrInterrupted means that one call was told to stop. See InterruptedError.
	ErrInterrupted = errors.New("roundabout: interrupted")
	// ErrExpired means that nobody answered a question or an approval in time.
	ErrExpired = errors.New("roundabout: nobody answered in time")
	// ErrUnreachable means that a supervisor's call got no reply.
	ErrUnreachable = errors.New("roundabout: the sidecar is out of reach")
	// ErrUnable means that a command was stored, but that some worker's client cannot obey it.
	ErrUnable = errors.New("roundabout: a worker cannot obey the command")
	// ErrClosed means that the Client has been closed.
	ErrClosed = errors.New("roundabout: the client is closed")
	// ErrFinished is the cause of a worker's context once its function has returned.
	ErrFinished = errors.New("roundabout: the worker has ended")
	// ErrNoWorker means that the call needs a worker, and the context carried none.
	ErrNoWorker = errors.New("roundabout: no worker is running in this context")
	// ErrTooLarge means that a result was above 768 KiB of JSON.
	ErrTooLarge = errors.New("roundabout: too large")
)

// CancelledError is the cause of a worker's context when the sidecar tells it to stop.
// It also matches context.Canceled.
type CancelledError struct {
	Reason, Actor string
	// Superseded means that a newer attempt has taken over the worker's ids.
	Superseded bool
}

func (e *CancelledError) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("roundabout: cancelled by %s: %s", cmp.Or(e.Actor, "a supervisor"), e.Reason), ": ")
}

func (e *CancelledError) Unwrap() error { return context.Canceled }

// InterruptedError is the error of a call that was told to stop, and the cause of its context. The
// worker goes on, so it matches ErrInterrupted and not context.Canceled.
type InterruptedError struct{ Reason, Actor string }

func (e *InterruptedError) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("roundabout: interrupted by %s: %s", cmp.Or(e.Actor, "a supervisor"), e.Reason), ": ")
}

func (e *InterruptedError) Unwrap() error { return ErrInterrupted }

// DeniedError says why something was refused. It matches ErrDenied.
type DeniedError struct {
	// Rule is the guard, such as "grant", "budget.cost" or "unavailable". Empty if Actor denied it.
	Rule, Actor, Message string
}

func (e *DeniedError) Error() string { return "roundabout: " + e.Message }
func (e *DeniedError) Unwrap() error { return ErrDenied }

func denied(what, rule, actor, why string) error {
	return &DeniedError{rule, actor, strings.TrimSuffix(what+" was denied: "+why, ": ")}
}

// RefusedError means that the sidecar refused a supervisor's call.
type RefusedError struct {
	// Code is such as "not_found", "finished", "settled" or "forbidden".
	Code, Message string
}

func (e *RefusedError) Error() string { return fmt.Sprintf("roundabout: %s (%s)", e.Message, e.Code) }

// UnsentError is returned by Close if some events did not reach the sidecar.
type UnsentError struct{ Events int }

func (e *UnsentError) Error() string {
	return fmt.Sprintf("roundabout: %d events were unsent", e.Events)
}

// Retryable marks a worker's error as one that another attempt might get past.
func Retryable(err error) error {
	if err == nil {
		return nil
	}
	return retryable{err}
}

type retryable struct{ error }

func (r retryable) Unwrap() error { return r.error }

// failure is what Failed, ToolFailed and ModelEnded tell of an error or a panic.
type failure struct{ kind, message, stack string }

// failureOf names an error by the first type in its chain that is more than a wrapper.
func failureOf(err error) (it *failure) {
	it = &failure{kind: "Error", message: values.Describe(err)}
	defer func() { _ = recover() }() // A nil pointer's Unwrap may panic.
	if interrupt, ok := err.(*InterruptedError); ok {
		return &failure{kind: "Interrupted", message: cmp.Or(values.Text(interrupt.Reason), "interrupted")}
	}
	for ; err != nil; err = errors.Unwrap(err) {
		switch name := strings.TrimPrefix(fmt.Sprintf("%T", err), "*"); {
		case name == "roundabout.CancelledError":
			it.kind = "Cancelled"
			return it
		case name == "roundabout.InterruptedError":
			it.kind = "Interrupted"
			return it
		case name != "roundabout.retryable" && !strings.HasPrefix(name, "fmt.") && !strings.HasPrefix(name, "errors."):
			it.kind = values.Name(name)
			return it
		}
	}
	return it
}
