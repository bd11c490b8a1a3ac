package jsonobject

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var mistakes = map[string]string{
	" \r\n":                        "want one JSON object, but the text is empty",
	"\n [1]":                       "line 2, column 2: want one JSON object, not an array",
	"null":                         "line 1, column 1: want one JSON object, not null",
	`{"a":1} {}`:                   "line 1, column 9: want one JSON object, but more follows it",
	"{\"a\":\n":                    "line 1, column 6: the text ends before the JSON object is closed",
	"{\r\n\"é\":1,\r\n}":           "line 2, column 6: JSON allows no trailing comma",
	`{“a”:1}`:                      `line 1, column 2: JSON needs straight double quotes ("), not the curly quote “`,
	`{'a':1}`:                      `line 1, column 2: JSON needs double quotes ("), not single ones`,
	`{a:1}`:                        "line 1, column 2: unexpected 'a' in the JSON; want a key in double quotes",
	`{"a":1 "b":2}`:                `line 1, column 8: unexpected '"' in the JSON; a comma or a colon is missing before it`,
	"{\"a\":1 // one\n}":           "line 1, column 8: JSON allows no comments",
	"a=1&b=2":                      "line 1, column 1: unexpected 'a' in the JSON; want one JSON object, which starts with {",
	`{"amount":1250, "amount":9}`:  `line 1, column 17: "amount" is given twice`,
	`{"amount":1,"\u0041mount":9}`: `line 1, column 13: "Amount" is given twice`,
	`{"s":1,"ſ":9}`:                `line 1, column 8: "ſ" is given twice`,
}

func TestErrorsGiveTheCauseAndThePlace(t *testing.T) {
	for text, want := range mistakes {
		_, err := Parse([]byte(text))
		assert.EqualError(t, err, want, text)
	}
}

func TestMembersKeepTheirOrderInAnyEncoding(t *testing.T) {
	const text = "\r\n{\"b\": [1], \"a\": \"x\"}\r\n"
	utf16 := []byte{0xff, 0xfe}
	for _, c := range []byte(text) {
		utf16 = append(utf16, c, 0)
	}
	for _, data := range [][]byte{[]byte(text), []byte("\ufeff" + text), utf16} {
		members, err := Parse(data)
		require.NoError(t, err)
		assert.Equal(t, []Member{{"b", json.RawMessage("[1]")}, {"a", json.RawMessage(`"x"`)}}, members)
	}
}

func FuzzParse(f *testing.F) {
	for text := range mistakes {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		members, _ := Parse(data)
		for _, m := range members {
			assert.True(t, json.Valid(m.Value))
		}
	})
}
