package embedded_test

import (
	"bytes"
	"math"
	"strings"
	"testing"

	"github.com/vmihailenco/msgpack/v5"
)

const repack = "return cmsgpack.pack(cmsgpack.unpack(ARGV[1]))"

// pack writes each number in its shortest form, as Redis does.
func pack(t *testing.T, value any) string {
	t.Helper()
	var b bytes.Buffer
	enc := msgpack.NewEncoder(&b)
	enc.UseCompactInts(true)
	if err := enc.Encode(value); err != nil {
		t.Fatal(err)
	}
	return b.String()
}

func TestMsgpackRoundTrips(t *testing.T) {
	rdb := start(t)
	numbers := []any{0.5, -1798175688840.25, 1e300, math.SmallestNonzeroFloat64, math.Inf(1), math.Inf(-1)}
	for bits := range 54 {
		n := int64(1) << bits
		numbers = append(numbers, n, n-1, -n, 1-n)
	}
	var texts []string
	for _, n := range []int{0, 1, 31, 32, 255, 256, 65535, 65536, 2 << 20} {
		texts = append(texts, strings.Repeat("\x00\xff\r\n", n/4+1)[:n])
	}
	for name, value := range map[string]any{
		"numbers": numbers,
		"strings": texts,
		"nil":     nil,
		"nested":  []any{true, false, []any{}, []any{[]any{"a", 1}}, map[string]any{"k": map[string]any{"n": false}}},
		"long":    make([]int, 6000),
	} {
		want := pack(t, value)
		if got, err := rdb.Eval(t.Context(), repack, nil, want).Text(); got != want {
			t.Errorf("%s: got %.80q, %v, want %.80q", name, got, err, want)
		}
	}
}

func TestMsgpackReadsWideForms(t *testing.T) {
	rdb := start(t)
	for packed, value := range map[string]any{
		"\xd3\xff\xff\xff\xff\xff\xff\xff\xfd": -3,
		"\xcb\x42\x7a\x2a\xb8\xb2\x88\x00\x00": int64(math.Float64frombits(0x427a2ab8b2880000)),
		"\xca\xbf\xc0\x00\x00":                 -1.5,
		"\xde\x00\x02\xa1a\xc0\xa1b\x01":       map[string]int{"b": 1},
		"\x92\xc0\x03":                         map[int]int{2: 3},
	} {
		got, err := rdb.Eval(t.Context(), repack, nil, packed).Text()
		if want := pack(t, value); got != want {
			t.Errorf("%q: got %q, %v, want %q", packed, got, err, want)
		}
	}
	for _, bad := range []string{"\xc4\x01a", "\xc1", "\xa5abc", "\x92\x01", "\xcd\x01"} {
		if got, err := rdb.Eval(t.Context(), repack, nil, bad).Text(); err == nil {
			t.Errorf("%q: got %q, want an error", bad, got)
		}
	}
}

func TestLuaBehavesLikeRedis(t *testing.T) {
	rdb := start(t)
	for _, claim := range []string{
		"tonumber('2e+12') == 2000000000000",
		"tonumber('ff', 16) == 255 and tonumber('x') == nil and tonumber(false) == nil and tonumber(nil) == nil",
		"not pcall(cjson.decode, '{')",
		"cjson.encode({}) == '{}' and cjson.decode(cjson.encode({a = 1})).a == 1",
		"rawget(_G, 'dofile') == nil",
		"string.find(select(2, pcall(function()\nerror('x') end)), ':2:') ~= nil",
	} {
		if ok, err := rdb.Eval(t.Context(), "return "+claim, nil).Bool(); !ok {
			t.Errorf("%s does not hold: %v", claim, err)
		}
	}
}
