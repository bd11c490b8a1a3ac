package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// maxSearched is how much of an answer is searched for the expected text.
const maxSearched = 4 << 20

// httpRequest builds a request with every header that its attempts share.
func httpRequest(r *Request, target *url.URL) (*http.Request, error) {
	request, err := http.NewRequest(r.Method, target.String()+r.uri, bytes.NewReader(r.Body))
	if err != nil {
		return nil, cmp.Or(errors.Unwrap(err), err) // without the URL, which may hold a secret
	}
	request.URL.RawQuery = strings.ReplaceAll(request.URL.RawQuery, " ", "%20")
	request.Header, request.Host = r.Header, cmp.Or(r.Header.Get("Host"), request.Host)
	return request, nil
}

// readResponse reads the whole body and judges the answer to r.
func readResponse(response *http.Response, r *Request) (v verdict, err error) {
	var body []byte
	if r.ExpectText != "" {
		body, err = io.ReadAll(io.LimitReader(response.Body, maxSearched))
	}
	if err == nil {
		_, err = io.Copy(io.Discard, response.Body)
	}
	return r.checkAnswer(judgeResponse(response), response.StatusCode, body), err
}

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
