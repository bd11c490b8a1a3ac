package httpmw

import (
	"hash/maphash"
	"maps"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/headgate-go/headgate/admission"
)

const (
	// maxShapes leaves half of a group's route names to patterns and to gRPC.
	maxShapes = admission.MaxRoutes / 2
	// maxSegments is how much of a path is looked at.
	maxSegments = 6
	// maxBranches is how many words may follow one prefix. Further ones are
	// probably values, such as user names, and are written as "*".
	maxBranches = 32
	// admissionsToName is how many requests in a row must be admitted, with none
	// answered 4xx, before their shape becomes a route. A scanner's paths either
	// never repeat or are answered 404.
	admissionsToName = 2
	maxWordLength    = 48
)

// shapeTable names routes by the method and the shape of the path, such as
// "GET /accounts/*/statement", where no pattern describes the request. Its size
// is fixed, and a look-up takes no lock and allocates nothing.
type shapeTable struct {
	seed maphash.Seed
	// candidates counts the admissions of unnamed shapes. An entry holds a hash
	// with the count in its low byte; a shape that collides with it replaces it.
	candidates [1024]atomic.Uint64
	known      atomic.Pointer[map[string]shapeEntry] // replaced under mu, never changed

	mu    sync.Mutex
	named int
}

// shapeEntry describes a named shape, or a prefix of one.
type shapeEntry struct {
	route    string // empty for a mere prefix
	branches int
}

// candidate is the hash of a shape that has no name yet. Zero is none.
type candidate uint64

const countMask = 0xff

func newShapeTable() *shapeTable {
	t := &shapeTable{seed: maphash.MakeSeed()}
	t.known.Store(&map[string]shapeEntry{})
	return t
}

// lookup returns the request's route, or else its shape as a candidate.
func (t *shapeTable) lookup(r *http.Request) (string, candidate) {
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions:
	default:
		return "", 0
	}
	known := *t.known.Load()
	shape := appendShape(make([]byte, 0, 128), r, known)
	if route := known[string(shape)].route; route != "" {
		return route, 0
	}
	return "", candidate(maphash.Bytes(t.seed, shape) &^ countMask)
}

func (t *shapeTable) entry(c candidate) *atomic.Uint64 {
	return &t.candidates[uint64(c>>8)%uint64(len(t.candidates))]
}

// admitted counts a request of an unnamed shape, and names the shape once it has
// proved itself. It does not wait for answers, since a route that hangs needs its
// own name most. Racing requests may lose a count, which only delays the name.
func (t *shapeTable) admitted(c candidate, r *http.Request) {
	entry, count := t.entry(c), uint64(0)
	if old := entry.Load(); old&^countMask == uint64(c) {
		count = old & countMask
	}
	if count <= admissionsToName {
		entry.Store(uint64(c) | (count + 1))
	}
	if count == admissionsToName {
		t.name(r)
	}
}

// declined starts the count of a shape again.
func (t *shapeTable) declined(c candidate) { t.entry(c).Store(0) }

func (t *shapeTable) name(r *http.Request) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.named == maxShapes {
		return
	}
	known := maps.Clone(*t.known.Load())
	shape := string(appendShape(nil, r, known))
	entry, exists := known[shape]
	if entry.route != "" {
		return
	}
	entry.route = shape
	known[shape] = entry
	for prefix := shape; !exists && strings.Contains(prefix, "/"); {
		prefix = prefix[:strings.LastIndexByte(prefix, '/')]
		entry, exists = known[prefix]
		entry.branches++
		known[prefix] = entry
	}
	t.named++
	t.known.Store(&known)
}

// appendShape appends the method and the path, with "*" for each segment that
// looks like a value or a file name.
func appendShape(shape []byte, r *http.Request, known map[string]shapeEntry) []byte {
	shape = append(append(shape, r.Method...), ' ')
	rest := strings.Trim(r.URL.Path, "/")
	if rest == "" {
		return append(shape, '/')
	}
	for depth := 0; rest != "" && depth < maxSegments; depth++ {
		var segment string
		segment, rest, _ = strings.Cut(rest, "/")
		prefix := len(shape)
		if isFile := rest == "" && strings.Contains(segment, "."); !isFile && isWord(segment) {
			shape = append(append(shape, '/'), segment...)
			if _, ok := known[string(shape)]; ok || known[string(shape[:prefix])].branches < maxBranches {
				continue
			}
		}
		shape = append(shape[:prefix], "/*"...)
	}
	return shape
}

// isWord reports whether a segment looks as if a programmer wrote it, as "v2",
// "line-items" and "bank.v1.Ledger" do, and identifiers and tokens do not.
func isWord(segment string) bool {
	const maxDigits, maxCapitals = 2, 6
	if segment == "" || len(segment) > maxWordLength {
		return false
	}
	var digits, capitals int
	for i := range len(segment) {
		switch c := segment[i]; {
		case 'a' <= c && c <= 'z', c == '-', c == '_', c == '.':
		case 'A' <= c && c <= 'Z':
			capitals++
		case '0' <= c && c <= '9' && i > 0:
			digits++
		default:
			return false
		}
	}
	return digits <= maxDigits && capitals <= maxCapitals
}

// isCatchAll reports whether a pattern is missing, or matches a whole subtree,
// behind which there may be another router or a reverse proxy.
func isCatchAll(pattern string) bool {
	return pattern == "" || strings.HasSuffix(pattern, "/") || strings.HasSuffix(pattern, "...}") || strings.HasSuffix(pattern, "/*")
}
