package recipes

import (
	"net/http"
	"net/http/httputil"
	"net/url"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/outbound"
)

// ReverseProxy returns a gateway to one of your own services, for which the policy
// must be Internal. The middleware removes a stranger's claims, and the transport
// sends the priority, the cohort and the time left that it has settled on.
func ReverseProxy(ctrl *admission.Controller, config httpmw.Config, policy *outbound.Policy, backend *url.URL) http.Handler {
	base := http.DefaultTransport.(*http.Transport).Clone()
	base.MaxIdleConns, base.MaxIdleConnsPerHost = 1000, 1000 // the default of 2 would dial for most requests
	return httpmw.New(ctrl, config)(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(backend)
			r.SetXForwarded()
		},
		Transport: httpmw.NewTransport(policy, base),
		// The default would answer 502, and log every call that is held back.
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { DependencyFailed(w, err) },
	})
}
