-- The second half of a claim: lock the selected jobs, stamp them, put them in `active` and announce them.
--#include slow
--#include emit

local MAX_CLAIM_BYTES = 1048576

local NEW_FIELDS = {
  name = NewHash.name, data = NewHash.data, opts = NewHash.options, timestamp = NewHash.timestamp,
  delay = NewHash.delay, priority = NewHash.priority, bullgoGroup = NewHash.group, bullgoPlace = NewHash.place,
}

-- The two functions below append a job that has never run to hashes, and return the size of its data. For any
-- other job they return nil, and its fields if they have read them.

local function appendNewHash(hashes, key, dataLimit)
  local fields, start = redis.pcall('HGETALL', key), #hashes + 1
  local count = #fields / 2
  -- A new hash has the fields of a NewHash up to one of these two.
  if count ~= NewHash.priority and count ~= NewHash.place then return nil, fields end
  local isNew = true
  hashes[start] = count
  -- Redis gives the fields of a large hash in any order.
  for i = 1, #fields, 2 do
    local place = NEW_FIELDS[fields[i]]
    if place and place <= count then hashes[start + place] = fields[i + 1] else isNew = false end
  end
  local size = isNew and #hashes[start + NewHash.data]
  if size and size <= dataLimit then return size end
  for i = start, start + count do hashes[i] = nil end
  return nil, fields
end

-- appendLeftOut leaves the hash for the worker to read. Lua would hash and copy each of its bytes twice.
local function appendLeftOut(hashes, key, dataLimit)
  local size = redis.pcall('HSTRLEN', key, 'data')
  if type(size) ~= 'number' or size == 0 or size > dataLimit then return nil end
  local stored = redis.pcall('HMGET', key, 'ats', 'defa')
  if stored[1] ~= false or stored[2] then return nil end
  hashes[#hashes + 1] = false
  return size
end

-- readSelected reads the jobs' hashes, up to about 1 MiB of data. It returns the jobs that can be claimed:
--
--   ids, keys  one position for each
--   hashes     as in ExchangeReply
--   earlier    by position, for a job that is not new, what admit() found
--   failing    how many have a deferred failure
--   unread     the position of the first id that did not fit, if one did not
local function readSelected(q, selected, dataLimit)
  local ids, keys, hashes, seen, at, count, bytes = {}, {}, {}, {}, q.base, 0, 0
  local jobs = {ids = ids, keys = keys, hashes = hashes, earlier = {}, failing = 0, unread = nil}
  local appendNew = args[ExchangeArgs.leaveOutHashes] and appendLeftOut or appendNewHash
  for position = 1, #selected do
    if bytes >= MAX_CLAIM_BYTES then
      jobs.unread = position
      break
    end
    local id = selected[position]
    -- A hash that was deleted and added anew leaves its id in the queue twice, and a token must name one delivery.
    if not seen[id] then
      seen[id] = true
      local key = at .. id
      local size, fields = appendNew(hashes, key, dataLimit)
      local earlier = not size and slowPaths().admit(id, key, fields, dataLimit)
      if earlier then
        size = earlier.size
        hashes[#hashes + 1] = earlier.fields
        jobs.earlier[count + 1] = earlier
        if earlier.hasDeferredFailure then jobs.failing = jobs.failing + 1 end
      end
      if size then
        count = count + 1
        ids[count] = id
        keys[count] = key
        bytes = bytes + size
      end
    end
  end
  return jobs
end

-- activate claims the selected ids, and returns what readSelected() does.
local function activate(q, selected, token, worker)
  local jobs = readSelected(q, selected, worker[WorkerSettings.dataBytes])
  local ids, keys, earlier, events = jobs.ids, jobs.keys, jobs.earlier, q.events
  local count, name, lockFor = #ids, worker[WorkerSettings.name], worker[WorkerSettings.lockMillis]
  if count == 0 then return jobs end
  emitLater(q, function()
    local add = redis.pcall
    for i = 1, count do add('XADD', events, '*', 'event', 'active', 'jobId', ids[i], 'prev', 'waiting') end
  end)

  onFailure(function() slowPaths().deactivate(jobs) end)
  local set = repeating('PSETEX', q.base .. '<id>:lock')
  for i = 1, count do set('PSETEX', keys[i] .. ':lock', lockFor, token) end
  repeating('HSET', q.base .. '<id>')
  for i = 1, count do
    local starts = earlier[i] and earlier[i].starts or '1'
    if name == '' then
      set('HSET', keys[i], 'processedOn', nowText, 'ats', starts)
    else
      set('HSET', keys[i], 'processedOn', nowText, 'ats', starts, 'pb', name)
    end
  end
  call('LPUSH', q.base .. 'active', unpack(ids))
  onFailure({'LTRIM', q.base .. 'active', count, '-1'})
  return jobs
end
