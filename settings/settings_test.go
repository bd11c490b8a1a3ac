package settings

import (
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/outbound"
)

func TestJSONChangesOnlyWhatItNames(t *testing.T) {
	logger := slog.New(slog.DiscardHandler)
	server := admission.Config{MaxQueue: 7, MaxConcurrency: 9, Logger: logger}
	require.NoError(t, FromJSON([]byte("\ufeff"+`{"mode": " Observe", "MaxWait": "250 ms", "cpu-threshold": "90%",
		"cpuAllowance": "1500m", "max_concurrency": null}`+"\r\n"), &server))
	assert.Equal(t, admission.Config{
		Mode: admission.Observe, MaxQueue: 7, MaxWait: 250 * time.Millisecond, CPUThreshold: 0.9, CPUAllowance: 1.5, Logger: logger,
	}, server)

	var client outbound.Config
	require.NoError(t, FromJSON([]byte(`{"name":"tax","internal":true,"call_timeout":"2s","max_attempts":3.0}`), &client))
	assert.Equal(t, outbound.Config{Name: "tax", Internal: true, CallTimeout: 2 * time.Second, MaxAttempts: 3}, client)
}

func TestAMistakeIsNamedAndChangesNothing(t *testing.T) {
	for member, want := range map[string]string{
		`"max_wiat":"1s"`:             `unknown key "max_wiat": want one of mode, max_concurrency, max_queue, max_wait, cpu_threshold`,
		`"logger":"x"`:                `unknown key "logger"`,
		`"max_wait":250`:              `max_wait is "250": a duration needs a unit`,
		`"max_wait":"250ns"`:          `max_wait is "250ns": nanoseconds are too short`,
		`"max_wait":["1s"]`:           "max_wait is an array",
		`"mode":1`:                    `mode is "1": unknown mode`,
		`"max_concurrency":"1,000"`:   "max_concurrency is \"1,000\": want a whole number",
		`"max_concurrency":1.5`:       "want a whole number",
		`"cpu_threshold":"0,8"`:       `cpu_threshold is "0,8": want a number`,
		`"cpu_threshold":"NaN"`:       "want a number",
		`"MaxQueue":2`:                "MaxQueue repeats max_queue",
		`"mode":"loud","max_wait":12`: "off\nsettings: max_wait",
		``:                            "line 1, column 15: JSON allows no trailing comma",
	} {
		var config admission.Config
		assert.ErrorContains(t, FromJSON([]byte(`{"max_queue":1,`+member+`}`), &config), want)
		assert.Zero(t, config)
	}
}

func TestEnvironment(t *testing.T) {
	t.Setenv("HGTAX_ATTEMPT_TIMEOUT", "\"100ms\"\r")
	t.Setenv("hgtax_no_breaker", "Yes")
	t.Setenv("HGTAX_MAX_ATTEMPTS", "")
	t.Setenv("HGTAXI_FARE", "another prefix")
	for _, prefix := range []string{"HGTAX", "hgtax_"} {
		config := outbound.Config{MaxAttempts: 2}
		require.NoError(t, FromEnv(prefix, &config))
		assert.Equal(t, outbound.Config{AttemptTimeout: 100 * time.Millisecond, NoBreaker: true, MaxAttempts: 2}, config)
	}

	t.Setenv("HGTAX_PASSWORD", "hunter2")
	t.Setenv("HGTAX_CALL_TIMEOUT", "250")
	err := FromEnv("HGTAX", new(outbound.Config))
	assert.ErrorContains(t, err, `unknown key "HGTAX_PASSWORD": want one of HGTAX_NAME, `)
	assert.ErrorContains(t, err, `HGTAX_CALL_TIMEOUT is "250": a duration needs a unit`)
	assert.NotContains(t, err.Error(), "hunter2")
	assert.ErrorContains(t, FromEnv("", new(outbound.Config)), "needs a prefix")
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]string{
		"0": "0s", "0s": "0s", "250MS": "250ms", "1.5 s": "1.5s", ".5s": "500ms", "2 seconds": "2s", "1 Minute": "1m0s",
		"1m30s": "1m30s", "1 min 30 secs": "1m30s", "500µs": "500µs", "20 millis": "20ms",
	} {
		got, err := parseDuration(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got.String(), text)
	}
	for _, text := range []string{"250", "0.25", "250 nanoseconds", "1,5s", "1 500ms", "1m30", "-1s", "soon", "s", "1 month", "9999999h"} {
		_, err := parseDuration(text)
		assert.Error(t, err, text)
	}
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]int64{`"512MiB"`: 512 << 20, "9223372036854775807": math.MaxInt64} {
		var config admission.Config
		require.NoError(t, FromJSON([]byte(`{"memory_allowance":`+text+`}`), &config))
		assert.Equal(t, want, config.MemoryAllowance)
	}
	for text, want := range map[string]int64{"0": 0, "512MiB": 512 << 20, "512Mi": 512 << 20, "1.5 gb": 1.5e9, "536870912": 512 << 20} {
		got, err := parseSize(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"512", "1,5GB", "-1GB", "80%", "1e30", "GB"} {
		_, err := parseSize(text)
		assert.Error(t, err, text)
	}
}

func everyFieldHasAKey[C Config](t *testing.T) {
	keys := fieldsOf(new(C))
	for f := range reflect.TypeFor[C]().Fields() {
		_, found := keys.find(f.Name)
		isCode := f.Type.Kind() == reflect.Func || f.Name == "Logger"
		assert.Equal(t, !isCode, found, f.Name)
	}
}

func TestEveryFieldButCodeCanBeSet(t *testing.T) {
	everyFieldHasAKey[admission.Config](t)
	everyFieldHasAKey[outbound.Config](t)
}

func send(h http.Handler, method, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(method, "/", strings.NewReader(body)))
	return w
}

func TestHandler(t *testing.T) {
	ctrl, err := admission.New(admission.Config{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	defer ctrl.Close()
	h, want := Handler(ctrl), ctrl.Config()

	var changes sync.WaitGroup
	for _, member := range []string{`"mode":"observe"`, `"max_wait":"50ms"`, `"max_queue":7`, `"cpu_threshold":0.9`} {
		changes.Go(func() { assert.Contains(t, send(h, http.MethodPatch, "{"+member+"}").Body.String(), member) })
	}
	changes.Wait()
	want.Mode, want.MaxWait, want.MaxQueue, want.CPUThreshold = admission.Observe, 50*time.Millisecond, 7, 0.9
	assert.Equal(t, want, ctrl.Config())
	assert.Equal(t, http.StatusOK, send(h, http.MethodPatch, send(h, http.MethodGet, "").Body.String()).Code, "it reads what it writes")

	for body, cause := range map[string]string{
		`{"mode":"off","cpu_threshold":90}`:           "CPUThreshold is 90",
		`{"mode":"off","queue":1}`:                    "unknown key",
		fmt.Sprintf(`{"mode":"off"%*s`, maxBody, "}"): "at most 16384 bytes",
	} {
		w := send(h, http.MethodPatch, body)
		assert.Equal(t, http.StatusBadRequest, w.Code)
		assert.Contains(t, w.Body.String(), cause)
	}
	assert.Equal(t, http.StatusMethodNotAllowed, send(h, http.MethodPost, `{"mode":"off"}`).Code)
	assert.Equal(t, want, ctrl.Config())
}
