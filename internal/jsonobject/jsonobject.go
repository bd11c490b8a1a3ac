// Package jsonobject reads one JSON object that a person may have typed. Unlike
// encoding/json it rejects a repeated key, and its errors give the line and
// column and name no Go types.
package jsonobject

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const space = " \t\r\n"

// A Member is one key of an object, with its value.
type Member struct {
	Key   string
	Value json.RawMessage
}

// Parse returns the members of the object in data, in order. Keys that differ
// only in letter case count as repeated, because encoding/json would put them
// in the same field. A byte order mark is allowed.
func Parse(data []byte) ([]Member, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	if len(bytes.Trim(data, space)) == 0 {
		return nil, errors.New("want one JSON object, but the text is empty")
	}
	var object json.RawMessage
	decoder := json.NewDecoder(bytes.NewReader(data))
	if err := decoder.Decode(&object); err != nil {
		return nil, explain(data, err)
	}
	if object[0] != '{' {
		return nil, errorAt(data, 0, "want one JSON object, not "+Describe(object))
	}
	if end := int(decoder.InputOffset()); len(bytes.Trim(data[end:], space)) > 0 {
		return nil, errorAt(data, end, "want one JSON object, but more follows it")
	}
	return split(data)
}

// split takes text that is known to be one valid object.
func split(data []byte) (members []Member, err error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	if _, err := decoder.Token(); err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	for decoder.More() {
		start := int(decoder.InputOffset())
		key, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		m := Member{Key: key.(string)}
		folded := strings.ToUpper(strings.ToLower(m.Key))
		if seen[folded] {
			return nil, errorAt(data, start+bytes.IndexByte(data[start:], '"'), fmt.Sprintf("%.40q is given twice", m.Key))
		}
		seen[folded] = true
		if err := decoder.Decode(&m.Value); err != nil {
			return nil, err
		}
		members = append(members, m)
	}
	return members, nil
}

// Describe names a valid JSON value for an error message.
func Describe(value json.RawMessage) string {
	switch value[0] {
	case '{':
		return "an object"
	case '[':
		return "an array"
	case '"':
		return fmt.Sprintf("the string %.40s", value)
	}
	return fmt.Sprintf("%.40s", value)
}

// explain names the likely mistake behind a decoder's error.
func explain(data []byte, err error) error {
	syntax, ok := errors.AsType[*json.SyntaxError](err)
	if !ok {
		return errorAt(data, len(bytes.TrimRight(data, space)), "the text ends before the JSON object is closed")
	}
	at := max(int(syntax.Offset)-1, 0)
	for at > 0 && !utf8.RuneStart(data[at]) {
		at--
	}
	found, _ := utf8.DecodeRune(data[at:])
	before := bytes.TrimRight(data[:at], space)
	cause := fmt.Sprintf("unexpected %q in the JSON", found)
	switch {
	case strings.ContainsRune("}]", found) && bytes.HasSuffix(before, []byte(",")):
		at, cause = len(before)-1, "JSON allows no trailing comma"
	case strings.ContainsRune("“”„‘’", found):
		cause = fmt.Sprintf(`JSON needs straight double quotes ("), not the curly quote %c`, found)
	case found == '\'':
		cause = `JSON needs double quotes ("), not single ones`
	case found == '/', found == '#':
		cause = "JSON allows no comments"
	case len(before) == 0:
		cause += "; want one JSON object, which starts with {"
	case found == '"':
		cause += "; a comma or a colon is missing before it"
	case bytes.HasSuffix(before, []byte("{")), bytes.HasSuffix(before, []byte(",")):
		cause += "; want a key in double quotes"
	}
	return fmt.Errorf("%s: %s", position(data[:at]), cause)
}

// errorAt points at the first character from offset on that is not a space.
func errorAt(data []byte, offset int, cause string) error {
	if rest := bytes.TrimLeft(data[offset:], space); len(rest) > 0 {
		offset = len(data) - len(rest)
	}
	return fmt.Errorf("%s: %s", position(data[:offset]), cause)
}

func position(before []byte) string {
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	return fmt.Sprintf("line %d, column %d", 1+bytes.Count(before, []byte("\n")), 1+utf8.RuneCount(line))
}
