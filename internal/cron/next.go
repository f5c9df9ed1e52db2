package cron

import (
	"math/bits"
	"time"
)

// horizonYears bounds a search. The rarest date, a given weekday on February 29, can be 40 years away.
const horizonYears = 41

const (
	secondsPerDay = 24 * 60 * 60
	allHours      = 1<<24 - 1
)

// Next returns the first match after the given time, on the clocks of that time's location.
//
// A pattern that allows every hour just follows the clock through a change. For any other, a time that a change skips
// runs that much later (02:30 becomes 03:30), and a time that a change repeats runs only the first time.
func (s *Schedule) Next(after time.Time) (time.Time, bool) {
	zone := after.Location()
	from := after.Unix() + 1
	horizon := after.AddDate(horizonYears, 0, 0).Unix()
	for from < horizon {
		p := periodAt(from, zone)
		if at, ok := s.nextInPeriod(p, from, min(p.end, horizon)); ok {
			return time.Unix(at, 0).In(zone), true
		}
		from = p.end
	}
	return time.Time{}, false
}

// period is a stretch of Unix time during which a zone's clocks do not change.
type period struct {
	start, end int64
	offset     int64 // of the clocks from UTC
	jump       int64 // how far they went forward at start
}

func periodAt(at int64, zone *time.Location) period {
	t := time.Unix(at, 0).In(zone)
	_, offset := t.Zone()
	start, end := t.ZoneBounds()
	_, before := start.Add(-time.Second).In(zone).Zone()
	p := period{start: start.Unix(), end: end.Unix(), offset: int64(offset), jump: int64(offset - before)}
	switch {
	case end.IsZero():
		p.end = 1<<63 - 1
	case p.end <= at:
		// ZoneBounds gives a leap year 365 days when it works from a zone's rule and not its table.
		p.end += secondsPerDay
	}
	return p
}

func (s *Schedule) nextInPeriod(p period, from, until int64) (int64, bool) {
	everyHour := s.hour.values == allHours
	if p.jump < 0 && !everyHour {
		from = max(from, p.start-p.jump)
	}
	at, ok := s.firstMatch(from, until, p.offset)
	if p.jump > 0 && !everyHour && from == p.start {
		// Reading the clock as if it had not jumped finds the skipped times.
		if skipped, found := s.firstMatch(from, from+p.jump, p.offset-p.jump); found && (!ok || skipped < at) {
			return skipped, true
		}
	}
	return at, ok
}

// firstMatch searches from one Unix time up to another, on a clock that is offset seconds ahead of UTC.
func (s *Schedule) firstMatch(from, until, offset int64) (int64, bool) {
	for at := from; at < until; {
		clock := time.Unix(at+offset, 0).UTC()
		wait := s.secondsToSkip(clock)
		if wait == 0 {
			return at, true
		}
		at += int64(wait)
	}
	return 0, false
}

// secondsToSkip returns 0 if the clock matches, and otherwise a time within which it cannot.
func (s *Schedule) secondsToSkip(clock time.Time) int {
	hour, minute, second := clock.Clock()
	switch {
	case !s.matchesDate(clock):
		return secondsPerDay - hour*3600 - minute*60 - second
	case !s.hour.has(hour):
		return s.hour.distance(hour, 24)*3600 - minute*60 - second
	case !s.minute.has(minute):
		return s.minute.distance(minute, 60)*60 - second
	}
	return s.second.distance(second, 60)
}

// distance returns how far it is from n up to an allowed value, or up to end if none is left.
func (f *field) distance(n, end int) int {
	return min(bits.TrailingZeros64(f.values>>n), end-n)
}

func (s *Schedule) matchesDate(date time.Time) bool {
	year, month, day := date.Date()
	if !s.month.has(int(month)) {
		return false
	}
	daysLeft := daysIn(year, month) - day
	weekday := int(date.Weekday())
	isNth := s.nthWeekday == 0 || s.nthWeekday == (day+6)/7
	byDay := s.day.has(day) || (s.day.last != 0 && daysLeft == 0)
	byWeekday := (s.weekday.has(weekday) && isNth) || (s.weekday.last>>weekday&1 == 1 && daysLeft < 7)

	anyDay, anyWeekday := s.day.star, s.weekday.star
	if s.v5 {
		// BullMQ 5 applies # to both day fields, and takes a field for * when it lists enough values.
		if !isNth {
			return false
		}
		anyDay, anyWeekday = s.listsWholeMonth(month), s.weekday.count == 8
	}
	switch {
	case anyWeekday:
		return byDay
	case anyDay:
		return byWeekday
	}
	return byDay || byWeekday
}

func (s *Schedule) listsWholeMonth(month time.Month) bool {
	const leapYear = 2000
	length, listed := daysIn(leapYear, month), s.day.count
	if s.month.count == 1 {
		listed -= bits.OnesCount64(s.day.values >> (length + 1))
	}
	return listed >= length
}

func daysIn(year int, month time.Month) int {
	return time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
}
