// Package cron reads BullMQ's cron dialect and finds the next time that a pattern matches.
//
// The dialect is that of the npm package cron-parser. Go's cron libraries differ from it in their day fields and at
// clock changes, and a Go and a Node worker that share a scheduler have to agree on every run.
package cron

import (
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"
	"time"
)

const maxPatternLength = 1024

// Options says how to read a pattern.
type Options struct {
	// V5 follows BullMQ 5 where the two majors give one pattern different meanings. Whatever only one of them accepts
	// is accepted either way.
	V5 bool
	// Seed decides what H stands for. The same seed always gives the same times.
	Seed string
}

// Schedule is a parsed pattern.
type Schedule struct {
	second, minute, hour, day, month, weekday field
	nthWeekday                                int // the 2 of "1#2", or 0
	v5                                        bool
}

// field is the set of values that one part of a pattern allows.
type field struct {
	values uint64 // bit n stands for the value n
	last   uint64 // bit n stands for "nL" among weekdays, bit 0 for "L" among days
	count  int    // how many values were listed, repeats included
	star   bool   // written as a lone * or ?
}

func (f *field) has(n int) bool { return f.values>>n&1 == 1 }

func (f *field) add(n int) {
	f.values |= 1 << n
	f.count++
}

// unit describes one of the six fields.
type unit struct {
	name     string
	min, max int
	hashMax  int      // the highest value of a bare H
	names    []string // of min, min+1 and so on
}

var (
	seconds  = &unit{name: "second", max: 59, hashMax: 59}
	minutes  = &unit{name: "minute", max: 59, hashMax: 59}
	hours    = &unit{name: "hour", max: 23, hashMax: 23}
	days     = &unit{name: "day of month", min: 1, max: 31, hashMax: 28}
	months   = &unit{name: "month", min: 1, max: 12, hashMax: 12, names: strings.Fields("jan feb mar apr may jun jul aug sep oct nov dec")}
	weekdays = &unit{name: "day of week", max: 7, hashMax: 6, names: strings.Fields("sun mon tue wed thu fri sat")}
)

var macros = map[string]string{
	"@yearly":   "0 0 1 1 *",
	"@annually": "0 0 1 1 *",
	"@monthly":  "0 0 1 * *",
	"@weekly":   "0 0 * * 0",
	"@weekdays": "0 0 * * 1-5",
	"@weekends": "0 0 * * 0,6",
	"@daily":    "0 0 * * *",
	"@hourly":   "0 * * * *",
	"@minutely": "* * * * *",
	"@secondly": "* * * * * *",
}

// Parse reads a pattern of five fields, or six with seconds first. As in BullMQ, a shorter one is taken to lack its
// first fields. A pattern that can never match, such as February 30, is an error.
func Parse(pattern string, opts Options) (*Schedule, error) {
	if len(pattern) > maxPatternLength {
		return nil, fmt.Errorf("cron pattern is longer than %d bytes", maxPatternLength)
	}
	s := &Schedule{v5: opts.V5}
	if err := s.parse(pattern, opts); err != nil {
		return nil, fmt.Errorf("cron pattern %q: %w", pattern, err)
	}
	return s, nil
}

func (s *Schedule) parse(pattern string, opts Options) error {
	if expanded, ok := macros[pattern]; ok {
		pattern = expanded
	} else if strings.HasPrefix(pattern, "@") {
		return errors.New("unknown macro")
	}
	texts := strings.Fields(pattern)
	if len(texts) == 0 || len(texts) > 6 {
		return fmt.Errorf("has %d fields, want 5, or 6 with seconds first", len(texts))
	}
	texts = append([]string{"0", "*", "*", "*", "*"}[:6-len(texts)], texts...)

	var err error
	if texts[5], s.nthWeekday, err = cutOccurrence(texts[5]); err != nil {
		return fmt.Errorf("%s: %w", weekdays.name, err)
	}
	fields := []*field{&s.second, &s.minute, &s.hour, &s.day, &s.month, &s.weekday}
	for i, u := range []*unit{seconds, minutes, hours, days, months, weekdays} {
		p := fieldParser{field: fields[i], unit: u, opts: opts}
		p.star = s.isStar(texts[i], u)
		for item := range strings.SplitSeq(texts[i], ",") {
			if err := p.item(item); err != nil {
				return fmt.Errorf("%s: %w", u.name, err)
			}
		}
	}
	if _, ok := s.Next(time.Unix(0, 0).UTC()); !ok {
		return errors.New("matches no date")
	}
	return nil
}

func (s *Schedule) isStar(text string, u *unit) bool {
	return isWildcard(text) && (u != weekdays || s.nthWeekday == 0)
}

func isWildcard(text string) bool { return text == "*" || text == "?" }

// cutOccurrence splits "1#2", the second Monday of the month, into "1" and 2.
func cutOccurrence(text string) (string, int, error) {
	weekday, nth, ok := strings.Cut(text, "#")
	if !ok {
		return text, 0, nil
	}
	if strings.ContainsAny(weekday, ",-/L") {
		return "", 0, fmt.Errorf("%q: # needs a single day before it", text)
	}
	n, err := number(nth, 1, 5)
	return weekday, n, err
}

type fieldParser struct {
	*field
	unit *unit
	opts Options
}

// item adds one entry of a comma-separated list.
func (p fieldParser) item(text string) error {
	if p.unit == days && text == "L" {
		p.last, p.count = 1, p.count+1
		return nil
	}
	if weekday, ok := strings.CutSuffix(text, "L"); ok && p.unit == weekdays {
		if weekday == "" {
			return errors.New(`an L needs a day before it, as in "5L"`)
		}
		n, err := p.value(weekday)
		p.last, p.count = p.last|1<<(n%7), p.count+1
		return err
	}

	span, stepText, stepped := strings.Cut(text, "/")
	step := 1
	if stepped {
		var err error
		if step, err = number(stepText, 1, 1<<30); err != nil {
			return fmt.Errorf("step: %w", err)
		}
	}
	first, last, err := p.span(span, step, stepped)
	if err != nil {
		return err
	}
	for n := first; n <= last; n += step {
		p.add(n)
	}
	if p.unit == weekdays && last == 7 {
		p.addSunday(first, step)
	}
	return nil
}

// addSunday adds day 0 for a range that ends on day 7. BullMQ 5 does so even if the step jumps over day 7.
func (p fieldParser) addSunday(first, step int) {
	switch {
	case first == 7:
		p.values |= 1
	case first > 0 && (p.opts.V5 || (7-first)%step == 0):
		p.add(0)
	}
}

// span returns the ends of what stands before a step.
func (p fieldParser) span(text string, step int, stepped bool) (first, last int, err error) {
	switch {
	case isWildcard(text):
		return p.unit.min, p.unit.max, nil
	case strings.HasPrefix(text, "H"):
		return p.hashedSpan(text, step, stepped)
	case strings.Contains(text, "-"):
		return p.between(text)
	}
	first, err = p.value(text)
	if stepped {
		return first, p.unit.max, err
	}
	return first, first, err
}

func (p fieldParser) between(text string) (first, last int, err error) {
	from, to, _ := strings.Cut(text, "-")
	if first, err = p.value(from); err != nil {
		return 0, 0, err
	}
	if last, err = p.value(to); err != nil {
		return 0, 0, err
	}
	if first > last {
		return 0, 0, fmt.Errorf("range %q runs backwards", text)
	}
	return first, last, nil
}

// hashedSpan reads "H" or "H(a-b)": one value, or with a step the start of a series, that depends only on the seed.
func (p fieldParser) hashedSpan(text string, step int, stepped bool) (first, last int, err error) {
	first, last = p.unit.min, p.unit.hashMax
	if stepped && p.unit == days {
		last = days.max
	}
	if text != "H" {
		if first, last, err = p.hashBounds(text); err != nil {
			return 0, 0, err
		}
	}
	h := fnv.New32a()
	_, _ = h.Write([]byte(p.unit.name + p.opts.Seed)) // a hash never fails
	pick := int(h.Sum32() >> 1)
	if stepped {
		return first + pick%min(step, last-first+1), last, nil
	}
	first += pick % (last - first + 1)
	return first, first, nil
}

// hashBounds reads "H(a-b)". BullMQ cuts a range that is too wide down to the field's own.
func (p fieldParser) hashBounds(text string) (first, last int, err error) {
	inner, opened := strings.CutPrefix(text, "H(")
	inner, closed := strings.CutSuffix(inner, ")")
	if !opened || !closed {
		return 0, 0, fmt.Errorf(`%q is neither "H" nor like "H(0-29)"`, text)
	}
	if first, last, err = (fieldParser{unit: &unit{max: 1 << 30}}).between(inner); err != nil {
		return 0, 0, err
	}
	first, last = max(first, p.unit.min), min(last, p.unit.max)
	if first > last {
		return 0, 0, fmt.Errorf("%q is outside %d to %d", text, p.unit.min, p.unit.max)
	}
	return first, last, nil
}

func (p fieldParser) value(text string) (int, error) {
	if i := slices.Index(p.unit.names, strings.ToLower(text)); i >= 0 {
		return p.unit.min + i, nil
	}
	return number(text, p.unit.min, p.unit.max)
}

func number(text string, lowest, highest int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || strings.ContainsAny(text, "+-") || n < lowest || n > highest {
		return 0, fmt.Errorf("%q is not a number from %d to %d", text, lowest, highest)
	}
	return n, nil
}
