package main

import (
	"bufio"
	"cmp"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"runtime/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/grpcmw"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/loadtest/internal/engine"
	"github.com/headgate-go/headgate/metrics"
	"github.com/headgate-go/headgate/tlsmw"
)

// specVariable holds a serverSpec in JSON, and makes this program the server.
const specVariable = "HEADGATE_PEERS_SERVER"

// conditions are what a server runs under. With the protocol, they decide its capacity.
type conditions struct {
	Workload   string
	Slowdown   int     // of the dependency, from the start
	Quota      float64 // in CPUs; 0 for none
	Neighbour  bool    // a busy process shares the CPU
	Spin       bool    // a busy goroutine shares the process
	TwoCores   bool
	TLS        bool
	RSA        bool  // the certificate has an RSA 2048 key, and not P-256
	Memory     int64 // the cgroup's limit in bytes; 0 for none
	GoMemLimit bool
	Groups     bool // Headgate keeps a group for each path
	Streams    bool // the load is mostly streams
}

type serverSpec struct {
	conditions
	Guard       string
	Protocol    engine.Protocol
	RoundsPerMs int
	Limit       int     // of the semaphore, in place of the workload's
	WarmUp      float64 // spin until the guard's CPU figure reads this share
	Sample      bool    // report the guard's state at each bucket
	Profile     string
	Cgroup      cgroup // to enter before anything else
}

// greeting is the first line that a server writes. Samples follow it.
type greeting struct {
	Address     string
	Certificate []byte
	// Blind is set if the guard's CPU figure did not follow the warm-up.
	Blind bool
}

type sample struct {
	Time  time.Time
	State string
}

// serve runs the server until its input ends. Each line of input is a new
// slowdown for the dependency.
func serve(specText string) error {
	var spec serverSpec
	if err := json.Unmarshal([]byte(specText), &spec); err != nil {
		return err
	}
	if len(spec.Cgroup.Dirs) > 0 {
		return restartInCgroup(spec)
	}
	if spec.GoMemLimit {
		debug.SetMemoryLimit(goMemoryLimit)
	}
	m := &machine{roundsPerMs: spec.RoundsPerMs}
	m.slowdown.Store(int64(spec.Slowdown))
	guard, err := mountGuard(spec)
	if err != nil {
		return err
	}
	hello, err := listen(spec, m, guard)
	if err != nil {
		return err
	}
	if prepare := workloads[spec.Workload].prepare; prepare != nil {
		if err := prepare(); err != nil {
			return err
		}
	}
	if spec.WarmUp > 0 {
		hello.Blind = !warmUp(m, guard.cpu, spec.WarmUp)
	}
	if spec.Spin {
		go func() {
			for {
				m.hash(ms)
			}
		}()
	}
	if spec.Profile != "" {
		file, err := os.Create(spec.Profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	out := json.NewEncoder(os.Stdout)
	if err := out.Encode(hello); err != nil {
		return err
	}
	if spec.Sample && guard.state != nil {
		go func() {
			for range time.Tick(engine.BucketWidth / 2) {
				_ = out.Encode(sample{time.Now(), guard.state()}) // the reader leaves only to end this process
			}
		}()
	}
	for in := bufio.NewReader(os.Stdin); ; {
		var slowdown int64
		if _, err := fmt.Fscanln(in, &slowdown); err != nil {
			return nil
		}
		m.slowdown.Store(slowdown)
	}
}

// restartInCgroup starts over inside the cgroup, because the peers read it as
// their packages are initialized.
func restartInCgroup(spec serverSpec) error {
	if err := spec.Cgroup.enter(); err != nil {
		return err
	}
	spec.Cgroup = cgroup{}
	return replaceProcess(spec.environment())
}

func (s serverSpec) environment() []string {
	text, _ := json.Marshal(s) // plain data
	os.Unsetenv(specVariable)
	return append(os.Environ(), specVariable+"="+string(text))
}

func warmUp(m *machine, cpu func() float64, until float64) bool {
	for start := time.Now(); cpu() < until; m.hash(10 * ms) {
		if elapsed := time.Since(start); elapsed > 40*time.Second || elapsed > 3*time.Second && cpu() < 0.05 {
			return false
		}
	}
	return true
}

// mounted is a guard in the form that servers take.
type mounted struct {
	middleware func(http.Handler) http.Handler
	options    []grpc.ServerOption
	handshakes func(*tls.Config) *tls.Config // nil if the guard has nothing for them
	cpu        func() float64
	state      func() string
}

func mountGuard(spec serverSpec) (mounted, error) {
	switch spec.Guard {
	case bare:
		return mounted{middleware: func(h http.Handler) http.Handler { return h }}, nil
	case headgate:
		return mountHeadgate(spec.Groups)
	}
	p := peers[spec.Guard](cmp.Or(spec.Limit, workloads[spec.Workload].limit))
	guard := mounted{middleware: p.middleware, options: p.serverOptions(), cpu: p.cpu}
	if p.cpu != nil {
		guard.state = func() string { return fmt.Sprintf("cpu %.0f%%", 100*p.cpu()) }
	}
	return guard, nil
}

func mountHeadgate(groups bool) (mounted, error) {
	slog.SetDefault(slog.New(slog.NewTextHandler(io.Discard, nil)))
	log.SetOutput(os.Stderr) // SetDefault silenced it too
	ctrl, err := admission.New(admission.Config{})
	if err != nil {
		return mounted{}, err
	}
	httpConfig := httpmw.Config{Trusted: func(*http.Request) bool { return true }}
	grpcConfig := grpcmw.Config{Trusted: func(context.Context) bool { return true }}
	if groups {
		httpConfig.Group = func(r *http.Request) string { return r.URL.Path }
		grpcConfig.Group = func(_ context.Context, method string) string { return method }
	}
	return mounted{
		middleware: httpmw.New(ctrl, httpConfig),
		options:    grpcmw.ServerOptions(ctrl, grpcConfig),
		handshakes: func(config *tls.Config) *tls.Config { return tlsmw.New(ctrl, config) },
		state:      func() string { return describe(ctrl.Stats()) },
	}, metrics.Register(prometheus.NewRegistry(), ctrl)
}

func describe(s admission.Stats) string {
	var limits []int
	var lifo bool
	for _, group := range s.Groups {
		limits, lifo = append(limits, group.Limit), lifo || group.LIFO
	}
	text := fmt.Sprintf("limit %v fly %d queue %d cpu %.0f%% load %.1f", limits, s.InFlight, s.Queued, 100*s.CPU.Use, s.Load)
	for _, flag := range []struct {
		word string
		set  bool
	}{{" pacing", s.Pacing}, {" lifo", lifo}, {" overloaded", s.Overloaded}} {
		if flag.set {
			text += flag.word
		}
	}
	return text
}

func listen(spec serverSpec, m *machine, guard mounted) (greeting, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return greeting{}, err
	}
	hello := greeting{Address: listener.Addr().String()}
	var config *tls.Config
	if spec.TLS {
		if config, err = selfSigned(spec.RSA); err != nil {
			return hello, err
		}
		hello.Certificate = config.Certificates[0].Certificate[0]
		if guard.handshakes != nil {
			config = guard.handshakes(config)
		}
	}
	service := workloads[spec.Workload].service(m)

	if spec.Protocol == engine.GRPC {
		if spec.TLS {
			guard.options = append(guard.options, grpc.Creds(credentials.NewTLS(config)))
		}
		server := grpc.NewServer(guard.options...)
		server.RegisterService(service.grpc(), nil)
		go func() { log.Fatal(server.Serve(listener)) }()
		return hello, nil
	}
	server := &http.Server{
		Handler:   guard.middleware(service.http()),
		TLSConfig: config,
		ErrorLog:  log.New(io.Discard, "", 0),
	}
	if spec.Protocol == engine.HTTP2 {
		server.Protocols = new(http.Protocols)
		server.Protocols.SetHTTP2(true)
		server.Protocols.SetUnencryptedHTTP2(true)
		// Past the usual 250 streams, a pod would open a second connection.
		server.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 10_000}
	}
	if spec.TLS {
		go func() { log.Fatal(server.ServeTLS(listener, "", "")) }()
	} else {
		go func() { log.Fatal(server.Serve(listener)) }()
	}
	return hello, nil
}

func selfSigned(withRSA bool) (config *tls.Config, err error) {
	var key crypto.Signer
	if withRSA {
		key, err = rsa.GenerateKey(rand.Reader, 2048)
	} else {
		key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	}
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}, err
}
