package scenario

import (
	"cmp"
	"encoding/base64"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// mask stands where a secret was.
const mask = "[redacted]"

// Shorter values, such as the 2 of page=2, would redact innocent text.
const shortestSecret = 4

// Shorter parts of a path are mostly numbers and dates.
const shortestInPath = 12

var (
	harmlessHeaders = []string{"accept", "accept-encoding", "accept-language", "cache-control", "content-type", "host", "user-agent", "x-request-priority"}

	// labelled matches a value whose name gives it away, in JSON, a form, a
	// header or a command line.
	labelled = regexp.MustCompile(`(?i)((?:token|secret|passw(?:or)?d|pwd|api[_-]?key|credential|signature)[\w-]*["']?\s*[=:]\s*["']?|--?(?:token|secret|passw(?:or)?d|api[_-]?key)\s+["']?|\bBearer\s+)([^\s"'&,;\\]{4,})`)
	// inURL matches the password of a URL, in the same two groups.
	inURL = regexp.MustCompile(`(://[^/\s:@]*:)([^/\s@]+)@`)
	// wordLike matches a word, an acronym or a number.
	wordLike = regexp.MustCompile(`[A-Z]?[a-z]+|[A-Z]+|\d+`)
	// unpronounceable matches what no word or year holds.
	unpronounceable = regexp.MustCompile(`(?i)[^aeiouy\d]{6}|\w{21}`)
	// opaque matches a run that may be generated rather than written.
	opaque      = regexp.MustCompile(`[\w+=-]{20,}`)
	threeDigits = regexp.MustCompile(`(\d\D*){3}`)
)

// Secrets keeps credentials out of results and reports. Headers, bodies, queries
// and commands are never stored. Names and error text are, and a server can echo
// anything that it was sent, so what was sent is noted here and redacted there.
type Secrets struct{ known []string }

// add adds a value, in the forms in which it is likely to come back.
func (s *Secrets) add(value string) {
	if len(value) < shortestSecret {
		return
	}
	for _, form := range []string{value, url.QueryEscape(value), url.PathEscape(value)} {
		if !slices.Contains(s.known, form) {
			s.known = append(s.known, form)
		}
	}
}

// addHeader adds a header's value and its parts, unless it is a harmless one.
func (s *Secrets) addHeader(name, value string) {
	if slices.Contains(harmlessHeaders, strings.ToLower(name)) {
		return
	}
	if scheme, credential, ok := strings.Cut(value, " "); ok && strings.HasSuffix(strings.ToLower(name), "authorization") {
		value = strings.TrimSpace(credential)
		if pair, err := base64.StdEncoding.DecodeString(value); err == nil && strings.EqualFold(scheme, "basic") {
			user, password, _ := strings.Cut(string(pair), ":")
			s.addBasic(user, password)
		}
	}
	s.add(value)
	for part := range strings.SplitSeq(value, ";") {
		_, cookie, _ := strings.Cut(part, "=")
		s.add(cookie)
	}
}

// addBasic adds a user's password, or the user if that is all there is, as with
// an API key.
func (s *Secrets) addBasic(user, password string) {
	s.add(cmp.Or(password, user))
	s.add(base64.StdEncoding.EncodeToString([]byte(user + ":" + password)))
}

// addQuery adds the values in the query of a URL or path.
func (s *Secrets) addQuery(address string) {
	_, query, _ := strings.Cut(address, "?")
	for pair := range strings.SplitSeq(query, "&") {
		s.addEscaped(pair[strings.Index(pair, "=")+1:], url.QueryUnescape)
	}
}

// addPath adds the long parts of an HTTP path that are not words: a webhook has
// its token there.
func (s *Secrets) addPath(address string) {
	path, _, _ := strings.Cut(address, "?")
	for part := range strings.SplitSeq(path, "/") {
		if len(part) >= shortestInPath && looksGenerated(part) {
			s.addEscaped(part, url.PathUnescape)
		}
	}
}

// looksGenerated tells a token from a name such as oauth2-callback or
// shop.v1.APIService, in which letters come in runs and every long one has vowels.
func looksGenerated(text string) bool {
	runs := wordLike.FindAllString(text, -1)
	return len(runs) > max(5, len(text)/4) || slices.ContainsFunc(runs, unpronounceable.MatchString)
}

func (s *Secrets) addEscaped(value string, unescape func(string) (string, error)) {
	s.add(value)
	if plain, err := unescape(value); err == nil {
		s.add(plain)
	}
}

// addLabelled adds what a body or command line itself calls a secret.
func (s *Secrets) addLabelled(text string) {
	for _, at := range findLabelled(text) {
		s.add(text[at[4]:at[5]])
	}
}

func findLabelled(text string) [][]int {
	return append(labelled.FindAllStringSubmatchIndex(text, -1), inURL.FindAllStringSubmatchIndex(text, -1)...)
}

// Redact returns text without the secrets and without what looks like one.
func (s *Secrets) Redact(text string) string { return s.redact(text, true) }

// RedactKnown is Redact for a message that is not stored. It spares what merely looks
// generated, such as the name of a temporary file.
func (s *Secrets) RedactKnown(text string) string { return s.redact(text, false) }

func (s *Secrets) redact(text string, guess bool) string {
	hidden := make([]bool, len(text))
	hide := func(from, to int) {
		for i := from; i < to; i++ {
			hidden[i] = true
		}
	}
	for i := range text {
		for _, value := range s.known {
			// Error text is cut short, so the start of a secret counts too.
			n := 0
			for n < len(value) && i+n < len(text) && text[i+n] == value[n] {
				n++
			}
			if n >= min(len(value), 8) {
				hide(i, i+n)
			}
		}
	}
	for _, at := range findLabelled(text) {
		if !isWord(text[at[4]:at[5]]) {
			hide(at[4], at[5])
		}
	}
	for _, at := range opaque.FindAllStringIndex(text, -1) {
		if guess && threeDigits.MatchString(text[at[0]:at[1]]) {
			hide(at[0], at[1])
		}
	}
	var out strings.Builder
	for i := range len(text) {
		if !hidden[i] {
			out.WriteByte(text[i])
		} else if i == 0 || !hidden[i-1] {
			out.WriteString(mask)
		}
	}
	return strings.ToValidUTF8(out.String(), "")
}

// isWord spares prose such as "a bearer token is needed" and "token: expired".
func isWord(text string) bool {
	return strings.HasPrefix(text, mask) || len(text) < 12 && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsLower(r) })
}
