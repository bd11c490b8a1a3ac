package ledger

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/example-ledger/taxrate"
)

// Addresses are where a ledger listens. Once it is ready, [Main] writes them to
// standard output as one line of JSON; nothing else goes there.
type Addresses struct {
	HTTP  string `json:"http"`
	GRPC  string `json:"grpc,omitempty"`
	Admin string `json:"admin,omitempty"`
}

type config struct {
	listen          Addresses
	open            func(network, addr string) (net.Listener, error)
	tlsCert, tlsKey string
	db, redis, tax  string
	tokens          []string
	adminToken      string
	dropExpired     bool
	protect         bool
	mode            *admission.Mode // nil without -mode
	proxies         []netip.Prefix
	grace           time.Duration
	work            uint
	log             *slog.Logger
}

const usage = `Usage:
  example-ledger [flags]          run the ledger
  example-ledger taxrate [flags]  run the tax-rate service

Environment:
  LEDGER_TOKEN        the bearer token, or several with commas between; without
                      it, one is generated and shown on the first start
  LEDGER_ADMIN_TOKEN  the token for /settings; without it, /settings is closed
  LEDGER_DB           the default of -db
  LEDGER_REDIS        the default of -redis
  LEDGER_ADMISSION_*  Headgate's settings, such as LEDGER_ADMISSION_MAX_WAIT=50ms

Put an address that holds a password in the environment: ps shows flags to everyone.

Flags:
`

// Main is the example-ledger command. It serves until SIGTERM or an interrupt,
// drains, and returns the exit status. A second signal ends the process at once.
func Main(args []string) int { return MainOn(net.Listen, args) }

// MainOn is [Main] with another way to open the ledger's ports, such as taking
// over sockets that the parent process holds across a restart.
func MainOn(listen func(network, addr string) (net.Listener, error), args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	context.AfterFunc(ctx, stop)
	announce := func(a Addresses) { _ = json.NewEncoder(os.Stdout).Encode(a) }

	flags := flag.NewFlagSet("example-ledger", flag.ContinueOnError)
	var command func() error
	if len(args) > 0 && args[0] == "taxrate" {
		args = args[1:]
		addr := flags.String("http", "127.0.0.1:8083", "`address` to listen on")
		delay := flags.Duration("delay", 0, "answer only after this long, to play a slow dependency")
		command = func() error { return runTaxRate(ctx, *addr, *delay, announce) }
	} else {
		c := newConfig(flags)
		c.open = listen
		command = func() error { return run(ctx, *c, announce) }
	}
	flags.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		flags.PrintDefaults()
	}
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return 0
	case err != nil:
		return 2
	case flags.NArg() > 0:
		fmt.Fprintf(os.Stderr, "example-ledger: unexpected argument %q; -h lists the flags\n", flags.Arg(0))
		return 2
	}
	if err := command(); err != nil {
		fmt.Fprintln(os.Stderr, "example-ledger:", err)
		return 1
	}
	return 0
}

// newConfig returns a config that parsing the flags completes.
func newConfig(flags *flag.FlagSet) *config {
	c := &config{
		tokens:     splitList(os.Getenv("LEDGER_TOKEN")),
		adminToken: strings.TrimSpace(os.Getenv("LEDGER_ADMIN_TOKEN")),
		log:        slog.Default(),
	}
	flags.StringVar(&c.listen.HTTP, "http", "127.0.0.1:8080", "`address` for HTTP/1.1 and HTTP/2")
	flags.StringVar(&c.listen.GRPC, "grpc", "127.0.0.1:8081", "`address` for gRPC")
	flags.StringVar(&c.listen.Admin, "admin", "127.0.0.1:8082", "`address` for /status, /metrics, /settings and /debug/pprof")
	flags.StringVar(&c.tlsCert, "tls-cert", "", "PEM `file` of a certificate chain; with it, all three ports use TLS")
	flags.StringVar(&c.tlsKey, "tls-key", "", "PEM `file` of the certificate's private key")
	flags.StringVar(&c.db, "db", "ledger.db", "SQLite `file`, or a PostgreSQL URL or connection string")
	flags.StringVar(&c.redis, "redis", "", "host:port or redis:// `URL` of a cache for token look-ups")
	// These are not the flags' defaults, which -h would print.
	c.db = cmp.Or(strings.TrimSpace(os.Getenv("LEDGER_DB")), c.db)
	c.redis = strings.TrimSpace(os.Getenv("LEDGER_REDIS"))
	flags.StringVar(&c.tax, "tax", "", "`URL` of the tax-rate service")
	flags.BoolVar(&c.protect, "protect", true, "guard the API with Headgate; -protect=false runs the bare ledger")
	flags.Func("mode", "`mode` to start in: enforce (the default), observe or off", func(name string) error {
		c.mode = new(admission.Mode)
		return c.mode.UnmarshalText([]byte(name))
	})
	flags.Func("trusted-proxy", "`addresses` or CIDR ranges, with commas between, whose headers Headgate trusts", func(list string) error {
		for _, item := range splitList(list) {
			prefix, err := netip.ParsePrefix(item)
			if addr, addrErr := netip.ParseAddr(item); addrErr == nil {
				prefix, err = addr.Prefix(addr.BitLen())
			}
			if err != nil {
				return fmt.Errorf("%q is neither an IP address nor a CIDR range", item)
			}
			c.proxies = append(c.proxies, prefix)
		}
		return nil
	})
	flags.DurationVar(&c.grace, "grace", 2*time.Second, "how long to keep serving after readiness has failed on SIGTERM")
	flags.BoolVar(&c.dropExpired, "drop-expired", false, "with -protect=false: skip requests that have expired or whose caller has left")
	flags.UintVar(&c.work, "work", 0, "`rounds` of SHA-256 added to every call, to stand for a fraud check")
	return c
}

// splitList splits at commas and line ends. Not at spaces: each word of a
// passphrase would become a token.
func splitList(list string) (items []string) {
	for item := range strings.SplitSeq(strings.ReplaceAll(list, "\n", ","), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func runTaxRate(ctx context.Context, addr string, delay time.Duration, ready func(Addresses)) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return fmt.Errorf("-http: %w", err)
	}
	server := &http.Server{Handler: taxrate.Handler(delay), ReadHeaderTimeout: readTimeout}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	ready(Addresses{HTTP: listener.Addr().String()})
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}
