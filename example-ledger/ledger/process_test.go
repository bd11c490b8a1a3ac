package ledger

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/headgate-go/headgate/example-ledger/internal/testenv"
)

// TestMain lets the test binary stand in for the command.
func TestMain(m *testing.M) {
	if os.Getenv("LEDGER_TEST_CHILD") != "" {
		os.Exit(Main(os.Args[1:]))
	}
	os.Exit(m.Run())
}

func command(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), "LEDGER_TEST_CHILD=1", "LEDGER_TOKEN="+testToken, "LEDGER_ADMIN_TOKEN="+testAdminToken, "GORACE=atexit_sleep_ms=0")
	return cmd
}

func spawn(t *testing.T, args ...string) (*exec.Cmd, Addresses) {
	cmd := command(t, args...)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	var a Addresses
	require.NoError(t, json.NewDecoder(stdout).Decode(&a))
	return cmd, a
}

func spawnLedger(t *testing.T, source string) (*exec.Cmd, client) {
	cmd, a := spawn(t, append(slices.Clip(anyPorts), "-db", source)...)
	return cmd, dial(t, a).prepare()
}

func TestKillUnderLoadLosesNoApproval(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, source string) {
		t.Parallel()
		cmd, l := spawnLedger(t, source)
		var mu sync.Mutex
		var seen, unanswered []string
		testenv.Parallel(16, func(i int) {
			for n, code := 0, "ok"; code == "ok"; n++ {
				key := fmt.Sprint(i, "-", n)
				code = payers[i%2](l, key, penny)
				mu.Lock()
				if code != "ok" {
					unanswered = append(unanswered, key)
				} else if seen = append(seen, key); len(seen) == 100 {
					assert.NoError(t, cmd.Process.Kill())
				}
				mu.Unlock()
			}
		})
		require.GreaterOrEqual(t, len(seen), 100)
		require.Error(t, cmd.Wait())

		l = start(t, source)
		survived := approved(t, source)
		want := map[string]int{}
		for _, key := range seen {
			assert.Equal(t, 1, survived[key], key)
			want[key] = 1
		}
		for _, key := range unanswered {
			assert.Equal(t, "ok", payHTTP(l, key, penny))
			want[key] = 1
		}
		assert.Equal(t, want, approved(t, source))
	})
}

func TestSIGTERMDrains(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no SIGTERM")
	}
	t.Parallel()
	source := testenv.SQLite(t)
	cmd, l := spawnLedger(t, source)
	watch, err := grpc_health_v1.NewHealthClient(l.conn).Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	require.NoError(t, err)
	_, err = watch.Recv()
	require.NoError(t, err)

	resume := stallWrites(t, source)
	var inFlight sync.WaitGroup
	for i, pay := range payers {
		inFlight.Go(func() { assert.Equal(t, "ok", pay(l, fmt.Sprint(i), penny)) })
	}
	l.await(2, "headgate_in_flight")
	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	for err == nil { // an open watch is ended, and does not hold up the exit
		_, err = watch.Recv()
	}
	resume()
	inFlight.Wait()
	assert.NoError(t, cmd.Wait())
	assert.Len(t, approved(t, source), 2)
}

// roll replaces each of two replicas under load, behind a balancer that is slow
// to notice a failed probe. It returns the requests that failed and succeeded.
func roll(t *testing.T, source, grace string) (failed, succeeded int) {
	const callers = 4
	var replicas [2]atomic.Pointer[client]
	for i := range replicas {
		replicas[i].Store(new(start(t, source, "-grace", grace)))
	}
	codes, done := make(chan string), make(chan struct{})
	go func() {
		defer close(codes)
		testenv.Parallel(callers, func(i int) {
			for n := 0; ; n++ {
				select {
				case <-done:
					return
				default:
					codes <- payers[i%2](*replicas[n%2].Load(), fmt.Sprint(i, "-", n), penny)
				}
			}
		})
	}()
	count := func(code string) {
		if code == "ok" {
			succeeded++
		} else {
			failed++
		}
	}
	pass := func() {
		for range 3 * callers {
			count(<-codes)
		}
	}
	var stops sync.WaitGroup
	for i := range replicas {
		pass()
		old, successor := replicas[i].Load(), start(t, source)
		stops.Go(old.stop)
		for old.get("/readyz").code() == "ok" {
			count(<-codes)
		}
		pass()
		replicas[i].Store(&successor)
	}
	pass()
	close(done)
	for code := range codes {
		count(code)
	}
	stops.Wait()
	return failed, succeeded
}

func TestRollingRestartFailsNoRequest(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, source string) {
		t.Parallel()
		failed, succeeded := roll(t, source, "2s")
		assert.Zero(t, failed)
		assert.Len(t, approved(t, source), succeeded)
	})
	t.Run("control without grace", func(t *testing.T) {
		failed, _ := roll(t, testenv.SQLite(t), "0")
		assert.Positive(t, failed)
	})
}

func TestCommandLine(t *testing.T) {
	t.Parallel()
	_, taxService := spawn(t, "taxrate", "-http", "127.0.0.1:0")
	l := start(t, testenv.SQLite(t), "-tax", "http://"+taxService.HTTP)
	assert.Equal(t, "ok", l.send("GET", taxService.HTTP+"/v1/rates/EUR", "").code())

	for _, c := range []struct {
		args, says string
		status     int
	}{
		{"-h", "LEDGER_TOKEN", 0},
		{"serve", `unexpected argument "serve"`, 2},
		{"-trusted-proxy nginx", "neither an IP address nor a CIDR range", 2},
		{"-http " + l.HTTP, "-http: listen tcp", 1},
		{"-tls-cert cert.pem", "give both -tls-cert and -tls-key", 1},
		{"-tls-cert missing.pem -tls-key missing.key", "-tls-key: open missing.pem", 1},
		{"-tax nowhere", "-tax: give a URL", 1},
		{"-redis http://nowhere", "-redis: give host:port", 1},
	} {
		cmd := command(t, slices.Concat(anyPorts, []string{"-db", testenv.SQLite(t)}, strings.Fields(c.args))...)
		out, _ := cmd.CombinedOutput()
		assert.Contains(t, string(out), c.says)
		assert.Equal(t, c.status, cmd.ProcessState.ExitCode(), c.args)
	}
}

func TestPasswordsComeFromTheEnvironmentAndAreNotPrinted(t *testing.T) {
	t.Setenv("LEDGER_DB", "host=db password=hunter2")
	t.Setenv("LEDGER_REDIS", " redis://:hunter2@cache\r\n")
	c := newConfig(flag.NewFlagSet("", flag.ContinueOnError))
	assert.Equal(t, "host=db password=hunter2", c.db)
	assert.Equal(t, "redis://:hunter2@cache", c.redis)
	help, err := command(t, "-h").CombinedOutput()
	require.NoError(t, err)
	assert.NotContains(t, string(help), "hunter2")
}

func TestTheLogNamesTheStore(t *testing.T) {
	var log strings.Builder
	c := testConfig(t, testenv.SQLite(t))
	c.log = slog.New(slog.NewTextHandler(&log, nil))
	launch(t, c).stop()
	assert.Regexp(t, `store="SQLite file .*ledger\.db"`, log.String())
}

func TestStoppingGRPCDoesNotWaitForAHandlerThatIgnoresItsContext(t *testing.T) {
	entered, release := make(chan struct{}), make(chan struct{})
	defer close(release)
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error {
		close(entered)
		<-release
		return nil
	}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	served := make(chan error)
	go func() { served <- server.Serve(listener) }()
	_, err = grpc_health_v1.NewHealthClient(dial(t, Addresses{GRPC: listener.Addr().String()}).conn).Watch(t.Context(), nil)
	require.NoError(t, err)
	<-entered

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, stopGRPC(server)(ctx), context.DeadlineExceeded)
	assert.NoError(t, <-served)
}
