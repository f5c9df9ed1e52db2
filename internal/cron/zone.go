package cron

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // A worker in an image without zone files must not end a series.
)

var (
	fixedOffset = regexp.MustCompile(`^(?:utc)?([+-])([01]?\d|2[0-3])(?::?([0-5]\d))?$`)
	zoneWord    = regexp.MustCompile(`[a-z]+`)
)

// Zone returns the time zone that BullMQ knows by this name: an IANA name, an offset such as "UTC+5:30" or "-08:00",
// or, for an empty name, this machine's zone.
func Zone(name string) (*time.Location, error) {
	lower := strings.ToLower(name)
	switch lower {
	case "", "local", "system", "default":
		return time.Local, nil
	}
	if m := fixedOffset.FindStringSubmatch(lower); m != nil {
		hour, _ := strconv.Atoi(m[1] + m[2])
		minute, _ := strconv.Atoi(m[1] + "0" + m[3])
		return time.FixedZone(name, hour*3600+minute*60), nil
	}
	// Node ignores the case of a name and Go does not, so try the usual spellings.
	for _, spelling := range []string{name, zoneWord.ReplaceAllStringFunc(lower, capitalize), strings.ToUpper(name)} {
		if zone, err := time.LoadLocation(spelling); err == nil {
			return zone, nil
		}
	}
	return nil, fmt.Errorf("unknown time zone %q: want a name such as \"Europe/Paris\"", name)
}

func capitalize(word string) string {
	switch word {
	case "us", "utc", "gmt":
		return strings.ToUpper(word)
	case "au", "es", "of":
		return word
	}
	return strings.ToUpper(word[:1]) + word[1:]
}
