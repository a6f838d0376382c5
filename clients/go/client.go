// Package roundabout reports AI-agent workers to a Roundabout sidecar, and supervises them.
//
// Make one [Client] for the process, run each worker with [Run], and wrap its tools with [Tool].
// Everything is safe for concurrent use. Reporting never fails or panics, and only a worker with a
// limit waits for its receipts. When the sidecar is down, only a call that needs a permit fails,
// unless [Spec.RequireSidecar] is set.
package roundabout

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"
	"unicode"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"example.com/roundabout/internal/pb"
	"example.com/roundabout/internal/work"
)

const (
	// A sidecar restart causes about this many failed connects. Warn only after that.
	restartFailures       = 10
	hangUpTimeout         = 250 * time.Millisecond
	maxRememberedWarnings = 10_000
)

// Client holds one stream for all its workers. Close it before the program exits.
type Client struct {
	config Config
	// For supervisors' calls.
	conn *grpc.ClientConn
	// These wake the goroutine that sends, and the one that connects.
	wake, redial chan struct{}
	// hangUp ends the stream gracefully, and abort cancels it.
	hangUp    chan struct{}
	abort     context.CancelFunc
	stopped   chan struct{}
	closeOnce sync.Once
	closeErr  error

	// mu guards the rest, and every Worker's state.
	mu       sync.Mutex
	changed  sync.Cond
	protocol *work.Protocol
	closed   bool
	// Whether a sidecar has ever answered, and whether it is now down, full or silent.
	reached, unresponsive bool
	// Whether a stream has broken since it was last heard, and whether a wait for a receipt has
	// timed out since it last took an event.
	down, silent bool
	warned       map[string]bool
	// Connections begun and ended, and those that have failed in a row.
	dials, outages, failures int
	// The empty frames by which the sidecar says that receipts are still to come.
	keepalives int
}

// NewClient checks the configuration. It connects when first needed, so the sidecar may be down.
func NewClient(config Config) (*Client, error) {
	if err := config.complete(); err != nil {
		return nil, fmt.Errorf("roundabout: %w", err)
	}
	conn, err := config.dial()
	if err != nil {
		return nil, fmt.Errorf("roundabout: address %q: %w", config.Address, err)
	}
	ctx, abort := context.WithCancel(context.Background())
	c := &Client{
		config: config, conn: conn, abort: abort, protocol: work.New(config.BufferBytes),
		wake: make(chan struct{}, 1), redial: make(chan struct{}, 1),
		hangUp: make(chan struct{}), stopped: make(chan struct{}),
	}
	c.changed.L = &c.mu
	go c.keepConnected(ctx)
	return c, nil
}

// Flush waits for the receipts of all events so far, or returns the context's error.
func (c *Client) Flush(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	done := c.protocol.Flush()
	notify(c.wake)
	notify(c.redial)
	if !await(ctx, &c.changed, func() bool { return done() || c.hungUp() }) {
		return ctx.Err()
	}
	if !done() {
		return ErrClosed
	}
	return nil
}

// Close fails the workers that still run, flushes until the context ends, and disconnects. If
// events are left, it logs that and returns an *UnsentError. A context with no deadline gets
// Config.CloseTimeout, and a sidecar that was never reached gets only one more try.
func (c *Client) Close(ctx context.Context) error {
	c.closeOnce.Do(func() {
		if _, bounded := ctx.Deadline(); !bounded {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, c.config.CloseTimeout)
			defer cancel()
		}
		c.drain(ctx)
		close(c.hangUp)
		select {
		case <-c.stopped:
		case <-ctx.Done():
		case <-time.After(hangUpTimeout):
		}
		c.abort()
		<-c.stopped
		_ = c.conn.Close()
		c.mu.Lock()
		unsent := c.protocol.Unsent()
		c.broadcast()
		c.mu.Unlock()
		if unsent > 0 {
			c.closeErr = &UnsentError{unsent}
			c.warn("%d events were unsent", unsent)
		}
	})
	return c.closeErr
}

func (c *Client) drain(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for _, attempt := range c.protocol.Attempts() {
		attempt.Listener.(listener).endOnClose()
	}
	done, dials := c.protocol.Flush(), c.dials
	notify(c.wake)
	notify(c.redial)
	await(ctx, &c.changed, func() bool { return done() || !c.reached && c.outages > dials })
}

func (c *Client) hungUp() bool {
	select {
	case <-c.hangUp:
		return true
	default:
		return false
	}
}

func (c *Client) keepConnected(ctx context.Context) {
	defer close(c.stopped)
	var retry <-chan time.Time
	for {
		select {
		case <-c.hangUp:
			return
		case <-c.redial:
		case <-retry:
		}
		c.mu.Lock()
		needed := c.protocol.HasWork()
		if needed {
			c.dials++
		} else {
			c.unresponsive, c.down, c.failures = false, false, 0
		}
		c.mu.Unlock()
		if needed {
			retry = time.After(c.disconnected(c.stream(ctx)))
		}
	}
}

// disconnected notes an outage, and returns how long to pause.
func (c *Client) disconnected(problem error) time.Duration {
	c.mu.Lock()
	c.protocol.Disconnect()
	shouldWarn := c.failures == 0 && !c.reached || c.failures == restartFailures && c.reached
	shouldWarn = shouldWarn && c.protocol.HasWork() && !c.hungUp()
	pause := work.Backoff(c.failures)
	c.failures++
	c.outages++
	c.unresponsive, c.down = true, true
	c.broadcast()
	c.mu.Unlock()
	if shouldWarn {
		c.warn("cannot reach a sidecar at %s (%v); buffering events", c.config.Address, problem)
	}
	return pause/2 + rand.N(pause/2)
}

// stream runs one Work stream until it breaks, and returns the cause.
func (c *Client) stream(ctx context.Context) error {
	// A new connection dials at once, where an old one would wait out its backoff.
	conn, err := c.config.dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithCancel(ctx)
	var sender sync.WaitGroup
	defer sender.Wait()
	defer cancel()
	stream, err := pb.NewEventServiceClient(conn).Work(ctx)
	if err != nil {
		return err
	}
	sender.Go(func() { c.send(ctx, stream) })
	for {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		c.receive(response)
	}
}

// send leaves its errors for Recv to report.
func (c *Client) send(ctx context.Context, stream pb.EventService_WorkClient) {
	c.mu.Lock()
	frame, wait := c.protocol.Connect(), time.Duration(0)
	c.mu.Unlock()
	for {
		if frame == nil {
			select {
			case <-ctx.Done():
				return
			case <-c.hangUp:
				_ = stream.CloseSend()
				return
			case <-c.wake:
			case <-time.After(wait):
			}
		} else if stream.Send(frame) != nil {
			return
		}
		c.mu.Lock()
		frame, wait = c.protocol.NextFrame(time.Now())
		c.mu.Unlock()
	}
}

func (c *Client) receive(response *pb.WorkResponse) {
	c.mu.Lock()
	c.protocol.Receive(response, time.Now())
	c.reached, c.unresponsive = true, c.protocol.Retries > 0
	c.down = false
	if proto.Size(response) == 0 {
		c.keepalives++
	}
	if len(response.Receipts) > 0 || c.protocol.Drained() {
		c.silent = c.silent && c.unresponsive
	}
	if len(response.Receipts) > 0 {
		c.failures = 0 // Not reset on a welcome alone: the sidecar may disconnect on each batch.
	}
	c.changed.Broadcast()
	warnings := c.protocol.Warnings
	c.protocol.Warnings = nil
	c.mu.Unlock()
	notify(c.wake)
	for _, warning := range warnings {
		c.warnOnce(warning)
	}
}

// sendNow sends without lingering, and dials if there is no stream. It needs the lock.
func (c *Client) sendNow() {
	c.protocol.SkipLinger()
	notify(c.wake)
	if c.down {
		notify(c.redial)
	}
}

// broadcast wakes every waiter. It needs the lock.
func (c *Client) broadcast() {
	c.changed.Broadcast()
	for _, attempt := range c.protocol.Attempts() {
		attempt.Listener.OnReceipt()
	}
}

// warn must be called without the lock, since a handler may be slow, or may itself report.
func (c *Client) warn(format string, args ...any) {
	// The text may quote a worker or the sidecar, and slog's default handler escapes nothing.
	parts := strings.FieldsFunc(fmt.Sprintf(format, args...), unicode.IsControl)
	c.config.Logger.Warn("roundabout: " + strings.Join(parts, " "))
}

func (c *Client) warnOnce(text string) {
	c.mu.Lock()
	if c.warned == nil || len(c.warned) >= maxRememberedWarnings {
		c.warned = map[string]bool{}
	}
	repeat := c.warned[text]
	c.warned[text] = true
	c.mu.Unlock()
	if !repeat {
		c.warn("%s", text)
	}
}

func notify(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// await waits, with the condition's lock held, until done or the end of the context.
func await(ctx context.Context, changed *sync.Cond, done func() bool) bool {
	defer context.AfterFunc(ctx, func() {
		changed.L.Lock()
		defer changed.L.Unlock()
		changed.Broadcast()
	})()
	for !done() {
		if ctx.Err() != nil {
			return false
		}
		changed.Wait()
	}
	return true
}
