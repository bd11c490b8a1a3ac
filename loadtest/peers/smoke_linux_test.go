package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
)

// TestEveryGuardServes judges no speed, so it holds on a starved machine.
func TestEveryGuardServes(t *testing.T) {
	cpus, err := allowedCPUs()
	require.NoError(t, err)
	b := &bench{options: new(options), log: io.Discard, cpus: cpus, roundsPerMs: 1}
	serves := func(id, guard string, protocol engine.Protocol, generate generator) {
		t.Run(fmt.Sprint(id, "/", guard, "/", protocol), func(t *testing.T) {
			trial := &trial{bench: b, scenario: scenarioByID(t, id), guard: guard, protocol: protocol}
			server, err := b.start(t.Context(), trial.spec(coldCPU))
			if _, isUnfit := errors.AsType[unfit](err); isUnfit {
				t.Skip(err)
			}
			require.NoError(t, err)
			plan := trial.plan(server)
			plan.Pods, plan.Timeout, plan.Even = 2, time.Minute, true
			plan.Stages = []engine.Stage{{Duration: engine.BucketWidth, Rate: 100}}
			result, err := generate(t.Context(), plan)
			server.stop()
			require.NoError(t, err)
			requests := result.Total().Requests.Sum()
			assert.EqualValues(t, 10, requests.Total())
			assert.Equal(t, requests.Total(), requests.Count(engine.OK)+requests.Count(engine.Refused)+requests.Count(engine.Unsent), requests)
			assert.Positive(t, requests.Count(engine.OK)+requests.Count(engine.Unsent), requests)
			for _, dir := range server.spec.Cgroup.Dirs {
				assert.NoDirExists(t, dir)
			}
		})
	}
	for _, guard := range guardNames {
		serves("1: cpu at 3x", guard, engine.HTTP1, engine.Run)
		serves("18: streams at 3x beside critical calls", guard, engine.GRPC, engine.Run)
	}
	for _, protocol := range allProtocols {
		serves("tls: cpu at 3x over TLS", headgate, protocol, engine.Run)
	}
	for _, protocol := range []engine.Protocol{engine.HTTP1, engine.GRPC} {
		serves("24: streams that wait for a pool, at 3x", headgate, protocol, engine.Run)
	}
	serves("25: requests hold 20 MiB each, with GOMEMLIMIT", pollingName, engine.HTTP1, engine.Run)
	serves("groups: one pool at 3x, another at 0.5", headgate, engine.HTTP2, engine.Run)
	serves("vegeta: pool at 3x from vegeta", headgate, engine.HTTP1, attack)
}

func TestCommandMeasuresSavesAndReports(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "results.jsonl")
	status, measured, log := command(t, "-rows", "8", "-protocols", "http", "-guards", "bare", "-peer-repeats", "1", "-stretch", "0.02", "-v", "500ms", "-save", path, "-profile", dir)
	require.Zero(t, status, log)
	assert.Contains(t, log, "1 trials, about ")
	assert.Contains(t, log, "p99 ms")
	assert.Contains(t, measured, "8: elastic becomes 10 times slower (http)")

	_, reported, _ := command(t, "-from", path)
	assert.Equal(t, measured, reported)
	profile, err := os.Stat(filepath.Join(dir, "8-elastic-becomes-10-times-slower-http-bare-1.pprof"))
	require.NoError(t, err)
	assert.Positive(t, profile.Size())
}
