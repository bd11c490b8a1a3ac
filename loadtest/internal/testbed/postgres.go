package testbed

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/shirou/gopsutil/v3/process"
)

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
