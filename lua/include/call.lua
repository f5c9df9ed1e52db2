-- The frame around every script. The loader puts it first.
--
-- KEYS[1]  the queue's meta hash
-- KEYS[2]  a key that never exists. With it declared, a slot that is migrating answers TRYAGAIN before the script
--          starts; without it, the script would abort halfway at the first job that has already moved.
-- ARGV[1]  the script's arguments, as msgpack
-- ARGV[2]  the key of the caller's record  \
-- ARGV[3]  the call's serial, 12 digits     } read by once() alone
-- ARGV[4]  its deadline in Redis's time    /
--
-- The reply is msgpack: {verdict, Redis's time in microseconds, result}.

local call = redis.call
local floor = math.floor
local args = cmsgpack.unpack(ARGV[1])
local base = string.sub(KEYS[1], 1, -5)

-- Lua's own conversion keeps 14 digits, too few for a score. Redis's, like '%.0f', is slow for a small number.
local function text(n)
  return string.format(n < 2147483648 and n > -2147483648 and n % 1 == 0 and '%d' or '%.0f', n)
end

-- number reads a stored value, and gives nil for one that is missing or damaged.
local function number(stored)
  if type(stored) ~= 'string' then return nil end
  -- The embedded server reads an exponent only after a decimal point.
  local n = tonumber(stored) or tonumber((string.gsub(stored, '^(%d+)e', '%1.0e')))
  if n and n > -1e18 and n < 1e18 then return n end
  return nil
end

local clock = call('TIME')
local micros = clock[1] * 1000000 + clock[2]
local now = floor(micros / 1000)
local nowText = clock[1] .. string.sub('00000' .. clock[2], -6, -4)

-- callWith runs a command on a list of any length. Some servers crash on a call with thousands of arguments.
local function callWith(command, key, list)
  for first = 1, #list, 1000 do
    local last = math.min(first + 999, #list)
    if key then call(command, key, unpack(list, first, last)) else call(command, unpack(list, first, last)) end
  end
end

-- Over maxmemory, Redis judges a script by its first write, and lets a deletion pass.
local function runEvenWhenFull()
  call('DEL', KEYS[2])
end

local RAN, REPLAYED, UNTIMELY = 0, 1, 2

-- answer ends a script that may run any number of times.
local function answer(result)
  return cmsgpack.pack({RAN, micros, result})
end

-- once ends a script whose work must not be done twice, however often and however late its request arrives.
-- work() returns the result and, optionally, a smaller memo from which again(memo) can rebuild it.
--
-- A caller numbers its calls and has one record, so a newer serial there also fences off every older request.
local function once(work, again)
  local serial, record = ARGV[3], call('GET', ARGV[2])
  local recorded = string.sub(record or '', 1, 12)
  if recorded == serial then
    -- A write, so that a WAIT behind this call covers the first run too.
    call('PEXPIRE', ARGV[2], '420000')
    local memo = cmsgpack.unpack(string.sub(record, 13))
    return cmsgpack.pack({REPLAYED, micros, again and again(memo) or memo})
  end
  -- A deadline too far ahead comes from a wrong clock, and could outlive the record.
  local left = ARGV[4] - now
  if recorded > serial or left < 0 or left > 60000 then
    return cmsgpack.pack({UNTIMELY, micros, {}})
  end
  local result, memo = work()
  -- Not refused when Redis is full unless work() wrote nothing, and then nothing needs a record.
  redis.pcall('SET', ARGV[2], serial .. cmsgpack.pack(memo or result), 'PX', '420000')
  return answer(result)
end
