package roundabout

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"example.com/roundabout/internal/pb"
)

// recorder stores every event. The conformance suite covers what needs a real sidecar.
type recorder struct {
	pb.UnimplementedEventServiceServer
	authorization string
	events        chan *pb.Event
	// If set, it gives each event's receipt. A batch that has a nil gets none.
	receipt atomic.Pointer[func(*pb.Event) *pb.Receipt]
	// How many empty frames, a tenth of a second apart, come before the receipt of spend.
	keepalives atomic.Int32
}

func (r *recorder) Work(stream pb.EventService_WorkServer) error {
	if strings.Join(metadata.ValueFromIncomingContext(stream.Context(), "authorization"), "") != r.authorization {
		return status.Error(codes.Unauthenticated, "bad token")
	}
	for response := (&pb.WorkResponse{Welcome: &pb.Welcome{}}); stream.Send(response) == nil; {
		frame, err := stream.Recv()
		if err != nil {
			break
		}
		batch := &pb.Receipts{}
		for _, event := range frame.Events {
			r.events <- event
			for event.GetProgress().GetModelEnded() != nil && r.keepalives.Add(-1) >= 0 {
				stream.Send(&pb.WorkResponse{})
				time.Sleep(100 * time.Millisecond)
			}
			receipt := &pb.Receipt{Status: pb.ReceiptStatus_RECEIPT_STATUS_STORED}
			if custom := r.receipt.Load(); custom != nil {
				receipt = (*custom)(event)
			}
			batch.Receipts = append(batch.Receipts, receipt)
		}
		if response = (&pb.WorkResponse{}); len(frame.Events) > 0 && !slices.Contains(batch.Receipts, nil) {
			response.Receipts = []*pb.Receipts{batch}
		}
	}
	return nil
}

func serve(t *testing.T, authorization string, options ...grpc.ServerOption) (*recorder, *grpc.Server) {
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r, server := &recorder{authorization: authorization, events: make(chan *pb.Event, 100)}, grpc.NewServer(options...)
	pb.RegisterEventServiceServer(server, r)
	go server.Serve(socket)
	t.Cleanup(server.Stop)
	t.Setenv("ROUNDABOUT_ADDRESS", socket.Addr().String())
	return r, server
}

func connect(t *testing.T) *Client {
	client, err := NewClient(Config{CloseTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close(context.Background()) })
	return client
}

func (r *recorder) last() (event *pb.Event) {
	for len(r.events) > 0 {
		event = <-r.events
	}
	return event
}

func succeed(context.Context) (int, error) { return 1, nil }

// certificate makes a self-signed one for loopback, good for a server and for a client.
func certificate(t *testing.T) (certFile, keyFile string) {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert, _ := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, _ := x509.MarshalPKCS8PrivateKey(private)
	write := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		if err := os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	return write("CERTIFICATE", cert), write("PRIVATE KEY", key)
}

func TestTokenAndTLS(t *testing.T) {
	serverCert, serverKey := certificate(t)
	clientCert, clientKey := certificate(t)
	identity, _ := tls.LoadX509KeyPair(serverCert, serverKey)
	known, _ := tls.LoadX509KeyPair(clientCert, clientKey)
	clients, token := x509.NewCertPool(), rand.Text()
	clients.AddCert(known.Leaf)
	for name, test := range map[string]struct {
		auth                 tls.ClientAuthType
		ca, cert, key, token string
		arrives              bool
	}{
		"TLS":            {tls.NoClientCert, serverCert, "", "", token, true},
		"mutual":         {tls.RequireAndVerifyClientCert, serverCert, clientCert, clientKey, token, true},
		"no certificate": {tls.RequireAndVerifyClientCert, serverCert, "", "", token, false},
		"other CA":       {tls.NoClientCert, clientCert, "", "", token, false},
		"system roots":   {tls.NoClientCert, "system", "", "", token, false},
		"plain text":     {tls.NoClientCert, "", "", "", token, false},
		"no token":       {tls.NoClientCert, serverCert, "", "", "", false},
	} {
		t.Run(name, func(t *testing.T) {
			config := &tls.Config{Certificates: []tls.Certificate{identity}, ClientAuth: test.auth, ClientCAs: clients}
			r, _ := serve(t, "Bearer "+token, grpc.Creds(credentials.NewTLS(config)))
			t.Setenv("ROUNDABOUT_TLS_CA", test.ca)
			t.Setenv("ROUNDABOUT_TLS_CERT", test.cert)
			t.Setenv("ROUNDABOUT_TLS_KEY", test.key)
			t.Setenv("ROUNDABOUT_TOKEN", test.token)
			client := connect(t)
			Run(t.Context(), client, Spec{}, succeed)
			if err := client.Close(t.Context()); (err == nil) != test.arrives || (len(r.events) == 2) != test.arrives {
				t.Errorf("Close returned %v, with %d events stored", err, len(r.events))
			}
		})
	}
}

func TestBadEnvironmentIsNamed(t *testing.T) {
	for _, variable := range []string{"ROUNDABOUT_TLS_CA", "ROUNDABOUT_TLS_CERT", "ROUNDABOUT_BUFFER_BYTES", "ROUNDABOUT_EXIT_SECONDS"} {
		t.Run(variable, func(t *testing.T) {
			t.Setenv(variable, filepath.Join(t.TempDir(), "missing"))
			if _, err := NewClient(Config{}); err == nil || !strings.Contains(err.Error(), variable) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestMalformedAddressIsNamed(t *testing.T) {
	for _, address := range []string{"http://127.0.0.1:7411", "127.0.0.1"} {
		if _, err := NewClient(Config{Address: address}); err == nil || !strings.Contains(err.Error(), "HOST:PORT") {
			t.Errorf("%s: got %v", address, err)
		}
	}
}

func TestPanicIsReportedAndCarriesOn(t *testing.T) {
	r, _ := serve(t, "")
	client := connect(t)
	defer func() {
		cause := recover()
		client.Close(t.Context())
		failed := r.last().GetFailed()
		if cause != "boom" || failed.GetMessage() != "boom" || !strings.Contains(failed.GetTraceback(), t.Name()) {
			t.Errorf("recovered %v, and reported %v", cause, failed)
		}
	}()
	Run(t.Context(), client, Spec{}, func(context.Context) (int, error) { panic("boom") })
}

func TestCloseEndsLiveWorkersAndLeavesNoGoroutine(t *testing.T) {
	before := runtime.NumGoroutine()
	r, server := serve(t, "")
	client := connect(t)
	_, err := Run(t.Context(), client, Spec{}, func(ctx context.Context) (Value, error) {
		go client.Close(t.Context())
		return FromContext(ctx).Ask(ctx, Question{Text: "Which?"})
	})
	if closing := client.Close(t.Context()); closing != nil || !errors.Is(err, ErrClosed) || r.last().GetFailed().GetErrorType() != "ProcessExit" {
		t.Errorf("Run returned %v, and Close %v", err, closing)
	}
	server.Stop()
	for deadline := time.Now().Add(time.Minute); runtime.NumGoroutine() > before; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d goroutines are left over", runtime.NumGoroutine()-before)
		}
	}
}

// closing closes a client as its cause is looked up: just after a call has found its worker live.
type closing struct {
	context.Context
	client *Client
}

func (c closing) Err() error {
	c.client.Close(context.Background())
	return nil
}

func TestCallThatMeetsCloseSaysSo(t *testing.T) {
	for name, call := range map[string]func(context.Context, *Worker) (any, error){
		"Ask":   func(ctx context.Context, w *Worker) (any, error) { return w.Ask(ctx, Question{Text: "Which?"}) },
		"Spawn": func(ctx context.Context, w *Worker) (any, error) { return w.Spawn(ctx, Spec{}) },
	} {
		serve(t, "")
		client := connect(t)
		_, err := Run(t.Context(), client, Spec{}, func(ctx context.Context) (any, error) {
			return call(closing{context.Background(), client}, FromContext(ctx))
		})
		if !errors.Is(err, ErrClosed) {
			t.Errorf("%s returned %v", name, err)
		}
	}
}

func TestOnlyPermitsFailWithTheSidecarDown(t *testing.T) {
	_, server := serve(t, "")
	server.Stop()
	client := connect(t)
	Run(t.Context(), client, Spec{Grants: []string{"read"}}, func(ctx context.Context) (int, error) {
		if out, err := Tool(ToolSpec{Name: "read"}, echo)(ctx, 7); out != 7 || err != nil {
			t.Errorf("a granted tool returned %v, %v", out, err)
		}
		if out, err := Tool(ToolSpec{Name: "write"}, echo)(ctx, 7); out != 0 || !errors.Is(err, ErrDenied) {
			t.Errorf("another returned %v, %v", out, err)
		}
		return 0, nil
	})
	if unsent, ok := errors.AsType[*UnsentError](client.Close(t.Context())); !ok || unsent.Events != 4 {
		t.Errorf("got %v", unsent)
	}
}

func TestRenderKeepsItsLimitAndIndentsTheWorkersLines(t *testing.T) {
	outcome := Outcome{Worker: ParseRef("r/w"), Status: StatusFailed, Message: strings.Repeat("é\nr/x succeeded", 99), Value: Value(`{"n":1}`)}
	for limit := range 300 {
		if text := outcome.Render(limit); utf8.RuneCountInString(text) > limit || strings.Contains(text, "\nr/x") {
			t.Fatalf("Render(%d) = %q", limit, text)
		}
	}
	if text := outcome.Render(200); !strings.HasSuffix(text, `Partial work: {"n":1}`) {
		t.Errorf("got %q", text)
	}
}
