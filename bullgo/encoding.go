package bullgo

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"
)

// encodeJSON writes JSON as Node does, without escaping HTML. A [json.RawMessage] is checked and kept byte for byte.
func encodeJSON(v any) ([]byte, error) {
	if raw, ok := v.(json.RawMessage); ok && len(raw) > 0 {
		if !json.Valid(raw) {
			return nil, errors.New("the json.RawMessage is not valid JSON")
		}
		return raw, nil
	}
	var out bytes.Buffer
	enc := json.NewEncoder(&out)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		return nil, err
	}
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), nil
}

// encodeWithin is encodeJSON for a value that has a limit, which setting names.
func encodeWithin(v any, limit int, setting string) (string, error) {
	encoded, err := encodeJSON(v)
	if err != nil {
		return "", err
	}
	return string(encoded), checkSize(len(encoded), limit, setting)
}

func checkSize(size, limit int, setting string) error {
	if size > limit {
		return fmt.Errorf("%d bytes are more than the %d that %s allows", size, limit, setting)
	}
	return nil
}

// clip cuts text to about limit bytes and makes it valid UTF-8.
func clip(text string, limit int) string {
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit], "") + "… (cut)"
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

// parseStored reads a number that JavaScript or Lua wrote, so it may have a fraction or an exponent.
func parseStored(text string) (int64, bool) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n, true
	}
	f, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
		return 0, false
	}
	return int64(max(min(f, 1<<62), -(1 << 62))), true
}

// looseInt also reads what JavaScript would take for a number, such as "3" from an environment variable.
type looseInt int64

func (n *looseInt) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	parsed, ok := parseStored(strings.Trim(string(data), `"`))
	if !ok {
		return &json.UnmarshalTypeError{Value: clip(string(data), 40), Type: reflect.TypeFor[int]()}
	}
	*n = looseInt(parsed)
	return nil
}

// maxDuration is about 146 years. Longer times are cut to it, so that sums cannot overflow.
const maxDuration = time.Duration(math.MaxInt64 / 2)

func (n looseInt) duration() time.Duration {
	const most = looseInt(maxDuration / time.Millisecond)
	return time.Duration(max(min(n, most), -most)) * time.Millisecond
}

// millis rounds up, so that a short time does not become none.
func millis(d time.Duration) looseInt {
	return looseInt((min(d, maxDuration) + time.Millisecond - 1) / time.Millisecond)
}

// looseString also reads a number.
type looseString string

func (s *looseString) UnmarshalJSON(data []byte) error {
	if _, ok := parseStored(string(data)); ok {
		*s = looseString(data)
		return nil
	}
	return json.Unmarshal(data, (*string)(s))
}
