package scenario

import (
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/loadtest/internal/results"
	"github.com/headgate-go/headgate/priority"
)

func parse(t *testing.T, args ...string) (*Scenario, error) {
	t.Helper()
	s, flags := new(Scenario), flag.NewFlagSet("test", flag.ContinueOnError)
	read := s.Flags(flags, ^Group(0))
	require.NoError(t, flags.Parse(args))
	return s, read(flags.Args())
}

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "s.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

const full = `version: 1
name: Café
target: https://shop.test/api
protocol: HTTP/2
Max_Workers: 10
timeout: 250 ms
headers:
  Authorization: Bearer ${SHOP_TOKEN}

stages:
  - {rate: 30/m, duration: 1s}
  - {rate: 500, duration: 2m, ramp: yes}
requests:
  - &pay
    name: pay
    path: /pay
    priority: Critical
    idempotency-key: true
    body: {to: Zoë, amount: 12345678901234567890, day: 2026-01-02, tags: [true, ~, "$${X}"]}
  - <<: *pay
    name: refund
    weight: 2.5
    headers: {authorization: Bearer other}
sweep:
  rates: [200/s, 100]
gameday:
  load: 70%
thresholds:
  recovery: 1s
  goodput: 450/s
  critical-success: 99.9%
`

func TestFileAsPeopleSaveIt(t *testing.T) {
	t.Setenv("SHOP_TOKEN", "opensesame")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(full)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"clean":        full,
		"CRLF and BOM": "\ufeff" + strings.ReplaceAll(full, "\n", "\r\n"),
		"blank lines":  "\n---\n" + strings.ReplaceAll(full, "\n", "  \n\n") + "---\n",
		"UTF-16":       utf16,
	} {
		t.Run(name, func(t *testing.T) {
			s, err := parse(t, write(t, text))
			require.NoError(t, err)
			assert.Equal(t, "Café", s.Name)
			assert.Equal(t, engine.HTTP2, s.Plan.Protocol)
			assert.Equal(t, 10, s.Plan.MaxWorkers)
			assert.Equal(t, 250*time.Millisecond, s.Plan.Timeout)
			assert.Equal(t, []engine.Stage{{Rate: 0.5, Duration: time.Second}, {Rate: 500, Duration: 2 * time.Minute, Ramp: true}}, s.Plan.Stages)
			require.Len(t, s.Plan.Requests, 2)
			assert.Equal(t, engine.Request{
				Name: "pay", Path: "/pay", Priority: priority.Critical, Keyed: true,
				Header: http.Header{"Authorization": {"Bearer opensesame"}, "Content-Type": {"application/json"}},
				Body:   []byte(`{"amount":12345678901234567890,"day":"2026-01-02","tags":[true,null,"${X}"],"to":"Zoë"}`),
			}, s.Plan.Requests[0])
			refund := s.Plan.Requests[1]
			assert.Equal(t, []any{"refund", "/pay", 2.5, "Bearer other"}, []any{refund.Name, refund.Path, refund.Weight, refund.Header.Get("Authorization")})
			assert.Equal(t, []float64{100, 200}, s.Sweep.Rates)
			assert.Equal(t, []float64{0.7, 450, 0.999}, []float64{s.Day.Load, *s.Thresholds.Goodput, *s.Thresholds.CriticalSuccess})
			assert.Equal(t, "[redacted]", s.Secrets.Redact("opensesame"))
		})
	}
}

func TestFlagsWinOverTheFile(t *testing.T) {
	t.Setenv("SHOP_TOKEN", "opensesame")
	s, err := parse(t, "-rate", "5/100ms", "-header", "authorization: Bearer mine", "-min-goodput", "90%", write(t, full), "localhost:1")
	require.NoError(t, err)
	assert.Equal(t, "http://localhost:1", s.Plan.Target)
	assert.InDelta(t, 50, s.Rate, 1e-9)
	assert.Empty(t, s.Plan.Stages)
	assert.Equal(t, []string{"Bearer mine"}, s.Plan.Requests[0].Header["Authorization"])
	assert.Nil(t, s.Thresholds.Goodput)
	assert.InDelta(t, 0.9, *s.Thresholds.Success, 1e-9)
}

func TestMistakesHaveALineAndACause(t *testing.T) {
	for text, want := range map[string]string{
		"name: a\nrat: 5":                                                 `s.yaml:2: unknown key "rat"; the keys here are`,
		"gameday:\n  pause: 1s\n  paws: 1s":                               `s.yaml:3: unknown key "paws"`,
		"name: a\r\n\r\nduration: 30":                                     `s.yaml:3: duration: "30" is not a time with a unit`,
		"rate: 1,500":                                                     `s.yaml:1: rate: "1,500" is not a rate`,
		"rate: NaN":                                                       `s.yaml:1: rate: "NaN" is not a rate`,
		"rate: 1\nrate: 2":                                                `s.yaml:2: mapping key "rate" already defined at line 1`,
		"rate: 1\nRate: 2":                                                `s.yaml:2: Rate repeats the key rate`,
		"name: a\npods:":                                                  `s.yaml:2: pods: the value is missing`,
		"name: a\n  b: c":                                                 `s.yaml:2: mapping values are not allowed`,
		"name: a\ntarget: Caf\xe9":                                        `s.yaml:2: this line is not UTF-8`,
		"name: a\n---\nname: b":                                           `s.yaml:2: a second document starts here`,
		"headers:\n\tA: b":                                                `s.yaml:2: this line has a tab`,
		"name:\u00a0a\nrate: 1":                                           `s.yaml:1: this line has a tab or a no-break space`,
		"@name: a":                                                        `s.yaml:1: found character that cannot start`,
		"rate: 1\nname: *gone":                                            `s.yaml:2: unknown anchor`,
		"# nothing":                                                       `s.yaml:1: the file is empty`,
		"version: 2":                                                      `s.yaml:1: version: this loadtest reads version 1`,
		"requests:\n  path: /":                                            `s.yaml:2: requests: expected a list`,
		"requests:\n- name: a":                                            `s.yaml:2: a request needs a path`,
		"requests:\n- path: /\n  priority: urgent":                        `s.yaml:3: priority: `,
		"requests:\n- path: /\n  body-file: none":                         `s.yaml:3: body-file: open `,
		"stages:\n- rate: 1":                                              `s.yaml:2: a stage needs both`,
		"rate: 1\nstages:\n- {rate: 1, duration: 1s}":                     `s.yaml:2: stages take the place of rate`,
		"thresholds:\n  retry-share: 20":                                  `s.yaml:2: retry-share: "20" is not a share`,
		"headers:\n  A: ${NO_SUCH_VARIABLE}":                              `s.yaml:2: A: the environment variable NO_SUCH_VARIABLE is not set`,
		"requests:\n- path: /\n  body: {a: ${HOME}}":                      `s.yaml:3: did not find expected ',' or '}'; inside { } or [ ], a value`,
		"requests:\n  - path: /\n    name: a\n   weight: 1":               `s.yaml:4: did not find expected '-'`,
		"name: \"a\npods: 1\nrate: 1\n":                                   `s.yaml:1: found unexpected end`,
		"target: a:1\nrequests:\n- path: /100%":                           `s.yaml:3: path: invalid URL escape`,
		"target: grpc://a\nrequests:\n- path: Get":                        `s.yaml:3: path: gRPC method "Get" is not`,
		"requests:\n- path: /\n  body: {a: 0x10}":                         `s.yaml:3: a: 0x10 is not a decimal number`,
		"requests:\n- path: /\n  body: {zip: 01234}":                      `s.yaml:3: zip: 01234 is not a decimal number`,
		"requests:\n- path: /\n  body: [.inf]":                            `s.yaml:3: body: .inf is not a decimal number`,
		"requests:\n- path: /\n  body: {a: 1,250}":                        `s.yaml:3: "250" has no value`,
		"requests:\n- path: /\n  expect-status: 2xx":                      `s.yaml:3: expect-status: "2xx" is neither`,
		"requests:\n- path: /\n  thresholds: {p99: 1s}":                   `s.yaml:2: a request with thresholds needs a name`,
		"target: a:1\nrequests:\n- path: /${id()}":                        `s.yaml:3: path: ${id()} is not ${uuid()}`,
		"stages:\n- {rate: 1, duration: 20h}\n- {rate: 1, duration: 20h}": `more than 24h`,
		"name: &a [*a]":                                                   `contains itself`,
		"pods: 0\ncallers: eager":                                         "to 10000\n",
		strings.Repeat("#", maxFile+1):                                    `is larger than 1 MiB`,
	} {
		_, err := parse(t, write(t, text))
		assert.ErrorContains(t, err, want)
	}
}

func TestGRPCTarget(t *testing.T) {
	s, err := parse(t, "-body", "{}", "GRPCS://shop.test/shop.v1.Shop/Get")
	require.NoError(t, err)
	assert.Equal(t, engine.GRPC, s.Plan.Protocol)
	assert.Equal(t, "shop.test:443", engine.HostPort(s.Target))
	assert.Equal(t, "shop.v1.Shop/Get", s.Plan.Requests[0].Path)
	assert.Empty(t, s.Plan.Requests[0].Header)

	_, err = parse(t, "grpc://shop.test")
	assert.ErrorContains(t, err, "name the gRPC method")
}

func TestErrorsDoNotRepeatSecrets(t *testing.T) {
	for _, args := range [][]string{
		{"-header", "Authorization Bearer opensesame"},
		{"-header", "Bearer opensesame: x"},
		{"-header", "Authorization: opensesame\nmore"},
		{"http://ann:opensesame@host:port"},
		{"localhost", "opensesame"},
	} {
		_, err := parse(t, args...)
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "opensesame")
	}
}

func TestOnlyAnAddressIsATarget(t *testing.T) {
	for _, stray := range []string{"checkout", "checkout.json", "plans/checkout", "true", "opensesame"} {
		_, err := parse(t, write(t, "target: localhost:1"), stray)
		assert.ErrorContains(t, err, "neither a URL")
	}
	for _, address := range []string{"localhost:1", "[::1]:1/a.yaml", "ann:pw@localhost:1?a=b", "http://localhost"} {
		s, err := parse(t, address)
		require.NoError(t, err)
		assert.Contains(t, s.Plan.Target, address)
	}
}

func TestASectionMayBeCommentedOut(t *testing.T) {
	_, err := parse(t, write(t, "headers:\nthresholds:\n  # goodput: 90%\n"))
	assert.NoError(t, err)
}

func TestNoFlagIsIgnored(t *testing.T) {
	s, err := parse(t, "-retries", "2", "localhost:1")
	require.NoError(t, err)
	assert.Equal(t, engine.Immediate, s.Plan.Callers)

	_, err = parse(t, "-insecure", "grpc://localhost:1/a.B/C")
	assert.ErrorContains(t, err, "need a target with TLS")
}

func TestNumbersInABodyAreNumbers(t *testing.T) {
	s, err := parse(t, write(t, `
target: localhost:1
requests:
  - path: /
    body: [1_250, +1250, .75, -.5e3, 2., 12.50, "1_250", "${int(1, 9)}", "${seq()}", "${uuid()}", "a-${seq()}"]
`))
	require.NoError(t, err)
	assert.Equal(t, `[1250,1250,0.75,-0.5e3,2,12.50,"1_250",${int(1, 9)},${seq()},"${uuid()}","a-${seq()}"]`, string(s.Plan.Requests[0].Body))
	assert.Equal(t, "application/json", s.Plan.Requests[0].Header.Get("Content-Type"))
}

func TestExpectationsAndLatencyThresholds(t *testing.T) {
	s, err := parse(t, "-max-p99", "2s", write(t, `
target: grpc://localhost:1
seed: 7
requests:
  - {path: a.B/C, thresholds: {P50: 10ms}, name: get, expect-status: [OK, not_found], expect-text: " a"}
thresholds: {p99: 1s}
`))
	require.NoError(t, err)
	assert.EqualValues(t, 7, s.Plan.Seed)
	assert.Equal(t, []int{0, 5}, s.Plan.Requests[0].ExpectStatus)
	assert.Equal(t, " a", s.Plan.Requests[0].ExpectText)
	assert.Equal(t, []results.LatencyLimit{
		{Request: "get", Percentile: 50, Limit: 10 * time.Millisecond}, {Percentile: 99, Limit: time.Second}, {Percentile: 99, Limit: 2 * time.Second},
	}, s.Thresholds.Latency)
}
