-- Claiming a batch of ready jobs.
-- worker is {name, lock duration as text, limiter max, limiter duration, metrics points, data limit, ...}.
--#include rare
--#include notices
--#include meta

local MAX_CLAIM_BYTES = 1048576
local MANUAL_LIMIT = 9007199254740991

-- readJob returns a job's fields as a flat list, their rough size, and the counters that a claim needs.
local function readJob(q, id, worker)
  local fields = redis.pcall('HGETALL', q.base .. id)
  if not fields[1] then
    notice('dropped', id, fields.err and 'its key is not a hash' or 'it has no hash')
    return nil
  end
  if #fields == 12 and fields[1] == 'name' and fields[3] == 'data' and fields[5] == 'opts' and fields[7] == 'timestamp'
    and fields[9] == 'delay' and fields[11] == 'priority' and #fields[4] <= worker[6] then
    -- A new job travels without its field names. The odd length says so.
    return {fields[2], fields[4], fields[6], fields[8], fields[10], fields[12], ''}, #fields[4]
  end
  local size, starts, stalls, reported, doomed = 0, nil, nil, nil, false
  for i = 1, #fields, 2 do
    local name = fields[i]
    if name == 'data' then
      size = #fields[i + 1]
      if size > worker[6] then
        fields[i] = 'bullgoOversize'
        fields[i + 1] = text(size)
      end
    elseif name == 'ats' then starts = fields[i + 1]
    elseif name == 'stc' then stalls = fields[i + 1]
    elseif name == 'bullgoStc' then reported = fields[i + 1]
    elseif name == 'defa' then doomed = true
    end
  end
  return fields, size, starts, stalls ~= reported and stalls, doomed
end

-- allowance cuts want down to what the rate limit admits. It also returns the limit's window if there is a limit,
-- and whether a window is open.
local function allowance(q, want, worker)
  local max = q.max or (worker[3] > 0 and worker[3])
  local window = max and (q.duration or worker[4])
  local key = q.base .. 'limiter'
  local used = number(call('GET', key))
  if not used then return math.min(want, max and math.max(floor(max), 1) or want), window, false end
  if not max and used < MANUAL_LIMIT then return want, nil, false end
  if call('PTTL', key) <= 0 then
    call('DEL', key)
    return allowance(q, want, worker)
  end
  return math.min(want, floor(max or 0) - used), window, true
end

-- popReady takes up to n ids in running order, with the scores of those that come from `prioritized`.
local function popReady(q, n)
  local ids = call('RPOP', q.base .. 'wait', n == 1 and '1' or n) or {}
  local scores = {}
  if #ids < n then
    local ranked = call('ZPOPMIN', q.base .. 'prioritized', n - #ids)
    for i = 1, #ranked, 2 do
      ids[#ids + 1] = ranked[i]
      scores[#ids] = ranked[i + 1]
    end
    if #ids < n then call('DEL', q.base .. 'pc') end
  end
  return ids, scores
end

-- take claims up to n jobs. It returns their ids, their fields as they were before the claim, how many of them count
-- against a rate limit, and whether more may be ready.
local function take(q, n, token, worker)
  local popped, scores = popReady(q, n)
  local ids, hashes, counted, bytes, more = {}, {}, 0, 0, #popped == n
  local at, name, lockFor = q.base, worker[1], worker[2]
  for i = 1, #popped do
    local id = popped[i]
    if bytes >= MAX_CLAIM_BYTES then
      rare().unpop(q, popped, scores, i)
      more = true
      break
    end
    -- BullMQ 4 kept its wake-up signals, 0:<time>, among the ids.
    local fields, size, starts, newStalls, doomed
    if string.byte(id) ~= 48 or string.byte(id, 2) ~= 58 then
      fields, size, starts, newStalls, doomed = readJob(q, id, worker)
    end
    if fields then
      local key = at .. id
      starts = starts and text((number(starts) or 0) + 1) or '1'
      call('SET', key .. ':lock', token, 'PX', lockFor)
      if name == '' then
        call('HSET', key, 'processedOn', nowText, 'ats', starts)
      else
        call('HSET', key, 'processedOn', nowText, 'ats', starts, 'pb', name)
      end
      call('XADD', q.events, '*', 'event', 'active', 'jobId', id, 'prev', 'waiting')
      -- A Node worker's sweep tells us nothing, so the claimer reports the stalls that no sweep of ours has.
      if newStalls and newStalls ~= '0' then
        call('HSET', key, 'bullgoStc', newStalls)
        notice('stalled', id, newStalls)
      end
      ids[#ids + 1] = id
      hashes[#ids] = fields
      bytes = bytes + size
      if not doomed then counted = counted + 1 end
    end
  end
  callWith('LPUSH', at .. 'active', ids)
  return ids, hashes, counted, more
end

-- claim returns ids, fields, and the state of the queue afterwards: 'more', 'empty', 'paused', 'full' (at its global
-- concurrency) or 'limited', the last with the time at which the limit ends.
local function claim(q, want, token, worker)
  local admitted, window, open = allowance(q, want, worker)
  local limiter = q.base .. 'limiter'
  if admitted <= 0 then return {}, {}, 'limited', now + call('PTTL', limiter) + 1 end
  if q.paused then return {}, {}, 'paused' end
  local n = math.min(admitted, freeSlots(q) or admitted)
  if n <= 0 then return {}, {}, 'full' end

  local ids, hashes, counted, more = take(q, n, token, worker)
  if window and window >= 1 and counted > 0 then
    call('INCRBY', limiter, counted)
    if not open then call('PEXPIRE', limiter, text(floor(window))) end
  end
  -- One marker wakes one worker, so each claimer that may have left work behind passes it on.
  q.wake = more
  return ids, hashes, more and 'more' or 'empty'
end
