package testbed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/prometheus/common/model"

	"github.com/headgate-go/headgate/example-ledger/deploy"
)

// Deployment is the reference deployment on loopback: PostgreSQL, two ledgers,
// HAProxy and Prometheus, with the configuration in example-ledger/deploy.
type Deployment struct {
	*Bed
	Replicas [2]*Ledger
	// Proxy and Prometheus are addresses.
	Proxy, Prometheus string

	postgres *Process
}

// Deploy starts the deployment on empty books, and opens the accounts. The flags
// are the ledgers'.
func (b *Bed) Deploy(ctx context.Context, flags ...string) (d *Deployment, err error) {
	if err := Installed("initdb", "postgres", "haproxy", "prometheus"); err != nil {
		return nil, err
	}
	d = &Deployment{Bed: b}
	if err := errors.Join(os.CopyFS(b.dir, deploy.Files), d.startPostgres(ctx)); err != nil {
		return nil, err
	}
	for i := range d.Replicas {
		if d.Replicas[i], err = b.StartLedger(ctx, flags...); err != nil {
			return nil, err
		}
	}
	if err := d.startProxy(ctx, "127.0.0.1"); err != nil {
		return nil, err
	}
	return d, d.startPrometheus(ctx)
}

// startProxy starts HAProxy, which trusts only callers at the internal addresses.
func (d *Deployment) startProxy(ctx context.Context, internal string) error {
	d.Proxy = FreeAddr()
	cmd := exec.Command(program("haproxy"), "-db", "-f", filepath.Join(d.dir, "haproxy.cfg"))
	cmd.Env = append(os.Environ(), "LEDGER_PROXY="+d.Proxy, "LEDGER_INTERNAL="+internal)
	for i, r := range d.Replicas {
		cmd.Env = append(cmd.Env, fmt.Sprintf("LEDGER_%d_HTTP=%s", i+1, r.HTTP), fmt.Sprintf("LEDGER_%d_GRPC=%s", i+1, r.GRPC))
	}
	_, err := d.serve(ctx, "HAProxy", cmd, func(ctx context.Context) error { return d.callerOf(d.Proxy).get(ctx, "/readyz", nil) })
	return err
}

func (d *Deployment) startPrometheus(ctx context.Context) error {
	targets := fmt.Sprintf(`[{"targets": [%q, %q]}]`, d.Replicas[0].Admin, d.Replicas[1].Admin)
	if err := os.WriteFile(filepath.Join(d.dir, "targets.json"), []byte(targets), 0o600); err != nil {
		return err
	}
	d.Prometheus = FreeAddr()
	cmd := exec.Command(program("prometheus"), "--config.file", filepath.Join(d.dir, "prometheus.yml"),
		"--storage.tsdb.path", filepath.Join(d.dir, "prometheus"), "--web.listen-address", d.Prometheus)
	_, err := d.serve(ctx, "Prometheus", cmd, func(ctx context.Context) error {
		up, err := d.Query(ctx, "up == 1")
		if err == nil && len(up) < len(d.Replicas) {
			return fmt.Errorf("it has scraped %d of the replicas", len(up))
		}
		return err
	})
	return err
}

// Query evaluates PromQL at the present moment.
func (d *Deployment) Query(ctx context.Context, expr string) (model.Vector, error) {
	var answer struct{ Data struct{ Result model.Vector } }
	err := d.callerOf(d.Prometheus).get(ctx, "/api/v1/query?query="+url.QueryEscape(expr), &answer)
	return answer.Data.Result, err
}

// offPath lists where packages put programs without adding to the PATH.
var offPath = []string{
	"/usr/sbin", "/usr/local/sbin", "/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin",
	"/opt/homebrew/opt/postgresql*/bin", "/usr/local/opt/postgresql*/bin",
}

// program returns the path of an installed program, or "".
func program(name string) string {
	path, _ := exec.LookPath(name)
	for _, dir := range offPath {
		if matches, _ := filepath.Glob(filepath.Join(dir, name)); path == "" && matches != nil {
			path = matches[len(matches)-1] // the latest version
		}
	}
	return path
}

// Installed returns an error that names each of the programs that is missing.
func Installed(names ...string) (err error) {
	for _, name := range names {
		if program(name) == "" {
			pkg := cmp.Or(map[string]string{"initdb": "postgresql", "postgres": "postgresql", "redis-server": "redis"}[name], name)
			err = errors.Join(err, fmt.Errorf("%s is not on the PATH: install it (apt install %[2]s, brew install %[2]s)", name, pkg))
		}
	}
	return err
}
