package scenario

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/grpc/codes"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
)

// A setter reads the text of a flag or of a value in a scenario file.
type setter func(text string) error

func into[T any](field *T, parse func(string) (T, error)) setter {
	return func(text string) error {
		value, err := parse(text)
		if err == nil {
			*field = value
		}
		return err
	}
}

// optional is into for a field whose nil means "not asked for".
func optional[T any](field **T, parse func(string) (T, error)) setter {
	return func(text string) error {
		*field = new(T)
		return into(*field, parse)(text)
	}
}

func trimmed(text string) (string, error) { return strings.TrimSpace(text), nil }

// squeeze drops the spaces and capitals of "500 / S".
func squeeze(text string) string { return strings.ToLower(strings.Join(strings.Fields(text), "")) }

func number(text string) (float64, bool) {
	n, err := strconv.ParseFloat(text, 64)
	return n, err == nil && n >= 0 && !math.IsInf(n, 0)
}

// parseRate reads "500", "500/s", "30/m" or "5/100ms" as requests a second.
func parseRate(text string) (float64, error) {
	count, per, _ := strings.Cut(squeeze(text), "/")
	per = cmp.Or(map[string]string{"": "1s", "s": "1s", "sec": "1s", "ms": "1ms", "m": "1m", "min": "1m", "h": "1h"}[per], per)
	n, ok := number(count)
	span, err := time.ParseDuration(per)
	switch {
	case !ok || err != nil || span <= 0:
		return 0, fmt.Errorf("%q is not a rate such as 500/s or 30/m", text)
	case n/span.Seconds() > engine.MaxRate:
		return 0, fmt.Errorf("%s is above the limit of %.0f/s", text, engine.MaxRate)
	}
	return n / span.Seconds(), nil
}

func positive(parse func(string) (float64, error)) func(string) (float64, error) {
	return func(text string) (float64, error) {
		n, err := parse(text)
		if err == nil && n == 0 {
			err = fmt.Errorf("%q must be above zero", text)
		}
		return n, err
	}
}

func durationFrom(least time.Duration) func(string) (time.Duration, error) {
	return durationIn(least, engine.MaxDuration)
}

func durationIn(least, most time.Duration) func(string) (time.Duration, error) {
	return func(text string) (time.Duration, error) {
		d, err := time.ParseDuration(squeeze(text))
		switch {
		case err != nil:
			return 0, fmt.Errorf("%q is not a time with a unit, such as 250ms, 30s or 2m", text)
		case d < least || d > most:
			return 0, fmt.Errorf("%v is not from %v to %v", d, least, most)
		}
		return d, nil
	}
}

// shareUpTo reads "70%" or "0.7".
func shareUpTo(most float64) func(string) (float64, error) {
	return func(text string) (float64, error) {
		digits, percent := strings.CutSuffix(squeeze(text), "%")
		if percent {
			digits += "e-2" // exact, where a division would round twice
		}
		if n, ok := number(digits); ok && n <= most {
			return n, nil
		}
		return 0, fmt.Errorf("%q is not a share from 0%% to %.0f%%, such as 70%% or 0.7", text, 100*most)
	}
}

func parseWeight(text string) (float64, error) {
	if n, ok := number(strings.TrimSuffix(squeeze(text), "%")); ok && n > 0 && n <= 1e9 {
		return n, nil
	}
	return 0, fmt.Errorf("%q is not a number above 0 and up to a billion", text)
}

func countUpTo(most int) func(string) (int, error) {
	return func(text string) (int, error) {
		if n, err := strconv.Atoi(squeeze(text)); err == nil && n >= 1 && n <= most {
			return n, nil
		}
		return 0, fmt.Errorf("%q is not a whole number from 1 to %d", text, most)
	}
}

func parseBool(text string) (bool, error) {
	switch squeeze(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", text)
}

func oneOf[T ~string](choices ...T) func(string) (T, error) {
	return func(text string) (T, error) {
		if choice := T(squeeze(text)); slices.Contains(choices, choice) {
			return choice, nil
		}
		return "", fmt.Errorf("%q is not one of %s", text, strings.ReplaceAll(strings.Trim(fmt.Sprint(choices), "[]"), " ", ", "))
	}
}

// listOf reads items with commas between them, and drops those that are repeated.
func listOf[T comparable](parse func(string) (T, error)) func(string) ([]T, error) {
	return func(text string) (list []T, err error) {
		for item := range strings.SplitSeq(text, ",") {
			value, err := parse(item)
			if err != nil {
				return nil, err
			}
			if !slices.Contains(list, value) {
				list = append(list, value)
			}
		}
		return list, nil
	}
}

// someOf reads a list of the choices, or "all".
func someOf(choices ...string) func(string) ([]string, error) {
	return func(text string) ([]string, error) {
		if squeeze(text) == "all" {
			return choices, nil
		}
		return listOf(oneOf(choices...))(text)
	}
}

func parseRates(text string) ([]float64, error) {
	rates, err := listOf(positive(parseRate))(text)
	slices.Sort(rates)
	return rates, err
}

// parseStatus reads an HTTP status, or the name of a gRPC code.
func parseStatus(text string) (int, error) {
	if status, err := strconv.Atoi(squeeze(text)); err == nil && status >= 100 && status < 600 {
		return status, nil
	}
	name := strings.NewReplacer("_", "", "cancelled", "canceled").Replace(squeeze(text))
	for code := range codes.Unauthenticated + 1 {
		if strings.EqualFold(code.String(), name) {
			return int(code), nil
		}
	}
	return 0, fmt.Errorf("%q is neither an HTTP status such as 201 nor a gRPC code such as NOT_FOUND", text)
}

func parseMethod(text string) (string, error) {
	if method := strings.ToUpper(strings.TrimSpace(text)); httpguts.ValidHeaderFieldName(method) {
		return method, nil
	}
	return "", fmt.Errorf("%q is not an HTTP method", text)
}

func parseProtocol(text string) (engine.Protocol, error) {
	alias := map[string]string{"http1": "http", "http/1.1": "http", "http/2": "http2", "h2": "http2", "h2c": "http2"}
	return oneOf(engine.HTTP1, engine.HTTP2, engine.GRPC)(cmp.Or(alias[squeeze(text)], text))
}
