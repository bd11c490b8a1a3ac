package engine

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// maxSearched is how much of an answer is searched for the expected text.
const maxSearched = 4 << 20

// httpRequest builds a request with every header that its attempts share.
func httpRequest(r *Request, target *url.URL) (*http.Request, error) {
	request, err := http.NewRequest(r.Method, target.String()+r.uri, bytes.NewReader(r.Body))
	if err != nil {
		return nil, cmp.Or(errors.Unwrap(err), err) // without the URL, which may hold a secret
	}
	request.URL.RawQuery = strings.ReplaceAll(request.URL.RawQuery, " ", "%20")
	request.Header, request.Host = r.Header, cmp.Or(r.Header.Get("Host"), request.Host)
	return request, nil
}

// readResponse reads the whole body and judges the answer to r.
func readResponse(response *http.Response, r *Request) (v verdict, err error) {
	var body []byte
	if r.ExpectText != "" {
		body, err = io.ReadAll(io.LimitReader(response.Body, maxSearched))
	}
	if err == nil {
		_, err = io.Copy(io.Discard, response.Body)
	}
	return r.checkAnswer(judgeResponse(response), response.StatusCode, body), err
}
