package ledger

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/headgate-go/headgate/example-ledger/books"
	"github.com/headgate-go/headgate/internal/jsonobject"
)

// A field stores one value of a request's body.
type field struct {
	want  string // what a valid value is, for the error
	store func(json.RawMessage) error
}

func textField(into *string) field {
	return field{"a string", func(value json.RawMessage) error { return json.Unmarshal(value, into) }}
}

func amountField(into *int64) field {
	return field{
		"a whole number of the currency's smallest unit that fits in 64 bits, such as 1250",
		func(value json.RawMessage) error { return json.Unmarshal(value, into) },
	}
}

// readBody stores the JSON object of the request in the fields. A key that is
// unknown or repeated is an error: guessing could move the wrong amount.
func readBody(w http.ResponseWriter, r *http.Request, fields map[string]field) error {
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return errTooLarge
	} else if err != nil {
		return fmt.Errorf("%w: the body did not arrive in full", books.ErrInvalid)
	}
	members, err := jsonobject.Parse(data)
	if err != nil {
		return fmt.Errorf("%w: in the body: %w", books.ErrInvalid, err)
	}
	for _, m := range members {
		name := strings.ToLower(m.Key)
		f, known := fields[name]
		if !known {
			return fmt.Errorf("%w: unknown field %.40q; the fields are %s", books.ErrInvalid, m.Key, strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
		if f.store(m.Value) != nil {
			return fmt.Errorf("%w: %s must be %s, not %s", books.ErrInvalid, name, f.want, jsonobject.Describe(m.Value))
		}
	}
	return nil
}

// writeJSON returns nil, for an endpoint to return: by now the work is done, and
// a failure to send the answer must not be reported as a failure to do it.
func writeJSON[T any](w http.ResponseWriter, status int, v T) error {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(v)
	return nil
}
