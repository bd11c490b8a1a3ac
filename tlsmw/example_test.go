package tlsmw_test

import (
	"crypto/tls"
	"log"
	"net/http"
	"time"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/tlsmw"
)

func Example() {
	ctrl, err := admission.New(admission.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer ctrl.Close()

	server := &http.Server{
		Handler:           httpmw.New(ctrl, httpmw.Config{})(http.NewServeMux()),
		TLSConfig:         tlsmw.New(ctrl, &tls.Config{MinVersion: tls.VersionTLS13}),
		ReadHeaderTimeout: 5 * time.Second,
	}
	log.Print(server.ListenAndServeTLS("cert.pem", "key.pem"))
}
