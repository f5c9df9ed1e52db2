package main

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/bullgo/runtime/bullgo"
)

func TestDurationsAsTyped(t *testing.T) {
	for text, want := range map[string]string{
		"30s": "30s", "1h 30m": "1h30m", "7d": "168h", "1.5d": "36h", "1d12h": "36h", "0": "0", "250ms": "250ms", "600s": "10m",
	} {
		if d, err := parseDuration(text); err != nil || formatDuration(d) != want {
			t.Errorf("%q is %v, %v; want %s", text, d, err, want)
		}
	}
	for text, hint := range map[string]string{
		"30000": "write 30s", "30": "30s or 30ms", "3600000": "write 1h",
		"": "such as", "-5s": "not negative", "soon": "such as", "1d5": "such as", "999999d": "such as", "100000d2000000h": "such as",
	} {
		if d, err := parseDuration(text); err == nil || !strings.Contains(err.Error(), hint) {
			t.Errorf("%q is %v, %v; want an error with %q", text, d, err, hint)
		}
	}
}

func TestRates(t *testing.T) {
	for text, want := range map[string]bullgo.Limiter{
		"10/s": {Max: 10, Duration: time.Second}, "500/15m": {Max: 500, Duration: 15 * time.Minute},
	} {
		if got, err := parseRate(text); err != nil || *got != want {
			t.Errorf("%q is %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"10", "0/s", "10/1000", "10/0", "x/s"} {
		if got, err := parseRate(text); err == nil {
			t.Errorf("%q is %v", text, got)
		}
	}
}

func TestRetentionRules(t *testing.T) {
	for text, want := range map[string]string{
		"all": "false", "none": "true", "100": "100", "1h": `{"age":3600}`, "1000, 1d": `{"age":86400,"count":1000}`,
	} {
		rule, err := parseRetention(text)
		if got, _ := json.Marshal(rule); err != nil || string(got) != want {
			t.Errorf("%q is %s, %v; want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", "true", "-1", "1,2", "1h,2h"} {
		if _, err := parseRetention(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
