//go:build unix

package engine

import (
	"net"
	"net/http"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestIdleConnectionClosedByTheServerCostsNoRequest(t *testing.T) {
	server, _ := serveHTTP(t, false, func(http.ResponseWriter, *http.Request) {})
	f := connected(t, Plan{Target: server.URL, Requests: []Request{{}}})
	require.Equal(t, Outcome("ok"), performOne(t, f, 0))
	server.CloseClientConnections()
	conn := f.clients[0].(*http1Client).idle[0]
	require.Eventually(t, func() bool {
		closed, _ := peek(conn.tcp)
		return closed && time.Since(conn.lastUsed) > trustIdleFor
	}, time.Minute, time.Millisecond)
	assert.Equal(t, Outcome("ok"), performOne(t, f, 0))
}

func TestRunningOutOfDescriptorsIsInvalid(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	defer func() { assert.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }()

	result, err := Run(t.Context(), Plan{
		Target: listener.Addr().String(), Pods: 1, Timeout: 200 * time.Millisecond,
		Requests: []Request{{}}, Stages: steady(100, BucketWidth), Even: true,
		OnStart: func(time.Time) {
			assert.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 3, Max: limit.Max}))
		},
	})
	require.NoError(t, err)
	require.NotEmpty(t, result.Invalid)
	assert.Contains(t, result.Invalid[len(result.Invalid)-1].Remedy, "ulimit -n")
	// Only the request that got the pod's first connection met the server.
	assert.EqualValues(t, 9, result.Total().Requests.Sum().Count(Unsent))
}

func TestRunningOutOfPortsIsNotBlamedOnTheServer(t *testing.T) {
	err := &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", syscall.EADDRNOTAVAIL)}
	assert.Equal(t, verdict{outcome: unsentPorts}, judgeError(err))

	var d dialer
	d.short.ports.Add(1)
	result := newRecorder(new(Plan)).result(0, &d)
	require.Len(t, result.Invalid, 1)
	assert.Contains(t, result.Invalid[0].Remedy, "ip_local_port_range")
}
