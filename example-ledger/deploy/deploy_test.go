package deploy

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/headgate-go/headgate/example-ledger/books"
	"github.com/headgate-go/headgate/example-ledger/ledger"
)

// The proxy's configuration and the dashboard are tested on a running
// deployment, in loadtest/internal/testbed.

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "ledger" {
		os.Exit(ledger.Main(os.Args[2:]))
	}
	os.Exit(m.Run())
}

func read(t *testing.T, name string) string {
	content, err := os.ReadFile(name)
	require.NoError(t, err)
	return strings.ReplaceAll(string(content), "\r\n", "\n")
}

func TestRulesPassTheirUnitTests(t *testing.T) {
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip("promtool is not on PATH, so the alert rules are not tested")
	}
	for _, args := range [][]string{{"check", "config", "prometheus.yml"}, {"test", "rules", "rules_test.yml"}} {
		output, err := exec.Command("promtool", args...).CombinedOutput()
		assert.NoError(t, err, "%s", output)
	}
}

func TestEachAlertHasARunbookEntryAndAUnitTest(t *testing.T) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert       string
				Annotations map[string]string
			}
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(read(t, "rules.yml")), &file))
	require.NotEmpty(t, file.Groups)
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			if rule.Alert == "" {
				continue // a recording rule
			}
			assert.Equal(t, "docs/runbook.md#"+strings.ToLower(rule.Alert), rule.Annotations["runbook_url"])
			assert.Contains(t, read(t, "../../docs/runbook.md"), "\n## "+rule.Alert+"\n")
			assert.Contains(t, read(t, "rules_test.yml"), "alertname: "+rule.Alert+"\n")
		}
	}
}

type probe struct {
	HTTPGet struct{ Path, Port string } `yaml:"httpGet"`
	Period  int                         `yaml:"periodSeconds"`
	Fails   int                         `yaml:"failureThreshold"`
}

// object holds the fields of a Deployment and of an autoscaler that must agree
// with the ledger.
type object struct {
	Kind string
	Spec struct {
		MinReady    int `yaml:"minReadySeconds"`
		MaxReplicas int `yaml:"maxReplicas"`
		Strategy    struct {
			RollingUpdate struct {
				MaxSurge int `yaml:"maxSurge"`
			} `yaml:"rollingUpdate"`
		}
		Template struct {
			Spec struct {
				Termination int `yaml:"terminationGracePeriodSeconds"`
				Containers  []struct {
					Args  []string
					Ports []struct {
						Name   string
						Number int `yaml:"containerPort"`
					}
					Startup   probe `yaml:"startupProbe"`
					Readiness probe `yaml:"readinessProbe"`
					Liveness  probe `yaml:"livenessProbe"`
				}
			}
		}
		Metrics []struct {
			Pods struct{ Metric struct{ Name string } }
		}
	}
}

func readManifest(t *testing.T) map[string]object {
	objects := make(map[string]object)
	for decoder := yaml.NewDecoder(strings.NewReader(read(t, "kubernetes.yaml"))); ; {
		var o object
		err := decoder.Decode(&o)
		if errors.Is(err, io.EOF) {
			return objects
		}
		require.NoError(t, err)
		objects[o.Kind] = o
	}
}

func startLedger(t *testing.T, args []string) (addrs ledger.Addresses) {
	self, err := os.Executable()
	require.NoError(t, err)
	// The later flags win, which keeps it on loopback.
	cmd := exec.CommandContext(t.Context(), self, slices.Concat([]string{"ledger"}, args,
		[]string{"-http=127.0.0.1:0", "-grpc=127.0.0.1:0", "-admin=127.0.0.1:0"})...)
	cmd.Dir, cmd.Stderr = t.TempDir(), t.Output()
	cmd.Env = append(os.Environ(), "LEDGER_DB=", "LEDGER_REDIS=", "LEDGER_TOKEN=a-token-for-this-test-only")
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // killed as the test's context ends
	require.NoError(t, json.NewDecoder(stdout).Decode(&addrs))
	return addrs
}

func get(t *testing.T, url string) string {
	response, err := http.Get(url)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, response.StatusCode, url)
	return string(body)
}

func TestTheImageAndTheManifestFitTheLedger(t *testing.T) {
	dockerfile, objects := read(t, "Dockerfile"), readManifest(t)
	pod := objects["Deployment"].Spec.Template.Spec
	container := pod.Containers[0]
	var entrypoint []string
	require.NoError(t, json.Unmarshal([]byte(regexp.MustCompile(`(?m)^ENTRYPOINT (.*)`).FindStringSubmatch(dockerfile)[1]), &entrypoint))

	goVersion := regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindStringSubmatch(read(t, "../../go.mod"))[1]
	assert.Contains(t, dockerfile, "FROM golang:"+goVersion+" ")
	for _, port := range container.Ports {
		assert.Contains(t, entrypoint, fmt.Sprintf("-%s=:%d", port.Name, port.Number))
	}

	grace, err := time.ParseDuration(strings.TrimPrefix(container.Args[0], "-grace="))
	require.NoError(t, err)
	assert.Greater(t, grace.Seconds(), float64(container.Readiness.Period*container.Readiness.Fails), "it stops before its probe has failed")
	assert.Greater(t, float64(pod.Termination), 2*grace.Seconds(), "it is killed before it has drained")

	addrs := startLedger(t, slices.Concat(entrypoint[1:], container.Args))
	for _, p := range []probe{container.Startup, container.Readiness, container.Liveness} {
		require.Equal(t, "http", p.HTTPGet.Port)
		get(t, "http://"+addrs.HTTP+p.HTTPGet.Path)
	}
	scrape := get(t, "http://"+addrs.Admin+"/metrics")
	assert.Contains(t, scrape, "\nheadgate_requests_total 0\n", "a probe went through admission")
	assert.Contains(t, scrape, "# TYPE "+objects["HorizontalPodAutoscaler"].Spec.Metrics[0].Pods.Metric.Name+" gauge")
}

func TestARolloutFitsPostgresDefaultConnections(t *testing.T) {
	const available = 100 - 3 // max_connections, less superuser_reserved_connections
	objects := readManifest(t)
	deployment := objects["Deployment"].Spec
	require.GreaterOrEqual(t, deployment.MinReady, deployment.Template.Spec.Termination, "stopping pods pile up")
	startingAndStopping := 2 * deployment.Strategy.RollingUpdate.MaxSurge
	pods := objects["HorizontalPodAutoscaler"].Spec.MaxReplicas + startingAndStopping
	assert.LessOrEqual(t, pods*books.PostgresConnections, available)
}

func TestTheImageKeepsItsBooksInAVolume(t *testing.T) {
	dockerfile := read(t, "Dockerfile")
	workdirs := regexp.MustCompile(`(?m)^WORKDIR (.*)`).FindAllStringSubmatch(dockerfile, -1)
	assert.Contains(t, dockerfile, "\nVOLUME "+workdirs[len(workdirs)-1][1]+"\n")
}

func TestTheSecretsFileStaysOutOfGitAndTheImage(t *testing.T) {
	name := regexp.MustCompile(`--from-env-file=(\S+)`).FindStringSubmatch(read(t, "../../docs/deployment.md"))[1]
	for _, file := range []string{"../../.gitignore", "Dockerfile.dockerignore"} {
		assert.True(t, slices.ContainsFunc(strings.Fields(read(t, file)), func(pattern string) bool {
			matches, _ := path.Match(strings.TrimPrefix(pattern, "**/"), name)
			return matches
		}), "%s does not ignore %s", file, name)
	}
}
