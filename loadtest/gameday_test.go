//go:build unix

package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/loadtest/internal/results"
	"github.com/headgate-go/headgate/loadtest/internal/testbed"
)

// These tests are about the machinery. Whether a ledger recovers in time depends
// on the machine, and is the verdict of the game day itself.
func brief(args ...string) []string {
	return append([]string{"gameday", "-report=", "-json", "-pods=8", "-calm=400ms", "-pause=600ms", "-watch=2.2s", "-max-recovery=0.2s"}, args...)
}

func TestLedgerGameDay(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		args   []string
		faults []string
	}{
		"pause":         {[]string{"-arms=server", "-load=5%"}, []string{"pause"}},
		"restart":       {[]string{"-arms=nothing", "-rate=60", "-protocol=grpc", "-restart"}, []string{"pause", "restart"}},
		"database":      {[]string{"-arms=both", "-rate=60", "-stall=tax,database", "-protocol=http2"}, []string{"tax", "database"}},
		"drop":          {[]string{"-arms=drop", "-rate=60"}, []string{"pause"}},
		"checkout":      {[]string{"-checkout", "-arms=both", "-rate=20"}, []string{"surge"}},
		"bare checkout": {[]string{"-checkout", "-arms=nothing", "-rate=20", "-protocol=grpc"}, []string{"surge"}},
		"redis":         {[]string{"-arms=callers", "-rate=60", "-stall=redis"}, []string{"redis"}},
	} {
		t.Run(name, func(t *testing.T) {
			if err := testbed.Installed("redis-server"); name == "redis" && err != nil {
				t.Skip(err)
			}
			t.Parallel()
			runs := loadtest(t.Context(), brief(append(c.args, "-timeout=30s")...)...).summary(t).Tests[0].Runs
			require.Len(t, runs, 1)
			var faults []string
			for _, f := range runs[0].Faults {
				faults = append(faults, f.Name)
			}
			assert.Equal(t, c.faults, faults)
			assert.Positive(t, runs[0].Outcomes["ok"])
			assert.Zero(t, runs[0].Outcomes.Count(engine.Declined))
			if c.faults[0] == results.Surge {
				assert.EqualValues(t, runs[0].Outcomes["ok"], runs[0].Audit.Approved, "each completed checkout is booked")
			}
			assert.True(t, runs[0].Audit.Sound(), runs[0].Audit)
		})
	}
}

// ownCommand returns a service for -start, and its URL.
func ownCommand(t *testing.T) (command, url string) {
	addr := testbed.FreeAddr()
	self, err := os.Executable()
	require.NoError(t, err)
	return fmt.Sprintf("API_TOKEN=opensesame '%s' ledger taxrate -http %s; true", self, addr), "http://" + addr + "/healthz"
}

func TestOwnServiceIsPaused(t *testing.T) {
	t.Parallel()
	command, url := ownCommand(t)
	saved := filepath.Join(t.TempDir(), "r.json")
	run := loadtest(t.Context(), brief("-start", command, "-rate=100", "-timeout=50ms", "-output", saved, url)...).summary(t).Tests[0].Runs[0]
	assert.Positive(t, run.Outcomes["ok"])
	assert.Positive(t, run.Outcomes["timeout"], "the pause reaches the shell's child")
	assert.NotContains(t, readFile(t, saved), "opensesame")
	assert.Error(t, testbed.Listening(strings.Split(url, "/")[2])(t.Context()))
}

func TestAServiceMustStayInTheForeground(t *testing.T) {
	_, url := ownCommand(t)
	assert.Contains(t, loadtest(t.Context(), brief("-start", "true &", url)...).notes, "in the foreground")
}

func TestFaultCommands(t *testing.T) {
	t.Parallel()
	broken := filepath.Join(t.TempDir(), "broken")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if _, err := os.Stat(broken); err == nil {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	defer server.Close()
	day := func(args ...string) outcome {
		return loadtest(t.Context(), brief(append(args, "-rate=100", server.URL)...)...)
	}

	o := day("-fault", "touch "+broken+"; echo cannot go on >&2; false", "-restore", "rm "+broken)
	assert.Equal(t, 1, o.status)
	assert.Contains(t, o.notes, "cannot go on")
	assert.NoFileExists(t, broken, "a failed command is undone too")

	assert.Contains(t, day("-start", "true").notes, "listens on "+server.Listener.Addr().String()+" already")

	s := day("-fault", "touch "+broken).summary(t)
	assert.NotEqual(t, results.Passed, s.Verdict)
	assert.Nil(t, s.Tests[0].Runs[0].Faults[0].Recovery)
}

// program is loadtest in a process of its own.
type program struct {
	*exec.Cmd
	temp  string
	out   strings.Builder
	notes *bufio.Scanner
	// family ends when the program and everything that it started are gone.
	family *os.File
}

func startProgram(t *testing.T, args ...string) *program {
	self, err := os.Executable()
	require.NoError(t, err)
	p := &program{Cmd: exec.Command(self, args...), temp: t.TempDir()}
	p.Env, p.Stdout = append(os.Environ(), "TMPDIR="+p.temp), &p.out
	notes, err := p.StderrPipe()
	require.NoError(t, err)
	p.notes = bufio.NewScanner(notes)
	r, w, err := os.Pipe()
	require.NoError(t, err)
	// Children inherit it, if it is above the descriptors that they are given.
	p.family, p.ExtraFiles = r, append(make([]*os.File, 5), w)
	require.NoError(t, errors.Join(p.Start(), w.Close()))
	t.Cleanup(func() { _ = p.Process.Kill(); r.Close() })
	return p
}

func (p *program) awaitNote(t *testing.T, text string) {
	for p.notes.Scan() {
		if strings.Contains(p.notes.Text(), text) {
			return
		}
	}
	require.Fail(t, "the program ended before saying "+text)
}

func (p *program) requireNothingLeft(t *testing.T) {
	require.NoError(t, p.family.SetReadDeadline(time.Now().Add(time.Minute)))
	_, err := io.ReadAll(p.family)
	require.NoError(t, err, "a process is left")
	_ = p.Wait()
	left, err := os.ReadDir(p.temp)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestNothingIsLeftOfAPausedLedger(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			p := startProgram(t, brief("-rate=20", "-pause=1h")...)
			p.awaitNote(t, "Running")
			time.Sleep(time.Second) // most likely into the pause; any moment must do
			require.NoError(t, p.Process.Signal(signal))
			p.requireNothingLeft(t)
			if signal == syscall.SIGINT {
				assert.Equal(t, 130, p.ProcessState.ExitCode())
			}
		})
	}
}

func TestFirstInterruptRestoresAndSecondQuits(t *testing.T) {
	t.Parallel()
	command, url := ownCommand(t)
	dir := t.TempDir()
	await := func(name string) {
		require.Eventually(t, func() bool { _, err := os.Stat(filepath.Join(dir, name)); return err == nil }, time.Minute, 10*time.Millisecond)
	}
	p := startProgram(t, brief("-rate=20", "-pause=1h", "-start", command, "-fault", "touch "+dir+"/broken", "-restore", "touch "+dir+"/restoring; sleep 3600", url)...)
	await("broken")
	require.NoError(t, p.Process.Signal(os.Interrupt))
	await("restoring")
	require.NoError(t, p.Process.Signal(os.Interrupt))
	p.requireNothingLeft(t)
	assert.Equal(t, 130, p.ProcessState.ExitCode())
}
