-- Claiming a batch of ready jobs.
-- worker is {name, lock duration as text, data limit, limiter max, limiter duration, ...}.
--#include rare
--#include notices
--#include meta

-- survey goes through a job's fields, given as names and values in turn. It takes out data that is over the limit, and
-- returns the data's size, the starts so far, the stalls if they have not been reported, and whether it is doomed.
local function survey(fields, dataLimit)
  local size, starts, stalls, reported, doomed = 0, nil, nil, nil, false
  for i = 1, #fields, 2 do
    local name = fields[i]
    if name == 'data' then
      size = #fields[i + 1]
      if size > dataLimit then
        fields[i] = 'bullgoOversize'
        fields[i + 1] = text(size)
      end
    elseif name == 'ats' then starts = fields[i + 1]
    elseif name == 'stc' then stalls = fields[i + 1]
    elseif name == 'bullgoStc' then reported = fields[i + 1]
    elseif name == 'defa' then doomed = true
    end
  end
  return size, starts, stalls ~= reported and stalls ~= '0' and stalls, doomed
end

-- admit judges a popped job that is not a new one. It returns its count of starts with this one, as text, the size of
-- its data and whether it is doomed; or nil if the id is to be dropped.
local function admit(id, key, fields, token, dataLimit)
  if not fields[1] then
    -- BullMQ 4 kept its wake-up signals, 0:<time>, among the ids.
    if string.sub(id, 1, 2) == '0:' then return nil end
    return notice('dropped', id, fields.err and 'its key is not a hash' or 'it has no hash')
  end
  local size, starts, stalls, doomed = survey(fields, dataLimit)
  -- A hash that was deleted and added anew leaves its id in the queue twice, and a token must name one delivery.
  if starts and redis.pcall('GET', key .. ':lock') == token then return nil end
  -- A Node worker's sweep tells us nothing, so the claimer reports the stalls that no sweep of ours has.
  if stalls then
    call('HSET', key, 'bullgoStc', stalls)
    notice('stalled', id, stalls)
  end
  return starts and text((number(starts) or 0) + 1) or '1', size, doomed
end

-- popReady takes up to n ids in running order, with the scores of those that come from `prioritized`.
local function popReady(q, n)
  local ids, scores = call('RPOP', q.base .. 'wait', text(n)) or {}, nil
  if #ids < n then
    local ranked, plain = call('ZPOPMIN', q.base .. 'prioritized', text(n - #ids)), #ids
    scores = {}
    for i = 1, #ranked / 2 do
      ids[plain + i] = ranked[2 * i - 1]
      scores[plain + i] = ranked[2 * i]
    end
    if #ids < n then call('DEL', q.base .. 'pc') end
  end
  return ids, scores
end

-- take claims up to n jobs, or about 1 MiB of them. It returns their ids, their fields as they were before the claim,
-- how many of them are doomed, and whether more may be ready. The fields of a job are one list of names and values or,
-- for a new job, six values in a row.
local function take(q, n, token, worker)
  local popped, scores = popReady(q, n)
  local ids, taken, out, filled, doomed, bytes, more = {}, 0, {}, 0, 0, 0, #popped == n
  local at, events, name, lockFor, dataLimit, try = q.base, q.events, worker[1], worker[2], worker[3], redis.pcall
  for i = 1, #popped do
    if bytes >= 1048576 then
      rare().unpop(q, popped, scores or {}, i)
      more = true
      break
    end
    local id = popped[i]
    local key = at .. id
    local fields, starts = try('HGETALL', key), '1'
    if #fields == 12 and fields[1] == 'name' and fields[3] == 'data' and fields[5] == 'opts'
      and fields[7] == 'timestamp' and fields[9] == 'delay' and fields[11] == 'priority'
      and #fields[4] <= dataLimit then
      out[filled + 1] = fields[2]
      out[filled + 2] = fields[4]
      out[filled + 3] = fields[6]
      out[filled + 4] = fields[8]
      out[filled + 5] = fields[10]
      out[filled + 6] = fields[12]
      filled = filled + 6
      bytes = bytes + #fields[4]
    else
      local size, isDoomed
      starts, size, isDoomed = admit(id, key, fields, token, dataLimit)
      if starts then
        filled = filled + 1
        out[filled] = fields
        bytes = bytes + size
        if isDoomed then doomed = doomed + 1 end
      end
    end
    if starts then
      call('PSETEX', key .. ':lock', lockFor, token)
      if name == '' then
        call('HSET', key, 'processedOn', nowText, 'ats', starts)
      else
        call('HSET', key, 'processedOn', nowText, 'ats', starts, 'pb', name)
      end
      call('XADD', events, '*', 'event', 'active', 'jobId', id, 'prev', 'waiting')
      taken = taken + 1
      ids[taken] = id
    end
  end
  if taken > 0 then call('LPUSH', at .. 'active', unpack(ids)) end
  return ids, out, doomed, more
end

-- claim returns ids, fields, and the state of the queue afterwards: 'more', 'empty', 'paused', 'full' (at its global
-- concurrency) or 'limited', the last with the time at which the limit ends.
local function claim(q, want, token, worker)
  local limiter = q.base .. 'limiter'
  local used, max = call('GET', limiter), q.max or (worker[4] > 0 and worker[4])
  local window = max and (q.duration or worker[5])
  if used then
    used = number(used)
    -- Without a limit of its own, a worker still heeds the value that stands for a manual one.
    if used and not max and used < 9007199254740991 then
      used = nil
    elseif used and call('PTTL', limiter) <= 0 then
      call('DEL', limiter)
      used = nil
    end
  end
  if used then
    want = math.min(want, floor(max or 0) - used)
    if want <= 0 then return {}, {}, 'limited', now + call('PTTL', limiter) + 1 end
  elseif max then
    want = math.min(want, math.max(floor(max), 1))
  end
  if q.paused then return {}, {}, 'paused' end
  if q.concurrency then want = math.min(want, freeSlots(q)) end
  if want <= 0 then return {}, {}, 'full' end

  local ids, fields, doomed, more = take(q, want, token, worker)
  if window and window >= 1 and #ids > doomed then
    call('INCRBY', limiter, #ids - doomed)
    if not used then call('PEXPIRE', limiter, text(floor(window))) end
  end
  -- One marker wakes one worker, so each claimer that may have left work behind passes it on.
  q.wake = more
  return ids, fields, more and 'more' or 'empty'
end
