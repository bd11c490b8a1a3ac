package httpmw_test

import (
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"

	"github.com/headgate-go/headgate/outbound"
)

// depFramer serves raw HTTP/2: the second request gets fault, the others 200.
func depFramer(t *testing.T, fault func(*http2.Framer, uint32) error) (url string, requests *atomic.Int32) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	requests = new(atomic.Int32)
	serve := func(conn net.Conn) {
		defer conn.Close()
		_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
		framer := http2.NewFramer(conn, conn)
		for err := framer.WriteSettings(); err == nil; {
			var frame http2.Frame
			if frame, err = framer.ReadFrame(); err != nil {
				return
			}
			if f, ok := frame.(interface{ StreamEnded() bool }); !ok || !f.StreamEnded() {
				continue
			}
			if id := frame.Header().StreamID; requests.Add(1) == 2 {
				err = fault(framer, id)
			} else {
				err = depWriteOK(framer, id)
			}
		}
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serve(conn)
		}
	}()
	return "http://" + listener.Addr().String(), requests
}

func TestTransportAndHTTP2Resends(t *testing.T) {
	protocolError := func(f *http2.Framer, id uint32) error { return f.WriteRSTStream(id, http2.ErrCodeProtocol) }
	earlyHints := func(f *http2.Framer, id uint32) error {
		const status103 = "\x08\x03103" // in HPACK
		return errors.Join(f.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: []byte(status103), EndHeaders: true}), protocolError(f, id))
	}
	for name, c := range map[string]struct {
		fault  func(*http2.Framer, uint32) error
		body   string
		bare   bool
		resent bool
	}{
		"PROTOCOL_ERROR":          {fault: protocolError, body: "charge 5"},
		"PROTOCOL_ERROR, no body": {fault: protocolError},
		"PROTOCOL_ERROR, control": {fault: protocolError, body: "charge 5", bare: true, resent: true},
		"103 first":               {fault: earlyHints, body: "charge 5"},
		"103 first, no body":      {fault: earlyHints},
		"103 first, control":      {fault: earlyHints, bare: true, resent: true},
		"REFUSED_STREAM": {body: "charge 5", resent: true,
			fault: func(f *http2.Framer, id uint32) error { return f.WriteRSTStream(id, http2.ErrCodeRefusedStream) }},
		"GOAWAY before the stream": {body: "charge 5", resent: true,
			fault: func(f *http2.Framer, id uint32) error { return f.WriteGoAway(id-2, http2.ErrCodeNo, nil) }},
	} {
		t.Run(name, func(t *testing.T) {
			url, requests := depFramer(t, c.fault)
			base := &http.Transport{Protocols: new(http.Protocols)}
			base.Protocols.SetUnencryptedHTTP2(true)
			client, _ := depClient(t, outbound.Config{AttemptTimeout: time.Minute}, base)
			if c.bare {
				client.Transport = base
			}
			require.NoError(t, depCharge(t, client, url).err)

			reply := depSend(t.Context(), client, http.MethodPost, url, c.body)
			if c.resent {
				assert.NoError(t, reply.err)
				assert.EqualValues(t, 3, requests.Load())
				return
			}
			reply.assertMayHaveRun(t)
			require.NoError(t, depCharge(t, client, url).err) // follows any resend on its connection
			assert.EqualValues(t, 3, requests.Load())
		})
	}
}

func TestTransportResendsWhatAGracefulShutdownTurnedAway(t *testing.T) {
	const calls = 30
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	replacement := &http.Server{Handler: depOK, Protocols: new(http.Protocols)}
	replacement.Protocols.SetUnencryptedHTTP2(true)
	defer replacement.Close()
	go func() {
		// The first connection answers one request, and goes away with the rest on it.
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
		framer := http2.NewFramer(conn, conn)
		for err, requests := framer.WriteSettings(), 0; err == nil && requests <= calls; {
			var frame http2.Frame
			frame, err = framer.ReadFrame()
			if f, ok := frame.(*http2.DataFrame); ok && f.StreamEnded() {
				if requests++; requests == 1 {
					err = depWriteOK(framer, f.StreamID)
				}
			}
		}
		_ = framer.WriteGoAway(1, http2.ErrCodeNo, nil)
		_ = replacement.Serve(listener)
	}()

	url := "http://" + listener.Addr().String()
	client, policy := depClient(t, outbound.Config{AttemptTimeout: time.Minute}, &http.Transport{Protocols: replacement.Protocols})
	require.NoError(t, depCharge(t, client, url).err)
	var running sync.WaitGroup
	for range calls {
		running.Go(func() { assert.Equal(t, "answer 200", depCharge(t, client, url).body) })
	}
	running.Wait()
	s := policy.Stats()
	assert.Zero(t, s.Retries)
	assert.Zero(t, s.RecentFaults)
}

func depWriteOK(framer *http2.Framer, stream uint32) error {
	const status200 = 0x88 // in HPACK's static table
	return framer.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: []byte{status200}, EndHeaders: true, EndStream: true})
}
