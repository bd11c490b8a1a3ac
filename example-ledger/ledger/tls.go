package ledger

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
)

// loadTLS returns nil if the ledger is not to use TLS.
func loadTLS(c config) (*tls.Config, error) {
	switch {
	case c.tlsCert == "" && c.tlsKey == "":
		return nil, nil
	case c.tlsCert == "" || c.tlsKey == "":
		return nil, errors.New("give both -tls-cert and -tls-key, or neither")
	}
	certificate, err := tls.LoadX509KeyPair(c.tlsCert, c.tlsKey)
	if err != nil {
		return nil, fmt.Errorf("-tls-cert and -tls-key: %w", err)
	}
	return &tls.Config{Certificates: []tls.Certificate{certificate}}, nil
}

// serveHTTP serves until the server is shut down, with TLS unless config is nil.
func serveHTTP(server *http.Server, listener net.Listener, config *tls.Config) error {
	if config == nil {
		return ignoring(http.ErrServerClosed, server.Serve(listener))
	}
	server.TLSConfig = config.Clone() // net/http changes it
	return ignoring(http.ErrServerClosed, server.ServeTLS(listener, "", ""))
}
