// Package settings reads an [admission.Config] or an [outbound.Config] from the
// environment or from JSON, and changes one over HTTP while the process runs.
//
// A key is the name of a field, in any letter case and with or without
// underscores: max_wait, MaxWait or MAX_WAIT. A duration needs a unit, as in
// "250ms" or "2 seconds". An unknown key or an unreadable value is an error that
// names it, and nothing is changed. The New and Update functions that take the
// config check the range of each value.
//
// Fields that hold code, such as Logger, cannot be set here, and are kept.
package settings

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/internal/jsonobject"
	"github.com/headgate-go/headgate/outbound"
)

// Config is either kind of config.
type Config interface {
	admission.Config | outbound.Config
}

// FromEnv sets the fields of config for which there is an environment variable
// named prefix_KEY, such as ADMISSION_MAX_WAIT. An empty variable counts as
// unset. Any other variable with the prefix is an error, so choose one that
// nothing else uses.
func FromEnv[C Config](prefix string, config *C) error {
	prefix = strings.ToUpper(strings.TrimRight(strings.TrimSpace(prefix), "_")) + "_"
	if prefix == "_" {
		return errors.New(`settings: FromEnv needs a prefix, such as "ADMISSION"`)
	}
	var given []assignment
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		key, ours := strings.CutPrefix(strings.ToUpper(name), prefix)
		if value = unquote(strings.TrimSpace(value)); ours && value != "" {
			given = append(given, assignment{name: name, key: key, text: value})
		}
	}
	return apply(config, given, func(key string) string { return prefix + strings.ToUpper(key) })
}

// unquote removes the quotes that "docker run --env-file" leaves on a value.
func unquote(value string) string {
	if n := len(value); n >= 2 && value[0] == value[n-1] && (value[0] == '"' || value[0] == '\'') {
		return value[1 : n-1]
	}
	return value
}

// FromJSON sets the fields of config that the JSON object in data names. A null
// sets a field to its default.
func FromJSON[C Config](data []byte, config *C) error {
	members, err := jsonobject.Parse(data)
	if err != nil {
		return fmt.Errorf("settings: %w", err)
	}
	given := make([]assignment, len(members))
	for i, m := range members {
		given[i] = assignment{name: m.Key, key: m.Key}
		switch m.Value[0] {
		case '{', '[':
			given[i].err = fmt.Errorf("is %s: want a single value", jsonobject.Describe(m.Value))
		case '"', 'n': // null leaves the text empty
			given[i].err = json.Unmarshal(m.Value, &given[i].text)
		default:
			given[i].text = string(m.Value)
		}
	}
	return apply(config, given, func(key string) string { return key })
}

// An assignment is one setting as the user gave it.
type assignment struct {
	name string // as written, for errors
	key  string // without any prefix
	text string // empty for the default
	err  error  // why there is no text
}

// apply makes all the assignments or none, and reports every one that is wrong.
// spell gives a key as the user would write it.
func apply[C Config](config *C, given []assignment, spell func(key string) string) error {
	changed := *config
	fields := fieldsOf(&changed)
	var errs []error
	setBy := map[string]string{}
	for _, a := range given {
		f, known := fields.find(a.key)
		if !known {
			errs = append(errs, fmt.Errorf("settings: unknown key %.80q: want one of %s", a.name, fields.list(spell)))
			continue
		}
		if earlier, repeated := setBy[f.key]; repeated {
			a.err = fmt.Errorf("repeats %s", earlier)
		} else if a.err == nil {
			a.err = f.set(a.text)
		}
		if setBy[f.key] = a.name; a.err != nil {
			errs = append(errs, fmt.Errorf("settings: %s %w", a.name, a.err))
		}
	}
	if len(errs) == 0 {
		*config = changed
	}
	return errors.Join(errs...)
}
