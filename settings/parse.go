package settings

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// quantity matches a number and its unit. A comma is never accepted, because
// "1,500" means different things in different countries.
var quantity = regexp.MustCompile(`(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+)\s*([a-zµμ%]*)\s*`)

// splitQuantity reads text that is one number, with or without a unit.
func splitQuantity(text string) (number float64, unit string, ok bool) {
	text = strings.ToLower(text)
	match := quantity.FindStringSubmatch(text)
	if match == nil || match[0] != text {
		return 0, "", false
	}
	number, err := strconv.ParseFloat(match[1], 64)
	return number, match[2], err == nil
}

// timeUnits turns the units that people write into those of [time.ParseDuration].
var timeUnits = map[string]string{
	"nanosecond": "ns", "microsecond": "us", "millisecond": "ms", "milli": "ms", "msec": "ms",
	"second": "s", "sec": "s", "minute": "m", "min": "m", "hour": "h", "hr": "h",
}

func parseDuration(text string) (time.Duration, error) {
	if number, unit, ok := splitQuantity(text); ok && unit == "" {
		if number == 0 {
			return 0, nil
		}
		return 0, errors.New(`a duration needs a unit, as in "250ms" or "2s"`)
	}
	complete := true // "1 500ms" is not 1500ms
	d, err := time.ParseDuration(quantity.ReplaceAllStringFunc(strings.ToLower(text), func(part string) string {
		match := quantity.FindStringSubmatch(part)
		number, unit := match[1], match[2]
		if short, ok := timeUnits[strings.TrimSuffix(unit, "s")]; ok {
			unit = short
		}
		complete = complete && unit != ""
		return number + unit
	}))
	switch {
	case err != nil || !complete || d < 0:
		return 0, errors.New(`want a duration such as "250ms", "1.5s" or "2m"`)
	case d > 0 && d < time.Microsecond:
		return 0, errors.New(`nanoseconds are too short for any setting; milliseconds are "ms"`)
	}
	return d, nil
}

var sizeUnits = map[string]float64{
	"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
}

func parseSize(text string) (int64, error) {
	if text == strconv.FormatInt(math.MaxInt64, 10) {
		return math.MaxInt64, nil // it means "no limit", and a float64 cannot hold it
	}
	number, unit, ok := splitQuantity(text)
	scale, known := sizeUnits[strings.TrimSuffix(unit, "b")]
	switch bytes := number * scale; {
	case !ok || !known || bytes >= 1<<63:
		return 0, errors.New(`want a size such as "512MiB" or "2GB"`)
	case bytes > 0 && bytes < 1e6:
		return 0, errors.New(`that is less than a megabyte; give a unit, as in "512MiB"`)
	default:
		return int64(bytes), nil
	}
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(strings.TrimSuffix(text, ".0"))
	if err != nil || n < 0 {
		return 0, errors.New("want a whole number, 0 or more, in digits only")
	}
	return n, nil
}

// fractions holds the divisors of a percentage and of Kubernetes' "500m" CPUs.
var fractions = map[string]float64{"": 1, "%": 100, "m": 1000}

func parseNumber(text string) (float64, error) {
	number, unit, ok := splitQuantity(text)
	divisor, known := fractions[unit]
	if !ok || !known {
		return 0, errors.New(`want a number such as 0.8 or "80%"`)
	}
	return number / divisor, nil
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, errors.New("want true or false")
}
