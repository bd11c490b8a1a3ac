package settings

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"time"
)

// sizes holds the keys of the integers that count bytes.
var sizes = map[string]bool{"memory_allowance": true}

// A field is one settable field of a config. Fields are found by reflection, so
// a new one needs no code here unless it is of a new kind.
type field struct {
	key   string // in snake case
	value reflect.Value
}

type fields []field

var (
	wordStart  = regexp.MustCompile(`([a-z\d])([A-Z])|([A-Z])([A-Z][a-z])`)
	separators = strings.NewReplacer("_", "", "-", "", " ", "")
)

func fieldsOf[C Config](config *C) (all fields) {
	for info, value := range reflect.ValueOf(config).Elem().Fields() {
		f := field{strings.ToLower(wordStart.ReplaceAllString(info.Name, "$1${3}_$2$4")), value}
		if info.IsExported() && f.parser() != nil {
			all = append(all, f)
		}
	}
	return all
}

func (all fields) find(key string) (field, bool) {
	for _, f := range all {
		if strings.EqualFold(separators.Replace(f.key), separators.Replace(key)) {
			return f, true
		}
	}
	return field{}, false
}

func (all fields) list(spell func(key string) string) string {
	keys := make([]string, len(all))
	for i, f := range all {
		keys[i] = spell(f.key)
	}
	return strings.Join(keys, ", ")
}

func (f field) set(text string) error {
	if text = strings.TrimSpace(text); text == "" {
		f.value.SetZero()
	} else if err := f.parser()(text); err != nil {
		return fmt.Errorf("is %.40q: %w", text, err)
	}
	return nil
}

// parser returns the function that sets the field from text, or nil if text
// cannot describe it.
func (f field) parser() func(string) error {
	if u, ok := reflect.TypeAssert[encoding.TextUnmarshaler](f.value.Addr()); ok {
		return func(text string) error { return u.UnmarshalText([]byte(text)) }
	}
	switch v := f.value; {
	case v.Type() == reflect.TypeFor[time.Duration]():
		return into(v, parseDuration)
	case sizes[f.key]:
		return into(v, parseSize)
	case v.CanInt(), v.CanUint():
		return into(v, parseCount)
	case v.CanFloat():
		return into(v, parseNumber)
	case v.Kind() == reflect.Bool:
		return into(v, parseBool)
	case v.Kind() == reflect.String:
		return into(v, func(text string) (string, error) { return text, nil })
	}
	return nil
}

func into[T any](v reflect.Value, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		parsed, err := parse(text)
		v.Set(reflect.ValueOf(parsed).Convert(v.Type()))
		return err
	}
}

// MarshalJSON gives the value in a form that set reads back.
func (f field) MarshalJSON() ([]byte, error) {
	if d, ok := reflect.TypeAssert[time.Duration](f.value); ok {
		return json.Marshal(d.String())
	}
	return json.Marshal(f.value.Interface())
}
