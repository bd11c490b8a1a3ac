package engine

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// placeholder matches a generated value such as ${int(1,100)}, or one that is
// escaped with a second dollar sign.
var placeholder = regexp.MustCompile(`(\$?)\$\{\s*(\w+)\s*\(([^(){}]*)\)\s*\}`)

// generator makes the values of one request. They depend only on the seed and the
// request's number, so that a retry sends the same ones.
type generator struct {
	sequence uint64
	random   *rand.Rand
	err      error
}

func newGenerator(seed, sequence uint64) *generator {
	return &generator{sequence: sequence, random: rand.New(rand.NewPCG(seed, sequence))}
}

// Sample returns text with an example in place of each generated value.
func Sample(text string) (string, error) {
	g := newGenerator(0, 1)
	text = g.expand(text)
	return text, g.err
}

func hasPlaceholder(text string) bool {
	return strings.Contains(text, "${") && utf8.ValidString(text) && placeholder.MatchString(text)
}

func (g *generator) expand(text string) string {
	if !hasPlaceholder(text) {
		return text
	}
	return placeholder.ReplaceAllStringFunc(text, func(match string) string {
		parts := placeholder.FindStringSubmatch(match)
		switch name, args := strings.ToLower(parts[2]), strings.TrimSpace(parts[3]); {
		case parts[1] != "":
			return match[1:]
		case name == "seq" && args == "":
			return strconv.FormatUint(g.sequence, 10)
		case name == "uuid" && args == "":
			a, b := g.random.Uint64(), g.random.Uint64()
			return fmt.Sprintf("%08x-%04x-4%03x-%04x-%012x", a>>32, a>>16&0xffff, a&0xfff, 0x8000|b>>50, b&(1<<48-1))
		case name == "int":
			from, to, _ := strings.Cut(args, ",")
			low, lowErr := strconv.ParseInt(strings.TrimSpace(from), 10, 63)
			high, highErr := strconv.ParseInt(strings.TrimSpace(to), 10, 63)
			if lowErr == nil && highErr == nil && low <= high {
				return strconv.FormatInt(low+int64(g.random.Uint64N(uint64(high-low)+1)), 10)
			}
		}
		g.err = fmt.Errorf("%s is not ${uuid()}, ${seq()} or ${int(LOW,HIGH)}; write $%[1]s for the text itself", match)
		return match
	})
}

// fill returns the request with values in place of its placeholders.
func (g *generator) fill(r Request) *Request {
	r.uri, r.Header = g.expand(r.uri), r.Header.Clone()
	if !r.Encoded {
		r.Body = []byte(g.expand(string(r.Body)))
	}
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		for i, value := range r.Header[name] {
			r.Header[name][i] = g.expand(value)
		}
	}
	return &r
}

// encodeAll encodes the plan's requests for a protocol, so that mistakes show
// before the run. The function that it returns gives a call's encoded request,
// and encodes again only those that have generated values.
func encodeAll[T any](plan *Plan, encode func(*Request) (T, error)) (func(*call) (T, error), error) {
	encoded, varies := make([]T, len(plan.Requests)), make([]bool, len(plan.Requests))
	for i, r := range plan.Requests {
		var err error
		if encoded[i], err = encode(newGenerator(0, 1).fill(r)); err != nil {
			return nil, fmt.Errorf("request %q: %w", r.Name, err)
		}
		varies[i] = slices.ContainsFunc(r.texts(), hasPlaceholder)
	}
	seed := plan.Seed
	if seed == 0 {
		seed = rand.Uint64()
	}
	return func(c *call) (T, error) {
		if varies[c.request] {
			return encode(newGenerator(seed, c.sequence).fill(plan.Requests[c.request]))
		}
		return encoded[c.request], nil
	}, nil
}
