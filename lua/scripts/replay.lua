-- Puts a dead letter's job back, and stamps the letter. It runs on the dead-letter queue.
--
-- Arguments  {letter id, its timestamp, the job's queue base, the job's key, original or nil, copy or nil, the failure
--            that means "cancelled"}
--            The original is {id, timestamp} of the job that failed, if that was found with the letter's key.
--            The copy is {name, data, opts, priority, lifo, stack trace or ''}, to add if there is no original.
-- Reply      {verdict, job id}. Verdicts: 'replayed', 'duplicate', 'missing', and 'changed' to ask for a new plan.
-- Twice      Repeats the reply. So does any later call, as 'duplicate', for as long as the letter is kept.
--#include locate
--#include create
--#include revive

local letterKey, at, original, copy = base .. args[1], args[3], args[5], args[6]

local function isSame(queueBase, id, timestamp)
  return isJob(queueBase, id) and (call('HGET', queueBase .. id, 'timestamp') or '') == timestamp
end

-- As a first write, this is refused when Redis is full.
local function stamp(id)
  call('HSET', letterKey, 'bullgoReplayed', id)
  call('RPUSH', letterKey .. ':logs', 'replayed as job ' .. id)
end

local function retryOriginal(q, id)
  stamp(id)
  -- Someone has retried it since, and a copy would do the work twice.
  if call('ZREM', at .. 'failed', id) == 0 then return 'duplicate', id end
  resetAttempts(at .. id)
  call('HDEL', at .. id, 'stc', 'bullgoStc')
  revive(q, id, 'failed', args[7])
  return 'replayed', id
end

local function addCopy(q)
  local id, fields = nextJobId(q), {'bullgoKey', args[4]}
  if copy[6] ~= '' then fields = {'bullgoKey', args[4], 'stacktrace', copy[6]} end
  ensureMeta(q)
  storeJob(q, id, copy[1], copy[2], copy[3], nowText, 0, copy[4], fields)
  enqueueJob(q, id, nowText, 0, copy[4], copy[5])
  stamp(id)
  return 'replayed', id
end

return once(function()
  if not isJob(base, args[1]) then return {'missing', ''} end
  if not isSame(base, args[1], args[2]) then return {'changed', ''} end
  local earlier = call('HGET', letterKey, 'bullgoReplayed')
  if earlier then return {'duplicate', earlier} end
  if original and not isSame(at, original[1], original[2]) then return {'changed', ''} end

  local q = queueAt(at)
  local verdict, id
  if original then verdict, id = retryOriginal(q, original[1]) else verdict, id = addCopy(q) end
  trimEvents(q)
  flush()
  return {verdict, id}
end)
