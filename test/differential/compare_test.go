package differential_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"
)

// TestComparisonCanFail damages one world behind the story's back, in each kind of thing that is compared, and also
// next to what the allowances hide.
func TestComparisonCanFail(t *testing.T) {
	t.Parallel()
	for shows, damage := range map[string]string{
		"a:1 atm = 2":              `redis hincrby 1 atm 1`,
		"a:1 extra = 1":            `redis hset 1 extra 1`,
		"a:1 finishedOn = step 6+": `redis hincrby 1 finishedOn 1h`,
		"a:1 stacktrace = [other]": `redis hset 1 stacktrace "[\"Error: other\"]"`,
		"a:2 opts = ":              `redis hset 2 opts "{\"attempts\":0,\"lifo\":true}"`,
		"a:wait = 2, 3":            `redis rpoplpush wait "$P:a:wait"`,
		"a:prioritized = 4 @ 1#2":  `redis zincrby prioritized 1 4`,
		"a:delayed = 5 @ step 2+3": `redis zincrby delayed 8192h 5`,
		"a:de:d expires = 2h":      `redis pexpire "de:d" 2h`,
		"a:events = drained":       `redis xadd events "*" event drained`,
		"a:marker = 0":             `redis zadd marker 0 0`,
		"a:stray = 1":              `redis set stray 1`,
	} {
		t.Run(shows, func(t *testing.T) {
			t.Parallel()
			p := newPlay(t, 6, producer)
			err := p.all("add", "bulk {} {} {priority: 1} {delay: 1h, deduplication: {id: d, ttl: 1h}}",
				"counts", "worker", "take", "end 1 {error: boom}")
			if err != nil {
				t.Fatal(err)
			}
			p.mixed[0].do(parseStep(t, damage, p.mixed[0].prefix), nil)

			d, ok := errors.AsType[*difference](p.step("counts"))
			if !ok || len(d.mixed) != 1 || !strings.HasPrefix(d.mixed[0], shows) {
				t.Errorf("want one difference, %q; got %v", shows, d)
			}
		})
	}
}

func TestMissingMarkerIsNotAllowed(t *testing.T) {
	for key, marker := range map[string]string{"a:wait": "0 @ 0", "a:delayed": "1 @ step 1+1h"} {
		node, mixed := facts{key: "7 @ step 1+1h", "a:marker": marker}, facts{key: "7 @ step 1+1h"}
		allowMarkers(scene{node, mixed, []string{"a:marker"}, step{Op: "add"}, producer, 6})
		if node["a:marker"] == mixed["a:marker"] {
			t.Errorf("with a job in %s, Go may leave out the marker %s", key, marker)
		}
	}
}

// TestJitter compares ranges, as the delays themselves are random.
func TestJitter(t *testing.T) {
	t.Parallel()
	const jobs = 40
	var plans []string
	for id := range jobs {
		plans = append(plans, `"`+strconv.Itoa(id+1)+`": {error: boom}`)
	}
	p := newPlay(t, 6, worker)
	err := p.all("bulk"+strings.Repeat(" {attempts: 2, backoff: {type: exponential, delay: 4h, jitter: 0.25}}", jobs),
		"worker {concurrency: 40}", "take")
	if err != nil {
		t.Fatal(err)
	}
	p.act("batch " + object(plans...))

	for _, w := range p.worlds() {
		var low, high int
		for id := range jobs {
			switch delay, _ := w.rdb.HGet(t.Context(), w.prefix+":a:"+strconv.Itoa(id+1), "delay").Int64(); {
			case delay < 3*hour || delay > 4*hour:
				t.Errorf("with Go as %q, a delay is %v; want 3h to 4h", w.role, millis(delay))
			case delay < 7*hour/2:
				low++
			default:
				high++
			}
		}
		if low == 0 || high == 0 {
			t.Errorf("with Go as %q, %d delays are in the lower half of the range and %d in the upper", w.role, low, high)
		}
	}
}
