-- Runs before every script, and makes miniredis's Lua more like Redis's.
-- It is joined into one line, so a comment must have its line to itself.
local byte, char, sub = string.byte, string.char, string.sub
local floor, huge = math.floor, math.huge

-- Decoding. Each reader takes the text and a position, and returns a value and the position after it.

local function readUnsigned(s, at, size, start)
  local n = start or 0
  for i = at, at + size - 1 do
    n = n * 256 + byte(s, i)
  end
  return n, at + size
end

-- Starting from the sign keeps a small negative number exact, however wide it was written.
local function readSigned(s, at, size)
  return readUnsigned(s, at, size, byte(s, at) >= 128 and -1 or 0)
end

local function readFloat(s, at, size)
  local exponentBits = size == 4 and 8 or 11
  local fractionBits = size * 8 - 1 - exponentBits
  local head = readUnsigned(s, at, 2)
  local sign = head >= 32768 and -1 or 1
  local split = 2 ^ (15 - exponentBits)
  local exponent = floor(head % 32768 / split)
  local fraction = head % split * 256 ^ (size - 2) + readUnsigned(s, at + 2, size - 2)
  if exponent == 2 ^ exponentBits - 1 then
    return fraction == 0 and sign * 2 * huge or 0 / 0, at + size
  elseif exponent == 0 then
    exponent = 1
  else
    fraction = fraction + 2 ^ fractionBits
  end
  local bias = 2 ^ (exponentBits - 1) - 1
  return sign * math.ldexp(fraction, exponent - bias - fractionBits), at + size
end

local function readString(s, at, length)
  if at + length - 1 > #s then
    error('Missing bytes in input.')
  end
  return sub(s, at, at + length - 1), at + length
end

local read

local function readArray(s, at, count)
  local array = {}
  for i = 1, count do
    local value, after = read(s, at)
    array[i] = value
    at = after
  end
  return array, at
end

local function readMap(s, at, count)
  local map = {}
  for _ = 1, count do
    local key, middle = read(s, at)
    local value, after = read(s, middle)
    map[key] = value
    at = after
  end
  return map, at
end

local function readCounted(reader, s, at, size)
  local count, after = readUnsigned(s, at, size)
  return reader(s, after, count)
end

-- Like Redis, this refuses the bin and ext types.
function read(s, at)
  if at > #s then
    error('Missing bytes in input.')
  end
  local tag = byte(s, at)
  at = at + 1
  if tag < 0x80 then return tag, at
  elseif tag < 0x90 then return readMap(s, at, tag - 0x80)
  elseif tag < 0xa0 then return readArray(s, at, tag - 0x90)
  elseif tag < 0xc0 then return readString(s, at, tag - 0xa0)
  elseif tag >= 0xe0 then return tag - 256, at
  elseif tag >= 0xde then return readCounted(readMap, s, at, 2 ^ (tag - 0xdd))
  elseif tag >= 0xdc then return readCounted(readArray, s, at, 2 ^ (tag - 0xdb))
  elseif tag >= 0xd9 then return readCounted(readString, s, at, 2 ^ (tag - 0xd9))
  elseif tag >= 0xd0 and tag <= 0xd3 then return readSigned(s, at, 2 ^ (tag - 0xd0))
  elseif tag >= 0xcc and tag <= 0xcf then return readUnsigned(s, at, 2 ^ (tag - 0xcc))
  elseif tag == 0xca or tag == 0xcb then return readFloat(s, at, 2 ^ (tag - 0xc8))
  elseif tag == 0xc2 or tag == 0xc3 then return tag == 0xc3, at
  elseif tag == 0xc0 then return nil, at
  end
  error('Bad data format in input.')
end

-- Encoding. Each writer appends pieces of text to the list `out`.

-- Rounding down gives a negative number its two's complement.
local function bigEndian(n, size)
  local text = ''
  for _ = 1, size do
    local rest = floor(n / 256)
    text = char(n - rest * 256) .. text
    n = rest
  end
  return text
end

local function encodeDouble(n)
  local magnitude = math.abs(n)
  local exponent, fraction
  if n ~= n then
    exponent, fraction = 2047, 2 ^ 51
  elseif magnitude == 2 * huge then
    exponent, fraction = 2047, 0
  elseif magnitude < 2 ^ -1022 then
    exponent, fraction = 0, math.ldexp(magnitude, 1074)
  else
    local mantissa, power = math.frexp(magnitude)
    exponent, fraction = power + 1022, (mantissa * 2 - 1) * 2 ^ 52
  end
  local head = (n < 0 and 32768 or 0) + exponent * 16 + floor(fraction / 2 ^ 48)
  return char(0xcb) .. bigEndian(head, 2) .. bigEndian(fraction, 6)
end

local function encodeNumber(n)
  if n ~= floor(n) or math.abs(n) >= 2 ^ 63 then
    return encodeDouble(n)
  elseif n >= -32 and n < 128 then
    return bigEndian(n, 1)
  end
  for width = 0, 3 do
    local size = 2 ^ width
    if n >= 0 and n < 256 ^ size then
      return char(0xcc + width) .. bigEndian(n, size)
    elseif n < 0 and -2 * n <= 256 ^ size then
      return char(0xd0 + width) .. bigEndian(n, size)
    end
  end
end

local function header(count, shortTag, shortLimit, longTag)
  if count < shortLimit then
    return char(shortTag + count)
  elseif count < 65536 then
    return char(longTag) .. bigEndian(count, 2)
  end
  return char(longTag + 1) .. bigEndian(count, 4)
end

local write

local function writeTable(out, t, depth)
  local count, isArray = 0, true
  for _ in pairs(t) do
    count = count + 1
    isArray = isArray and t[count] ~= nil
  end
  if isArray then
    out[#out + 1] = header(count, 0x90, 16, 0xdc)
    for i = 1, count do
      write(out, t[i], depth)
    end
    return
  end
  out[#out + 1] = header(count, 0x80, 16, 0xde)
  for key, value in pairs(t) do
    write(out, key, depth)
    write(out, value, depth)
  end
end

-- Like Redis, this writes nil for a table more than 16 deep.
function write(out, value, depth)
  local kind = type(value)
  if kind == 'string' then
    local length = #value
    out[#out + 1] = length >= 32 and length < 256 and char(0xd9, length) or header(length, 0xa0, 32, 0xda)
    out[#out + 1] = value
  elseif kind == 'number' then
    out[#out + 1] = encodeNumber(value)
  elseif kind == 'boolean' then
    out[#out + 1] = char(value and 0xc3 or 0xc2)
  elseif kind == 'table' and depth < 16 then
    writeTable(out, value, depth + 1)
  else
    out[#out + 1] = char(0xc0)
  end
end

-- This Lua's table.concat puts every piece on its stack, which is small.
local function join(pieces)
  if #pieces <= 500 then
    return table.concat(pieces)
  end
  local runs = {}
  for first = 1, #pieces, 500 do
    runs[#runs + 1] = table.concat(pieces, '', first, math.min(first + 499, #pieces))
  end
  return join(runs)
end

rawset(_G, 'cmsgpack', {
  pack = function(...)
    local values, out = { ... }, {}
    for i = 1, select('#', ...) do
      write(out, values[i], 0)
    end
    return join(out)
  end,
  unpack = function(s)
    local values, count, at = {}, 0, 1
    while at <= #s do
      local value, after = read(s, at)
      count = count + 1
      values[count] = value
      at = after
    end
    return unpack(values, 1, count)
  end,
})

-- miniredis's cjson returns its errors, where Redis's raises them, and takes an empty table for an array.
local function raising(f)
  return function(value)
    local result, problem = f(value)
    if problem then
      error(problem)
    end
    return result
  end
end
local encode = raising(cjson.encode)
rawset(cjson, 'decode', raising(cjson.decode))
rawset(cjson, 'encode', function(value)
  return type(value) == 'table' and next(value) == nil and '{}' or encode(value)
end)

-- This Lua cannot read an exponent without a decimal point, yet miniredis prints round scores as 2e+12.
local plainToNumber = tonumber
rawset(_G, 'tonumber', function(value, base)
  local n = plainToNumber(value, base)
  if n == nil and base == nil and type(value) == 'string' then
    return plainToNumber((string.gsub(value, '^(%-?%d+)([eE])', '%1.0%2')))
  end
  return n
end)

-- Scripts have no business with files.
for _, name in ipairs({ 'dofile', 'loadfile', 'module', 'package', 'require' }) do
  rawset(_G, name, nil)
end
