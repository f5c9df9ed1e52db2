package differential_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Facts are a world after a step: its keys without the prefix, the events of that step, and the step's answer.
// A hash has a fact for each field, such as "a:1 atm".
type facts map[string]string

func (f facts) namesNotAsIn(other facts) []string {
	var names []string
	for name, value := range f {
		if theirs, ok := other[name]; !ok || theirs != value {
			names = append(names, name)
		}
	}
	return names
}

func (f facts) linesNotIn(other facts) []string {
	lines := f.namesNotAsIn(other)
	for i, name := range lines {
		lines[i] += " = " + f[name]
	}
	slices.Sort(lines)
	return lines
}

// ids lists the members of a list, set or sorted set.
func (f facts) ids(key string) []string {
	var ids []string
	for member := range strings.SplitSeq(f[key], ", ") {
		if id, _, _ := strings.Cut(member, " @ "); id != "" {
			ids = append(ids, id)
		}
	}
	return ids
}

// claimable tells whether the queue has a ready job, and is neither paused nor at its global concurrency.
func (f facts) claimable(queue string) bool {
	limit, err := strconv.Atoi(f[queue+":meta concurrency"])
	full := err == nil && len(f.ids(queue+":active")) >= limit
	return f[queue+":wait"]+f[queue+":prioritized"] != "" && f[queue+":meta paused"] == "" && !full
}

// sight is what a world's earlier steps have left for reading the next.
type sight struct {
	lastEvent map[string]string
	// known has the facts of each line of the last dump. Most keys do not change in a step.
	known map[string]facts
	uuids []string
}

var (
	timeText  = regexp.MustCompile(`\b1\d{12}\b`)
	delayText = regexp.MustCompile(`"delay":\d+,`)
	uuidText  = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
)

func (w *world) observe(c clock, a answer) facts {
	all := facts{}
	// The answer comes first, as it has new random ids in an order that every world shares.
	all["answer"] = w.plain(c, canonical(string(a.Result)))
	if a.Refusal != "" {
		all["answer"] = "refused"
	}
	if a.Holding != nil {
		all["holding"] = w.plain(c, strings.Join(a.Holding, " "))
	}

	if w.seen.lastEvent == nil {
		w.seen.lastEvent = map[string]string{}
	}
	after, _ := json.Marshal(w.seen.lastEvent) // Strings always encode.
	known := map[string]facts{}
	for line := range strings.Lines(w.script("dump", after)) {
		if known[line] = w.seen.known[line]; known[line] == nil {
			known[line] = w.read(c, line)
		}
		maps.Copy(all, known[line])
	}
	w.seen.known = known
	return all
}

// read turns one line of a dump into facts.
func (w *world) read(c clock, line string) facts {
	var row []string
	if err := json.Unmarshal([]byte(line), &row); err != nil {
		w.t.Fatalf("read %s: %v", line, err)
	}
	key, kind, hoursLeft, items := strings.TrimPrefix(row[0], w.prefix+":"), row[1], row[2], row[3:]
	f := facts{}
	note := func(name, value string) { f[w.plain(c, name)] = w.plain(c, value) }
	if hoursLeft != "" {
		note(key+" expires", hoursLeft+"h")
	}
	var parts []string
	switch kind {
	case "hash":
		for pair := range slices.Chunk(items, 2) {
			if pair[0] == "opts" || pair[0] == "parent" {
				pair[1] = canonical(pair[1])
			}
			if slices.Contains(items, "rjk") {
				pair[1] = withoutDelay(pair[0], pair[1])
			}
			note(key+" "+pair[0], pair[1])
		}
		return f
	case "stream":
		for entry := range slices.Chunk(items, 2) {
			w.seen.lastEvent[row[0]] = entry[0]
			parts = append(parts, strings.TrimPrefix(entry[1], "event "))
		}
		if len(parts) > 0 {
			note(key, strings.Join(parts, "; "))
		}
		return f
	case "zset":
		parts = rank(c, key, items)
	case "set":
		for _, member := range items {
			parts = append(parts, w.plain(c, member))
		}
		slices.Sort(parts)
	default:
		parts = items
	}
	if strings.HasSuffix(key, ":lock") {
		parts = []string{"a token"}
	}
	note(key, strings.Join(parts, ", "))
	return f
}

// withoutDelay hides the delay of a scheduler's job, which counts from the instant of its making to a fixed time.
func withoutDelay(field, value string) string {
	if field == "delay" && value != "0" {
		return "until its time"
	}
	return delayText.ReplaceAllString(value, "")
}

// rank lists a sorted set as "member @ score".
func rank(c clock, key string, items []string) []string {
	type member struct{ name, score string }
	var members []member
	name := key[strings.LastIndexByte(key, ':')+1:]
	for pair := range slices.Chunk(items, 2) {
		float, _ := strconv.ParseFloat(pair[1], 64)
		score := int64(float)
		switch {
		case name == "prioritized":
			pair[1] = fmt.Sprintf("%d#%d", score>>32, score&(1<<32-1))
		case name == "delayed":
			pair[1] = c.name(score >> 12)
		case score != 0:
			pair[1] = c.name(score)
		}
		members = append(members, member{pair[0], pair[1]})
	}
	if name != "prioritized" && name != "delayed" {
		// Whether two jobs of one step got the same millisecond is chance, and here it decides their order.
		slices.SortFunc(members, func(a, b member) int {
			return cmp.Or(cmp.Compare(a.score, b.score), cmp.Compare(a.name, b.name))
		})
	}
	var parts []string
	for _, m := range members {
		parts = append(parts, m.name+" @ "+m.score)
	}
	return parts
}

// plain replaces what is particular to a world: its prefix, its times and its random ids.
func (w *world) plain(c clock, text string) string {
	text = strings.ReplaceAll(text, w.prefix, "$P")
	if len(text) < 13 {
		return text
	}
	text = uuidText.ReplaceAllStringFunc(text, func(id string) string {
		if !slices.Contains(w.seen.uuids, id) {
			w.seen.uuids = append(w.seen.uuids, id)
		}
		return fmt.Sprint("uuid", slices.Index(w.seen.uuids, id))
	})
	return timeText.ReplaceAllStringFunc(text, func(digits string) string {
		ms, _ := strconv.ParseInt(digits, 10, 64)
		return c.name(ms)
	})
}

// canonical sorts the keys of JSON objects. Text that is not JSON stays as it is.
func canonical(text string) string {
	var v any
	if json.Unmarshal([]byte(cmp.Or(text, "null")), &v) != nil {
		return text
	}
	sorted, _ := json.Marshal(v) // It was JSON before.
	return string(sorted)
}

// compact writes JSON as JSON.stringify would.
func compact(text json.RawMessage) json.RawMessage {
	var b bytes.Buffer
	if json.Compact(&b, text) != nil {
		return text
	}
	return b.Bytes()
}
