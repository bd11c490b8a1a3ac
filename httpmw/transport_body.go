package httpmw

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/headgate-go/headgate/outbound"
)

// unsizedIdleFactor lengthens the idle timeout for a body of unknown length,
// which may still be in the making.
const unsizedIdleFactor = 3

// streamTypes are the media types of bodies that are silent between events.
var streamTypes = []string{
	"text/event-stream", "application/grpc", "application/connect+", "application/x-ndjson", "application/ndjson",
	"application/jsonl", "application/json-seq", "application/stream+json", "multipart/x-mixed-replace",
}

func isStreamType(mediaType string) bool {
	mediaType = strings.ToLower(mediaType)
	return slices.ContainsFunc(streamTypes, func(prefix string) bool { return strings.HasPrefix(mediaType, prefix) }) ||
		strings.Contains(mediaType, "stream=watch")
}

func isStream(req *http.Request, resp *http.Response) bool {
	return resp.ContentLength < 0 && (isStreamType(resp.Header.Get("Content-Type")) || isStreamType(req.Header.Get("Accept")) ||
		strings.Contains(req.URL.RawQuery, "watch=true") || strings.Contains(req.URL.RawQuery, "follow=true")) // Kubernetes
}

// isEmpty reports whether a response has no body, so that its caller need not
// close it. Only HTTP/1 marks that with [http.NoBody].
func isEmpty(req *http.Request, resp *http.Response) bool {
	return resp.Body == nil || resp.Body == http.NoBody || req.Method == http.MethodHead ||
		resp.StatusCode == http.StatusNoContent || resp.StatusCode == http.StatusNotModified ||
		(resp.ProtoMajor >= 2 && resp.ContentLength == 0 && len(resp.Trailer) == 0)
}

// heldBody keeps a call's context alive and its place in the bulkhead taken
// until the response body ends, and tells the policy how it ended.
type heldBody struct {
	io.ReadCloser
	call     *clientCall
	response *http.Response
	unwatch  func() bool // nil if the caller's context cannot end
	stream   bool

	began       time.Time
	idleTimeout time.Duration
	idle        *time.Timer
	lastRead    atomic.Int64 // the body's age when the latest read began
	reading     atomic.Bool
	stalled     atomic.Bool
}

// handOver makes the caller of RoundTrip the owner of the call.
func (c *clientCall) handOver(resp *http.Response) {
	b := &c.body
	b.ReadCloser, b.call, b.response = resp.Body, c, resp
	// An upgraded connection is no longer a call, and its body must stay writable.
	if isEmpty(c.request, resp) || resp.StatusCode == http.StatusSwitchingProtocols {
		b.end()
		return
	}
	b.stream, b.began, b.idleTimeout = isStream(c.request, resp), time.Now(), c.last.timer.plan.IdleTimeout
	if b.stream {
		c.hold.Responded()
	}
	if resp.ContentLength < 0 {
		b.idleTimeout *= unsizedIdleFactor
	}
	b.idle = time.AfterFunc(b.idleTimeout, b.onIdle)
	if ctx := c.request.Context(); ctx.Done() != nil {
		b.unwatch = context.AfterFunc(ctx, c.hold.Release)
	}
	resp.Body = b
}

// onIdle runs when no read has begun for the idle timeout.
func (b *heldBody) onIdle() {
	switch reading := b.reading.Load(); {
	case time.Since(b.began)-time.Duration(b.lastRead.Load()) < b.idleTimeout: // one has just begun
	case !reading:
		b.call.hold.Release() // the caller has forgotten the body, which stays readable
	case b.stream:
		b.idle.Reset(b.idleTimeout)
	default:
		b.stalled.Store(true)
		b.call.last.cancel(context.DeadlineExceeded)
	}
}

func (b *heldBody) Read(p []byte) (int, error) {
	before := time.Since(b.began)
	b.lastRead.Store(int64(before))
	b.idle.Reset(b.idleTimeout)
	b.reading.Store(true)
	n, err := b.ReadCloser.Read(p)
	b.reading.Store(false)
	switch {
	case err == nil:
		return n, nil
	case errors.Is(err, io.EOF):
		if result, failed := grpcResult(b.response.Trailer); failed {
			result.Stream = true
			_ = b.call.hold.Failure(result) // the caller reads the status from the trailer
		}
	default:
		err = b.call.hold.Failure(b.failure(err, before))
	}
	b.end()
	return n, err
}

// failure describes a read that failed, having begun at the given age of the body.
func (b *heldBody) failure(err error, before time.Duration) outbound.Result {
	result := outbound.Result{Err: err, Stream: b.stream, Excluded: before}
	switch {
	case b.stalled.Load():
		result.Err = context.DeadlineExceeded
	case b.call.request.Context().Err() != nil:
		// The caller's deadline ended a body that was mostly flowing, or a stream.
		result.Blameless = b.stream || time.Since(b.began) < 2*before
	default:
		// A server may answer before it has read the whole request.
		upload := outbound.Result{Err: err}
		b.call.last.timer.excuseUpload(&upload)
		result.Blameless = upload.Blameless
	}
	return result
}

func (b *heldBody) Close() error {
	b.call.hold.Release() // first, so that a read which this ends is no failure
	defer b.end()
	return b.ReadCloser.Close()
}

func (b *heldBody) end() {
	if b.unwatch != nil {
		b.unwatch()
	}
	if b.idle != nil {
		b.idle.Stop()
	}
	b.call.hold.Release()
	b.call.last.cancel(nil)
}
