-- Scripts are checked as Redis sees them, with their includes in place: `make lint` assembles them first.
std = "lua51"
read_globals = { "redis", "cjson", "cmsgpack", "KEYS", "ARGV" }
max_line_length = 120
-- An include offers several functions and values, and a script uses some of them.
ignore = { "211" }
