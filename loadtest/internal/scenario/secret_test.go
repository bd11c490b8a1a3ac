package scenario

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRedact(t *testing.T) {
	var s Secrets
	s.addHeader("Authorization", "Bearer opensesameplease")
	s.addHeader("Proxy-Authorization", "Basic YW5uOmh1bnRlcg==")
	s.addHeader("Cookie", "theme=on; session=biscuit")
	s.addHeader("Content-Type", "application/json")
	s.addQuery("/search?page=2&key=a%2Fb+cd")
	s.addPath("/payment_intents/xoxbQzLkWpRtYvNmHsJdGfKa/sk_test_4eC39Hq/qwhdkzjxnvbmaplorueyt")
	s.addPath("/hook/qwhdkzjxnvbmap/aB3%2FdE9%2Bgh1%3D")
	const names = "/oauth2-callback/getUserByURL/3ds-authenticate/shop.v1.APIService/transactions_2024/authorizations"
	s.addPath(names)
	s.addLabelled(`{"user":"ann","password": "swordfish"}`)
	s.addLabelled(`serve --token marlin -db postgres://app:tuna@db/books`)

	for text, want := range map[string]string{
		"bad credential opensesameplease!":               "bad credential [redacted]!",
		"cut short: opensesamep…":                        "cut short: [redacted]…",
		"hunter, biscuit, swordfish, marlin tuna":        "[redacted], [redacted], [redacted], [redacted] [redacted]",
		"key a/b cd or a%2Fb+cd on page 2":               "key [redacted] or [redacted] on page 2",
		"upstream said Bearer Zm9v.YmFy":                 "upstream said Bearer [redacted]",
		"POST /payment_intents/xoxbQzLkWpRtYvNmHsJdGfKa": "POST /payment_intents/[redacted]",
		"qwhdkzjxnvbmap aB3/dE9+gh1=":                    "[redacted] [redacted]",
		"/sk_test_4eC39Hq/qwhdkzjxnvbmaplorueyt":         "/[redacted]/[redacted]",
		"POST /hooks/T01B2C3D4E5F6G7H8I9J0/send":         "POST /hooks/[redacted]/send",
	} {
		assert.Equal(t, want, s.Redact(text))
		assert.Equal(t, want, s.Redact(want))
	}
	for _, innocent := range []string{"want application/json", "a bearer token is needed", "dial tcp 127.0.0.1:8080: connection refused", "ledger.v1.Ledger/CreateAuthorization", "http://shop:8080, over gRPC", "déjà vu", names} {
		assert.Equal(t, innocent, s.Redact(innocent))
	}
}
