package roundabout

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
)

const maxMessageBytes = 16 << 20

// Config says how to reach a sidecar. A field left zero comes from the environment.
type Config struct {
	// Address is HOST:PORT or unix:PATH. It defaults to ROUNDABOUT_ADDRESS, then 127.0.0.1:7411.
	Address string
	// Token is sent as a bearer token. It defaults to ROUNDABOUT_TOKEN.
	Token string
	// TLS defaults to what ROUNDABOUT_TLS_CA, ROUNDABOUT_TLS_CERT and ROUNDABOUT_TLS_KEY say.
	TLS *tls.Config
	// BufferBytes caps the events that await receipts. It defaults to ROUNDABOUT_BUFFER_BYTES,
	// then 64 MiB.
	BufferBytes int
	// CloseTimeout bounds a Close whose context has no deadline. It defaults to
	// ROUNDABOUT_EXIT_SECONDS, then 5 seconds.
	CloseTimeout time.Duration
	// Logger gets warnings of outages and rejected events. It defaults to slog.Default.
	Logger *slog.Logger
}

// gRPC would take a URL for a host's name, and a missing port for 443.
var addressForm = regexp.MustCompile(`^(unix(-abstract)?:.+|.+:[0-9]+)$`)

func (c *Config) complete() (err error) {
	c.Address = cmp.Or(c.Address, os.Getenv("ROUNDABOUT_ADDRESS"), "127.0.0.1:7411")
	c.Token = strings.TrimSpace(cmp.Or(c.Token, os.Getenv("ROUNDABOUT_TOKEN")))
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.BufferBytes < 0 || c.CloseTimeout < 0 {
		return errors.New("BufferBytes and CloseTimeout cannot be negative")
	}
	if !addressForm.MatchString(c.Address) || strings.HasPrefix(c.Address, "http://") ||
		strings.HasPrefix(c.Address, "https://") {
		return fmt.Errorf("the address %q is neither HOST:PORT nor unix:PATH", c.Address)
	}
	if strings.ContainsFunc(c.Token, func(r rune) bool { return r < ' ' || r > '~' }) {
		return errors.New("the token must be printable ASCII")
	}
	if c.BufferBytes == 0 {
		bytes, err := numberFromEnv("ROUNDABOUT_BUFFER_BYTES", 64<<20)
		if err != nil {
			return err
		}
		c.BufferBytes = int(bytes)
	}
	if c.CloseTimeout == 0 {
		seconds, err := numberFromEnv("ROUNDABOUT_EXIT_SECONDS", 5)
		if err != nil {
			return err
		}
		c.CloseTimeout = time.Duration(min(seconds, 1e9) * float64(time.Second))
	}
	if c.TLS == nil {
		c.TLS, err = tlsFromEnv()
	}
	return err
}

func numberFromEnv(variable string, fallback float64) (float64, error) {
	text := os.Getenv(variable)
	if text == "" {
		return fallback, nil
	}
	if number, err := strconv.ParseFloat(text, 64); err == nil && 0 <= number && number <= 1e15 {
		return number, nil
	}
	return 0, fmt.Errorf("%s must be a number, 0 or more, not %q", variable, text)
}

func tlsFromEnv() (*tls.Config, error) {
	ca, cert, key := os.Getenv("ROUNDABOUT_TLS_CA"), os.Getenv("ROUNDABOUT_TLS_CERT"), os.Getenv("ROUNDABOUT_TLS_KEY")
	switch {
	case (cert == "") != (key == ""):
		return nil, errors.New("set both ROUNDABOUT_TLS_CERT and ROUNDABOUT_TLS_KEY, or neither")
	case ca == "" && cert != "":
		return nil, errors.New("ROUNDABOUT_TLS_CERT needs ROUNDABOUT_TLS_CA, which turns TLS on")
	case ca == "":
		return nil, nil
	}
	config := &tls.Config{}
	if ca != "system" {
		pem, err := os.ReadFile(ca)
		if err != nil {
			return nil, fmt.Errorf("ROUNDABOUT_TLS_CA: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("ROUNDABOUT_TLS_CA: %s holds no PEM certificate", ca)
		}
	}
	if cert != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("ROUNDABOUT_TLS_CERT and ROUNDABOUT_TLS_KEY: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// dial returns a connection that connects on first use.
func (c *Config) dial() (*grpc.ClientConn, error) {
	target, security := c.Address, insecure.NewCredentials()
	if !strings.HasPrefix(target, "unix:") {
		target = "passthrough:///" + target
	}
	if c.TLS != nil {
		security = credentials.NewTLS(c.TLS)
	}
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(security),
		// An agent's https_proxy is meant for the internet, not for the sidecar next to it.
		grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes), grpc.MaxCallSendMsgSize(maxMessageBytes)),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 20 * time.Second}),
		// gRPC's own backoff grows to two minutes, and a sidecar restarts in under a second.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 20 * time.Second,
		}),
	}
	if c.Token != "" {
		options = append(options, grpc.WithPerRPCCredentials(bearer(c.Token)))
	}
	return grpc.NewClient(target, options...)
}

type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

// RequireTransportSecurity is false because a sidecar on loopback may have no TLS.
func (bearer) RequireTransportSecurity() bool { return false }
