-- Which group a job belongs to. The group '' stands for the jobs that have none.

local MAX_GROUP_BYTES = 256
local OPTION_PATH = {'group', 'id'}

-- groupName replaces a long id by its digest, because the index repeats the name for each job.
local function groupName(id)
  return #id <= MAX_GROUP_BYTES and id or 'sha1:' .. redis.sha1hex(id)
end

local function splitPath(by)
  local path = {}
  for name in string.gmatch(by, '[^.]+') do path[#path + 1] = name end
  return path
end

local function decodeJSON(json)
  local ok, value = pcall(cjson.decode, json)
  if ok then return value end
  -- JavaScript escapes the half of an emoji that is left when text is cut, and cjson refuses that.
  local mended, halves = string.gsub(json, '\\u[dD][89a-fA-F]%x%x', '\\ufffd')
  if halves > 0 then ok, value = pcall(cjson.decode, mended) end
  return ok and value or nil
end

local function follow(value, path)
  for i = 1, #path do
    if type(value) ~= 'table' then return nil end
    local name = path[i]
    value = value[name] or (find(name, '^%d+$') and value[tonumber(name) + 1])
  end
  return value
end

-- quoteNumbers turns the numbers in an object's members into strings, so that they keep all their digits.
local function quoteNumbers(json)
  local plain = string.gsub(json, '\\([\\"])', {['\\'] = '\\u005c', ['"'] = '\\u0022'})
  return (string.gsub(plain, '("[^"]*"%s*:?%s*)([%-%d.eE+]*)', function(before, digits)
    return digits == '' and before or before .. '"' .. digits .. '"'
  end))
end

-- idAt returns the string or the number at a path in JSON text, as a string, or nil.
local function idAt(json, path)
  local value = follow(decodeJSON(json), path)
  if type(value) == 'number' then
    if value % 1 == 0 and math.abs(value) < 9007199254740992 then return text(value) end
    local exact = follow(decodeJSON(quoteNumbers(json)), path)
    value = type(exact) == 'string' and exact or string.format('%.17g', value)
  end
  return type(value) == 'string' and value ~= '' and value or nil
end

local VALUE_PATTERNS = {['{'] = '^%b{}', ['['] = '^%b[]', ['"'] = '^"[^"]*"'}

-- cutAround shortens a JSON object to its members up to the one of a name, or from that one on, whichever is less. It
-- may take a nested member for that one, or mistake its end. Then the result is not JSON, or lacks the member.
local function cutAround(json, name)
  local first, colon = find(json, '"' .. name .. '":', 1, true)
  if not first then return nil end
  if first > #json / 2 then return sub(json, first - 1, first - 1) == ',' and '{' .. sub(json, first) end
  local _, last = find(json, VALUE_PATTERNS[sub(json, colon + 1, colon + 1)] or '^[^,}]+', colon + 1)
  return last and sub(json, 1, last) .. '}'
end

-- groupInOptions takes a job's opts, and returns its group or nil.
local function groupInOptions(opts)
  local id = opts and find(opts, '"group"', 1, true) and (idAt(opts, OPTION_PATH) or idAt(opts, {'group'}))
  return id and groupName(id) or nil
end

-- groupInData does not search data that is over the limit. Decoding is most of what sorting costs, so it first tries a
-- part of the data.
local function groupInData(data, path, dataLimit)
  if not data or #data > dataLimit then return '' end
  local part = #data > 256 and cutAround(data, path[1])
  return groupName(part and idAt(part, path) or idAt(data, path) or '')
end
