package tlsmw

import (
	"context"
	"net"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/internal/serve"
	"github.com/headgate-go/headgate/internal/serve/servetest"
)

func address(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})
}

func TestAProberFindsAPlaceAmongPassingCallersAndKeepsIt(t *testing.T) {
	var table proberTable
	now, prober := time.Now(), address(0)
	for i := 1; i < 30_000; i++ { // 20 new addresses a second, and a probe every 10 s
		now = now.Add(50 * time.Millisecond)
		if i%200 == 100 {
			table.passes(prober, now, true)
		}
		table.passes(address(i), now, true)
	}
	for i := range 100 {
		now = now.Add(10 * time.Second)
		assert.False(t, table.passes(address(1<<20+i), now, false), "a newcomer")
		require.True(t, table.passes(prober, now, false))
	}
}

func TestAnAddressThatHurriesLosesItsPlace(t *testing.T) {
	var table proberTable
	now, passed := time.Now(), 0
	table.passes(address(0), now, true)
	for range 1000 {
		if now = now.Add(10 * time.Millisecond); table.passes(address(0), now, false) {
			passed++
		}
	}
	assert.Equal(t, probeBurst, passed)
}

func TestAHangUpDuringTheWaitIsNoticed(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells of a hang-up")
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	conn, err := listener.Accept()
	require.NoError(t, err)
	defer conn.Close()

	ctx, left := context.WithCancel(t.Context())
	go watchForHangUp(ctx, serve.NewSocket(conn), left)
	assert.Never(t, func() bool { return ctx.Err() != nil }, 3*minPollInterval, minPollInterval)
	require.NoError(t, client.Close())
	servetest.Receive(t, ctx.Done())
}
