package serve

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMultipathTCPIsNotDated(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	waited := func(multipath bool) time.Duration {
		var dialer net.Dialer
		dialer.SetMultipathTCP(multipath)
		client, err := dialer.Dial("tcp", listener.Addr().String())
		require.NoError(t, err)
		defer client.Close()
		_, err = client.Write([]byte("request"))
		require.NoError(t, err)
		conn, err := listener.Accept()
		require.NoError(t, err)
		defer conn.Close()
		if uses, _ := conn.(*net.TCPConn).MultipathTCP(); uses != multipath {
			t.Skip("this kernel does not speak Multipath TCP")
		}
		time.Sleep(5 * kernelTick)
		return NewSocket(conn).State().Waited
	}
	assert.Positive(t, waited(false), "control")
	assert.Zero(t, waited(true))
}
