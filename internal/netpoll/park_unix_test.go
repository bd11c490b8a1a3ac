//go:build unix

package netpoll

import (
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// On one busy CPU, a goroutine whose input has arrived runs after a park, but
// not after a mere yield.
func TestParkLetsWaitingReadersRun(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	parker, err := NewParker()
	require.NoError(t, err)
	defer parker.Close()
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer reader.Close()
	defer writer.Close()

	var received atomic.Int32
	go func() {
		for buffer := make([]byte, 64); ; received.Add(1) {
			if _, err := reader.Read(buffer); err != nil {
				return
			}
		}
	}()
	const tries = 200
	noticed := func(giveWay func()) (n int) {
		for range tries {
			parker.Park()
			parker.Park()
			before := received.Load()
			_, err := syscall.Write(int(writer.Fd()), []byte{0})
			require.NoError(t, err)
			giveWay()
			runtime.Gosched()
			if received.Load() > before {
				n++
			}
		}
		return n
	}
	assert.Greater(t, noticed(parker.Park), tries*8/10)
	assert.Less(t, noticed(runtime.Gosched), tries/2, "control")
}
