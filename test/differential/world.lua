-- Works on all keys that start with ARGV[2]. ARGV[1] says how.

local call, prefix = redis.call, ARGV[2]
local keys = call('KEYS', prefix .. '*')
local actions = {}

local function text(n)
  return string.format('%.0f', n)
end

function actions.delete()
  for _, key in ipairs(keys) do call('DEL', key) end
  return ''
end

-- dump returns a line of JSON for each key: its name, its type, the hours that it has left, and its content. Of a
-- stream it has the entries after the id that the JSON in ARGV[3] gives for it. It then deletes the markers, so that
-- the next dump shows those that the next step wrote.
function actions.dump()
  local after, lines = cjson.decode(ARGV[3]), {}
  local readers = {
    string = function(key) return {call('GET', key)} end,
    hash = function(key) return call('HGETALL', key) end,
    list = function(key) return call('LRANGE', key, 0, -1) end,
    set = function(key) return call('SMEMBERS', key) end,
    zset = function(key) return call('ZRANGE', key, 0, -1, 'WITHSCORES') end,
    stream = function(key)
      local flat = {}
      for _, entry in ipairs(call('XRANGE', key, after[key] and '(' .. after[key] or '-', '+')) do
        flat[#flat + 1] = entry[1]
        flat[#flat + 1] = table.concat(entry[2], ' ')
      end
      return flat
    end,
  }
  for _, key in ipairs(keys) do
    local kind, left = call('TYPE', key).ok, call('PTTL', key)
    local hours = left < 0 and '' or text(math.ceil(left / 3600000))
    lines[#lines + 1] = cjson.encode({key, kind, hours, unpack(readers[kind](key))})
    if string.match(key, ':marker$') then call('DEL', key) end
  end
  return table.concat(lines, '\n')
end

-- pass makes it look as if ARGV[3] milliseconds had gone by, in which every worker kept its locks.
function actions.pass()
  local ms = tonumber(ARGV[3])
  local scale = {delayed = 4096, completed = 1, failed = 1, ['waiting-children'] = 1}
  for _, key in ipairs(keys) do
    local kind, name, left = call('TYPE', key).ok, string.match(key, '[^:]*$'), call('PTTL', key)
    if left > 0 and name ~= 'lock' and not string.find(key, ':bullgo:', 1, true) then
      call('PEXPIRE', key, text(left - ms))
    elseif kind == 'zset' and scale[name] then
      for _, id in ipairs(call('ZRANGE', key, 0, -1)) do call('ZINCRBY', key, text(-ms * scale[name]), id) end
    elseif kind == 'hash' then
      for _, field in ipairs({'timestamp', 'processedOn', 'finishedOn', 'prevTS'}) do
        if call('HEXISTS', key, field) == 1 then call('HINCRBY', key, field, text(-ms)) end
      end
    end
  end
  return ''
end

return actions[ARGV[1]]()
