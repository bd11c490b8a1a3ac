package results

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/priority"
)

// story makes a run with a bucket of 100 requests for each letter: '.' is well,
// and in 'x' every request times out four times.
func story(buckets string, faults ...Fault) Run {
	r := Run{Name: "arm", Faults: faults}
	for _, letter := range buckets {
		ok := engine.Table{priority.Normal: {"ok": 100}}
		b := engine.Bucket{Requests: ok, Attempts: ok, FirstTry: 100, Answered: 100}
		if letter == 'x' {
			b = engine.Bucket{Requests: engine.Table{priority.Normal: {"timeout": 100}}, Attempts: engine.Table{priority.Normal: {"timeout": 400}}, Retries: 300}
		}
		r.Timeline, r.Duration = append(r.Timeline, b), r.Duration+engine.BucketWidth
	}
	return r
}

var (
	well = strings.Repeat(".", 10)
	down = strings.Repeat("x", 10)
)

func TestEachFaultIsWatchedUpToTheNext(t *testing.T) {
	r := story(well+down+"xxx"+well+"......."+down+"xx"+well+well+"........",
		Fault{"pause", time.Second, 2 * time.Second}, Fault{"restart", 4 * time.Second, 5 * time.Second})
	for _, measure := range []func(int) Delay{r.Recovery, r.Settling} {
		assert.Equal(t, Delay{After: 2 * time.Second}, measure(0), "1.7 s of health is too little")
		assert.Equal(t, Delay{Back: true, After: 200 * time.Millisecond}, measure(1))
		assert.False(t, r.Worst(measure).Back)
	}
}

func TestStartingBalancesAreLeftOut(t *testing.T) {
	r := story(".........x")
	r.StartingRetries = 200
	assert.InDelta(t, 1.3, r.Total().AttemptsPerRequest(), 1e-9)
	assert.InDelta(t, 1.1, r.EarnedAttempts(), 1e-9)
	r.StartingRetries = 1200
	assert.InDelta(t, 1, r.EarnedAttempts(), 1e-9, "an unspent balance is no credit")
}

func TestThresholds(t *testing.T) {
	r := story(well+down+"xxxxx"+well+well+".....", Fault{"pause", time.Second, 2 * time.Second})
	for _, c := range []struct {
		thresholds Thresholds
		want       Verdict
	}{
		{Thresholds{}, Passed},
		{Thresholds{Recovery: new(500 * time.Millisecond), Settling: new(time.Second), Success: new(0.7), RetryShare: new(0.5)}, Passed},
		{Thresholds{Goodput: new(700.0)}, Passed},
		{Thresholds{Recovery: new(400 * time.Millisecond)}, Missed},
		{Thresholds{Settling: new(time.Duration(0))}, Missed},
		{Thresholds{Success: new(0.71)}, Missed},
		{Thresholds{Goodput: new(701.0)}, Missed},
		{Thresholds{RetryShare: new(0.4)}, Missed},
		{Thresholds{CriticalSuccess: new(0.0)}, Missed},
	} {
		f := New(GameDay, "day")
		f.Judge(f.Add(r), c.thresholds)
		assert.Equal(t, c.want, Overall(f), "%+v", f.Checks)
	}
}

func TestVerdictsRank(t *testing.T) {
	f, r := New(GameDay, "day"), story(well)
	r.Audit = &Audit{Approved: 5, Lost: 1}
	f.JudgeAudit(f.Add(r))
	assert.Equal(t, Missed, Overall(f))
	r.Invalid = []engine.Problem{{Cause: "late"}}
	f.Add(r)
	assert.Equal(t, Invalid, Overall(f), "an invalid run blames no server")
	r.Interrupted = true
	f.Add(r)
	assert.Equal(t, Interrupted, Overall(f))
}

func TestSweepShape(t *testing.T) {
	for steps, want := range map[[2]string]string{
		{well, well}:                 "No limit found",
		{well, down}:                 "A cliff: goodput peaks at 1000/s, and 0% of that",
		{down, down}:                 "No step had any goodput",
		{".....x....", ".....x...."}: "A plateau",
	} {
		f := File{Runs: []*Run{new(story(steps[0])), new(story(steps[1]))}}
		assert.Contains(t, f.Shape(), want)
	}
	lone := File{Runs: []*Run{new(story(".....x...."))}}
	assert.Contains(t, lone.Shape(), "add a higher rate", "one step beyond the limit shows no plateau")
}

func TestRead(t *testing.T) {
	f := New(Load, "Café")
	f.Add(story("..x"))
	var b bytes.Buffer
	require.NoError(t, json.NewEncoder(&b).Encode(f))
	saved := b.String()

	back, err := decode([]byte("\ufeff\r\n" + saved + "\r\n"))
	require.NoError(t, err)
	assert.Equal(t, f, back)

	for text, want := range map[string]string{
		saved[:len(saved)/2]: "line 1: not a whole results file",
		`{"tests":[]}`:       "not a results file",
		`{"runs":7,"format":"headgate-loadtest-results","version":2}`:     "the format is version 2",
		strings.Replace(saved, `"duration_ns":3`, `"duration_ns":9`, 1):   "its timeline covers 300ms",
		strings.Replace(saved, `"first_try":100`, `"first_try":"100"`, 1): "damaged",
	} {
		_, err := decode([]byte(text))
		assert.ErrorContains(t, err, want)
	}
}

func TestPercentNeverRoundsToAllOrNothing(t *testing.T) {
	for share, want := range map[float64]string{0: "0%", 1e-9: "0.001%", 0.5: "50.0%", 0.9996: "99.960%", 1 - 1e-9: "99.999%", 1: "100%"} {
		assert.Equal(t, want, Percent(share))
	}
}

// mixed makes a run of 1 s in which each name in the mix has the given outcomes,
// and each success takes the given time.
func mixed(name string, latency time.Duration, byName map[string]engine.Tally) Run {
	r := Run{Name: name, Result: engine.Result{Duration: time.Second, ByName: byName, LatencyByName: make(map[string]engine.Histogram)}}
	all := make(engine.Tally)
	for name, tally := range byName {
		r.LatencyByName[name] = engine.Histogram{{latency.Microseconds(), tally["ok"]}}
		for outcome, n := range tally {
			all[outcome] += n / 10
		}
	}
	for range 10 {
		r.Timeline = append(r.Timeline, engine.Bucket{
			Requests: engine.Table{priority.Normal: all}, Answered: all["ok"], SuccessLatency: engine.Histogram{{latency.Microseconds(), all["ok"]}},
		})
	}
	return r
}

func TestASweepOfAMixNamesTheKneeAndTheStarvedRequest(t *testing.T) {
	f := New(Sweep, "mix")
	for _, step := range [][3]int64{{270, 30, 0}, {360, 30, 10}, {900, 20, 80}} {
		f.Add(mixed("step", time.Millisecond, map[string]engine.Tally{"cheap": {"ok": step[0]}, "dear": {"ok": step[1], "refused:cpu": step[2]}}))
	}
	assert.Equal(t, `The knee is between 300/s and 400/s offered. Beyond it "dear" is starved: 20.0% of it succeeds at the highest load. `+
		"Goodput still rises, to 920/s at 1000/s offered, but not all requests are served.", f.Shape())
}

func TestLatencyThresholds(t *testing.T) {
	r := mixed("run", 20*time.Millisecond, map[string]engine.Tally{"quick": {"ok": 900}, "stuck": {"ok": 80, "timeout": 20}})
	for limit, want := range map[LatencyLimit]Verdict{
		{"", 95, 21 * time.Millisecond}:      Passed,
		{"", 95, 19 * time.Millisecond}:      Missed,
		{"", 99, time.Hour}:                  Missed, // 2% timed out
		{"quick", 99, 21 * time.Millisecond}: Passed,
		{"stuck", 50, time.Second}:           Passed,
		{"stuck", 90, time.Second}:           Missed,
		{"unknown", 50, time.Hour}:           Missed,
	} {
		f := New(Load, "run")
		f.Judge(f.Add(r), Thresholds{Latency: []LatencyLimit{limit}})
		assert.Equal(t, want, Overall(f), f.Checks)
	}
}

func TestABusyMachineIsNotBlamedOnTheService(t *testing.T) {
	for name, c := range map[string]struct {
		taken  float64
		cpus   int
		passed bool
		lost   int
		want   Verdict
	}{
		"light work on two CPUs":      {taken: 0.1, cpus: 2, want: Invalid},
		"an idle machine":             {taken: 0.01, cpus: 2, want: Missed},
		"CPUs to spare":               {taken: 2, cpus: 16, want: Missed},
		"it passed all the same":      {taken: 1, cpus: 2, passed: true, want: Passed},
		"no excuse for a lost charge": {taken: 1, cpus: 2, lost: 1, want: Missed},
	} {
		f := New(GameDay, "day")
		r := f.Add(Run{Name: "server only", Audit: &Audit{Lost: c.lost}})
		f.Record(r, "recovery", "within 1s", "", c.passed)
		f.ExcuseOtherWork(c.taken, c.cpus)
		assert.Equal(t, c.want, Overall(f), name)
	}
}

// harmTest is a test for harm at 1,000/s on a service whose unloaded latency is 10 ms.
func harmTest(spikeLatency time.Duration, spikeLost, batchRate int64) *File {
	f := New(Harm, "harm")
	f.Describe("Load", "-rate 1000/s")
	batch := mixed("batch", 25*time.Millisecond, map[string]engine.Tally{"": {"ok": batchRate}})
	batch.Workers = 50
	for _, r := range []Run{
		mixed("steady", 10*time.Millisecond, map[string]engine.Tally{"": {"ok": 1000}}),
		mixed("spike", spikeLatency, map[string]engine.Tally{"read": {"ok": 1000}, "pay": {"ok": 200 - spikeLost, "refused:cpu": spikeLost}}),
		batch,
	} {
		f.JudgeHarm(f.Add(r), 2500*time.Millisecond)
	}
	return f
}

func TestHarm(t *testing.T) {
	for name, c := range map[string]struct {
		after           *File
		alone, compared Verdict
		says            string
	}{
		"the same":             {harmTest(time.Second, 0, 2000), Passed, Passed, "No harm"},
		"a spike is refused":   {harmTest(time.Second, 20, 2000), Missed, Missed, "spike: lost of pay: 10.0%, was 0%"},
		"a spike is slower":    {harmTest(2200*time.Millisecond, 0, 2000), Passed, Missed, "spike: p99: 2.20 s, was 1.00 s"},
		"a spike is left late": {harmTest(5*time.Second, 0, 2000), Missed, Missed, "spike: p99"},
		"a batch is held back": {harmTest(time.Second, 0, 900), Missed, Missed, "batch: speed: 900/s, was 2000/s"},
	} {
		assert.Equal(t, c.alone, Overall(c.after), name)
		before := harmTest(time.Second, 0, 2000)
		require.NoError(t, Compare(before, c.after))
		assert.Equal(t, c.compared, Overall(before, c.after), name)
		assert.Contains(t, c.after.Comparison, c.says)
	}

	before, after := harmTest(time.Second, 20, 2000), harmTest(time.Second, 20, 2000)
	require.NoError(t, Compare(before, after))
	assert.Equal(t, Passed, Overall(before, after), "the guard is not blamed for what the bare service loses too")

	after.Setup[0].Value = "-rate 500/s"
	assert.ErrorContains(t, Compare(before, after), "-rate 1000/s")
}
