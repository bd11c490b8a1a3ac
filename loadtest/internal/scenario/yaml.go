package scenario

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxMistakes = 20

// decoder walks a YAML document and collects its mistakes, each with its line.
type decoder struct {
	file     string
	secrets  *Secrets
	key      string         // whose value is being read
	lines    map[string]int // where each key was last seen
	mistakes []error
}

type (
	reader func(*yaml.Node)
	fields map[string]reader
)

func (d *decoder) fail(line int, format string, args ...any) {
	if len(d.mistakes) < maxMistakes {
		d.mistakes = append(d.mistakes, fmt.Errorf("%s:%d: %s", d.file, line, fmt.Sprintf(format, args...)))
	}
}

// parse returns the document's root, or nil after a mistake.
func (d *decoder) parse(data []byte) *yaml.Node {
	d.key, d.lines = "the file", make(map[string]int)
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err == nil {
		text, _, err = transform.Bytes(encoding.UTF8Validator, text)
	}
	if err != nil {
		d.fail(1+bytes.Count(text, []byte("\n")), "this line is not UTF-8: save the file in that encoding")
		return nil
	}
	first, second, err := documents(string(text))
	switch {
	case errors.Is(err, io.EOF):
		d.fail(1, "the file is empty; it needs at least a target")
	case err != nil:
		d.failSyntax(err, strings.SplitAfter(string(text), "\n"))
	case len(second.Content) > 0 && second.Content[0].Tag != "!!null":
		d.fail(second.Line, "a second document starts here; a file holds one scenario")
	default:
		return first.Content[0]
	}
	return nil
}

// documents parses the first two documents. The second may be absent.
func documents(text string) (first, second yaml.Node, err error) {
	stream := yaml.NewDecoder(strings.NewReader(text))
	if err = stream.Decode(&first); err == nil {
		// Decoding finds repeated keys, and aliases that loop or multiply.
		err = first.Decode(new(any))
	}
	if err == nil {
		if err = stream.Decode(&second); errors.Is(err, io.EOF) {
			err = nil
		}
	}
	return first, second, err
}

var (
	yamlPreamble   = regexp.MustCompile(`^yaml: (unmarshal errors:\s+)?(line \d+: )?`)
	falseSpace     = regexp.MustCompile(`^ *[\t\x{a0}]|^[^:]*:\x{a0}`)
	bracedVariable = regexp.MustCompile(`[{\[].*\$\{`)
)

// failSyntax reports the parser's error. The line that it names is often that of
// the enclosing block, or none, so ours is the first at which the error appears.
func (d *decoder) failSyntax(err error, lines []string) {
	upTo := func(i int) string {
		// With a line in front, the parser words a mistake on the first like any other.
		_, _, err := documents("\n" + strings.Join(lines[:i+1], ""))
		return fmt.Sprint(err)
	}
	whole := upTo(len(lines) - 1)
	i := sort.Search(len(lines)-1, func(i int) bool { return upTo(i) == whole })
	cause := yamlPreamble.ReplaceAllString(err.Error(), "")
	if bracedVariable.MatchString(lines[i]) {
		cause += "; inside { } or [ ], a value with ${...} needs quotes"
	}
	if j := slices.IndexFunc(lines[:i+1], falseSpace.MatchString); j >= 0 {
		d.fail(j+1, "this line has a tab or a no-break space where YAML needs plain spaces")
	}
	d.fail(i+1, "%s", cause)
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// pairs visits the keys of a mapping, those that it merges in with << first. A
// section whose lines are all commented out has none.
func (d *decoder) pairs(node *yaml.Node, visit func(key, value *yaml.Node)) bool {
	if node = resolve(node); node.Kind != yaml.MappingNode && node.Tag != "!!null" {
		d.fail(node.Line, "%s: expected lines of the form \"key: value\"", d.key)
		return false
	}
	for pair := range slices.Chunk(node.Content, 2) {
		if pair[0].Tag == "!!merge" {
			d.pairs(pair[1], visit)
		}
	}
	outer := d.key
	for pair := range slices.Chunk(node.Content, 2) {
		if pair[0].Tag != "!!merge" {
			d.key = pair[0].Value
			visit(pair[0], resolve(pair[1]))
		}
	}
	d.key = outer
	return true
}

// read reads a mapping with known keys. It returns those seen, or nil if the
// node is something else.
func (d *decoder) read(node *yaml.Node, known fields) map[string]bool {
	seen := make(map[string]bool)
	spelled := make(map[string]string)
	if !d.pairs(node, func(key, value *yaml.Node) {
		name := strings.NewReplacer("_", "-", " ", "-").Replace(strings.ToLower(key.Value))
		switch {
		case known[name] == nil:
			d.fail(key.Line, "unknown key %q; the keys here are %s", key.Value, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		case seen[name] && spelled[name] != key.Value:
			d.fail(key.Line, "%s repeats the key %s", key.Value, spelled[name])
		default:
			seen[name], spelled[name], d.lines[name] = true, key.Value, key.Line
			known[name](value)
		}
	}) {
		return nil
	}
	return seen
}

func (d *decoder) mapping(known fields) reader {
	return func(node *yaml.Node) { d.read(node, known) }
}

func (d *decoder) list(item reader) reader {
	return func(node *yaml.Node) {
		if node.Kind != yaml.SequenceNode || len(node.Content) == 0 {
			d.fail(node.Line, "%s: expected a list, with \"- \" before each entry", d.key)
			return
		}
		for _, entry := range node.Content {
			item(resolve(entry))
		}
	}
}

// commaList lets a list stand for a value with commas in it.
func (d *decoder) commaList(value reader) reader {
	return func(node *yaml.Node) {
		if node.Kind == yaml.SequenceNode {
			var items []string
			for _, entry := range node.Content {
				items = append(items, resolve(entry).Value)
			}
			node = &yaml.Node{Kind: yaml.ScalarNode, Line: node.Line, Value: strings.Join(items, ",")}
		}
		value(node)
	}
}

func (d *decoder) scalar(set setter) reader {
	return func(node *yaml.Node) {
		switch {
		case node.Kind != yaml.ScalarNode:
			d.fail(node.Line, "%s: expected a single value; quote it if it starts with { or [", d.key)
		case node.Tag == "!!null":
			d.fail(node.Line, "%s: the value is missing", d.key)
		default:
			if text, ok := d.expand(node); ok {
				if err := set(text); err != nil {
					d.fail(node.Line, "%s: %v", d.key, err)
				}
			}
		}
	}
}

var variable = regexp.MustCompile(`\$?\$\{\w+\}`)

// expand replaces ${NAME} with the variable's value, and $${NAME} with ${NAME}.
func (d *decoder) expand(node *yaml.Node) (text string, ok bool) {
	ok = true
	text = variable.ReplaceAllStringFunc(node.Value, func(match string) string {
		if strings.HasPrefix(match, "$$") {
			return match[1:]
		}
		name := match[2 : len(match)-1]
		value, set := os.LookupEnv(name)
		if !set {
			d.fail(node.Line, "%s: the environment variable %s is not set", d.key, name)
			ok = false
		}
		// These are stored to be read; setTarget picks out a target's secrets.
		if key := strings.ToLower(d.key); key != "name" && key != "target" {
			d.secrets.add(value)
		}
		return value
	})
	return text, ok
}

// body reads text as it is, and a mapping or a list as JSON.
func (d *decoder) body(body *[]byte) reader {
	return func(node *yaml.Node) {
		if node.Kind == yaml.ScalarNode {
			d.scalar(func(text string) error { *body = []byte(text); return nil })(node)
			return
		}
		text, _ := json.Marshal(d.jsonValue(node)) // maps, lists, strings and valid JSON
		*body = quotedNumber.ReplaceAll(text, []byte("$1$2"))
	}
}

var (
	// quotedNumber matches a JSON value that is only a generated number.
	quotedNumber = regexp.MustCompile(`([:,\[])"(\$\{\s*(?i:int|seq)\s*\([-+\d ,]*\)\s*\})"`)
	// decimal matches the sign, the whole part, the fraction and the exponent of a number.
	decimal = regexp.MustCompile(`^(?:\+|(-))?(\d*)(?:(\.\d+)|\.)?([eE].*)?$`)
)

// jsonValue keeps scalars as they were written: YAML's own decoding would
// round a long number and rewrite a date.
func (d *decoder) jsonValue(node *yaml.Node) any {
	switch node = resolve(node); {
	case node.Kind == yaml.MappingNode:
		object := make(map[string]any)
		d.pairs(node, func(key, value *yaml.Node) {
			if node.Style == yaml.FlowStyle && value.Tag == "!!null" && value.Value == "" {
				d.fail(key.Line, "%q has no value; inside { } a comma ends a value, so write 1250 for 1,250 and quote text that has one", key.Value)
			}
			object[key.Value] = d.jsonValue(value)
		})
		return object
	case node.Kind == yaml.SequenceNode:
		array := make([]any, len(node.Content))
		for i, entry := range node.Content {
			array[i] = d.jsonValue(entry)
		}
		return array
	case node.Tag == "!!null":
		return nil
	case node.Tag == "!!bool":
		return json.RawMessage(strings.ToLower(node.Value))
	case node.Tag == "!!int" || node.Tag == "!!float":
		if p := decimal.FindStringSubmatch(strings.ReplaceAll(node.Value, "_", "")); p != nil {
			if number := []byte(p[1] + cmp.Or(p[2], "0") + p[3] + p[4]); json.Valid(number) {
				return json.RawMessage(number)
			}
		}
		d.fail(node.Line, "%s: %s is not a decimal number; write it as one, or quote it to send it as text", d.key, node.Value)
	}
	text, _ := d.expand(node)
	return text
}

func isJSON(body []byte) bool {
	body = bytes.TrimSpace(body)
	return len(body) > 0 && (body[0] == '{' || body[0] == '[') && json.Valid(body)
}
