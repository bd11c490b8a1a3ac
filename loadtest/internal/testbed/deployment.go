package testbed

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/common/model"
	"github.com/shirou/gopsutil/v3/process"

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

func (d *Deployment) startPostgres(ctx context.Context) error {
	dir, err := d.tempDir()
	if err != nil {
		return err
	}
	// Without a password any local user could run commands as its owner.
	password, passwordFile, data := rand.Text(), filepath.Join(dir, "password"), filepath.Join(dir, "data")
	if err := os.WriteFile(passwordFile, []byte(password), 0o600); err != nil {
		return err
	}
	owner, err := postgresUser(dir, passwordFile)
	if err != nil {
		return err
	}
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(program(name), args...)
		cmd.Dir, cmd.SysProcAttr = dir, new(owner)
		return cmd
	}

	initdb, err := d.Start("initdb", command("initdb", "--pgdata", data, "--username", "ledger",
		"--auth", "scram-sha-256", "--pwfile", passwordFile, "--locale", "C", "--encoding", "UTF8", "--no-sync"))
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%w; PostgreSQL's user must be able to reach that program and %s (set TMPDIR)", err, filepath.Dir(dir))
	}
	if err == nil {
		err = initdb.Wait(ctx)
	}
	if err != nil {
		return err
	}

	addr := FreeAddr()
	host, port, _ := net.SplitHostPort(addr)
	d.db = fmt.Sprintf("postgres://ledger:%s@%s/postgres?sslmode=disable", password, addr)
	// No Unix socket and no /dev/shm, so that all its files are in dir.
	d.postgres, err = d.serve(ctx, "PostgreSQL",
		command("postgres", "-D", data, "-h", host, "-p", port, "-k", "", "-c", "dynamic_shared_memory_type=mmap"),
		func(ctx context.Context) error {
			conn, err := pgx.Connect(ctx, d.db)
			if err != nil {
				return err
			}
			return conn.Close(ctx)
		})
	return err
}

// PauseDatabase stops every process of PostgreSQL. Each backend has a session of
// its own, out of reach of a signal to the server's group.
func (d *Deployment) PauseDatabase() (resume func() error, err error) {
	resumeServer, err := d.postgres.Pause() // first, so that it starts no more backends
	all, listErr := process.Processes()
	backends := slices.DeleteFunc(all, func(p *process.Process) bool {
		parent, _ := p.Ppid()
		return int(parent) != d.postgres.cmd.Process.Pid
	})
	if err = cmp.Or(err, listErr); err != nil || len(backends) == 0 {
		return nil, errors.Join(errors.New("cannot find PostgreSQL's backends"), err)
	}
	var pids []string
	for _, p := range backends {
		pids = append(pids, fmt.Sprint(p.Pid))
	}
	resumeBackends, err := atExit(`kill -s CONT "$@"`, pids...)
	if err != nil {
		return nil, err
	}
	for _, p := range backends {
		_ = p.Suspend() // it may have just ended
	}
	return func() error { resumeBackends(); return resumeServer() }, nil
}
