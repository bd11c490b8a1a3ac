package engine

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"time"
)

// http2Client is a pod with an HTTP/2 transport.
type http2Client struct {
	plan      *Plan
	request   func(*call) (*http.Request, error)
	transport *http.Transport
	target    *url.URL
}

func http2Clients(plan *Plan, target *url.URL, d *dialer) (func() (client, error), error) {
	requests, err := encodeAll(plan, func(r *Request) (*http.Request, error) { return httpRequest(r, target) })
	protocols := new(http.Protocols)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		// The transport lets a dial outlive the request that asked for it.
		ctx, cancel := context.WithTimeout(ctx, plan.Timeout)
		defer cancel()
		return d.dial(ctx)
	}
	return func() (client, error) {
		return &http2Client{plan: plan, request: requests, target: target, transport: &http.Transport{
			Protocols:              protocols,
			DialContext:            dial,
			TLSClientConfig:        d.tls.Clone(),
			TLSHandshakeTimeout:    connectTimeout,
			MaxResponseHeaderBytes: maxResponseHead,
			DisableCompression:     true,
			// One dial at a time. A second connection is still opened when the
			// first has as many streams as the server allows.
			MaxConnsPerHost: 1,
		}}, nil
	}, err
}

// connect only tries the handshake: a transport takes connections into its pool
// when it sends a request, and not before.
func (h *http2Client) connect(ctx context.Context) error {
	conn, err := h.transport.NewClientConn(ctx, h.target.Scheme, HostPort(h.target))
	if err != nil {
		return err
	}
	conn.Close()
	return nil
}

func (h *http2Client) send(ctx context.Context, c *call, timeout time.Duration) verdict {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := h.request(c)
	if err != nil {
		return unencodable(err)
	}
	request = request.Clone(ctx)
	request.Body, _ = request.GetBody() // a reader of bytes, which cannot fail
	c.addHeaders(timeout, request.Header.Add)

	response, err := h.transport.RoundTrip(request)
	if err != nil {
		return judgeError(err)
	}
	defer response.Body.Close()
	v, err := readResponse(response, &h.plan.Requests[c.request])
	if err != nil {
		return judgeError(err)
	}
	return v
}

func (h *http2Client) close() { h.transport.CloseIdleConnections() }
