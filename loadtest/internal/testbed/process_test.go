//go:build unix

package testbed

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// family starts a shell with a child. The reader ends when both are gone.
func family(t *testing.T, prelude string) (*Process, io.Reader) {
	t.Helper()
	r, w, err := os.Pipe()
	require.NoError(t, err)
	cmd := Shell(prelude + "sleep 600 & echo up; wait")
	cmd.Stdout = w
	p, err := newBed(t).Start("the family", cmd)
	require.NoError(t, err)
	t.Cleanup(func() { p.Kill(); r.Close() })
	require.NoError(t, w.Close())
	require.NoError(t, r.SetReadDeadline(time.Now().Add(time.Minute)))
	lines := bufio.NewReader(r)
	_, err = lines.ReadString('\n')
	require.NoError(t, err)
	return p, lines
}

func TestEveryEndReachesAPausedFamily(t *testing.T) {
	for name, end := range map[string]func(*Process){
		"kill": (*Process).Kill,
		"stop": (*Process).Stop,
	} {
		t.Run(name, func(t *testing.T) {
			p, output := family(t, "")
			_, err := p.Pause()
			require.NoError(t, err)
			end(p)
			_, err = io.ReadAll(output)
			require.NoError(t, err)
		})
	}
}

func TestStopKillsWhatIgnoresIt(t *testing.T) {
	t.Parallel()
	p, output := family(t, "trap '' TERM; ")
	p.Stop()
	_, err := io.ReadAll(output)
	require.NoError(t, err)
	assert.ErrorContains(t, p.Exited(), "the family ended (signal: killed)")
}

func TestAwaitQuotesAProcessThatEnds(t *testing.T) {
	p, err := newBed(t).Start("the service", Shell("yes padding | head -n 1000; echo no such table >&2; exit 3"))
	require.NoError(t, err)
	defer p.Kill()
	err = p.Await(t.Context(), time.Minute, func(context.Context) error { return errors.New("not yet") })
	require.ErrorContains(t, err, "the service ended (exit status 3)")
	assert.True(t, strings.HasSuffix(err.Error(), "no such table"))
	assert.Less(t, len(err.Error()), 3000)
	assert.Error(t, p.Wait(t.Context()))
}

func TestAwaitGivesUp(t *testing.T) {
	p, _ := family(t, "")
	assert.ErrorContains(t, p.Await(t.Context(), time.Millisecond, Listening(FreeAddr())), "not ready within 1ms")
	assert.NoError(t, syscall.Kill(p.cmd.Process.Pid, 0))
}

func TestOtherWorkIsSeenAndOurOwnIsLeftOut(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the system may not tell")
	}
	before, otherWork := ownUserTime(), WatchOtherWork()
	// A child counts as other work until it has ended.
	p, err := newBed(t).Start("the loop", Shell("while :; do :; done"))
	require.NoError(t, err)
	require.Eventually(t, func() bool { return otherWork() > 0.05 }, time.Minute, 200*time.Millisecond)
	p.Kill()
	assert.GreaterOrEqual(t, ownUserTime()-before, p.cmd.ProcessState.UserTime()*9/10)
}
