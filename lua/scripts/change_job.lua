-- Changes one job.
--
-- Arguments  {id, change, number, flag, the deferred failure that means "cancelled"}
--              retry     flag resets the attempts
--              promote
--              delay     number is the new delay
--              priority  number is the new priority, and flag puts the job ahead of its peers
--              cancel
-- Reply      {verdict, detail}: 'ok', 'missing', 'foreign' (a Node worker holds it), or 'state' and the state
-- Twice      Repeats the reply.
--#include locate
--#include revive

local id, amount, flag, cancelReason = args[1], args[3], args[4], args[5]
local key = base .. id

-- Each change is given the sorted set that holds the job, if one does. It returns a verdict or, for 'ok', nothing.
local changes = {}

function changes.retry(q, set)
  if set ~= 'completed' and set ~= 'failed' then return 'state' end
  call('ZREM', base .. set, id)
  if flag then resetAttempts(key) end
  revive(q, id, set, cancelReason)
end

local function promote(q, priority, first)
  call('ZREM', base .. 'delayed', id)
  call('HSET', key, 'delay', '0')
  makeReady(q, id, priority, first)
  emitWaiting(q, id, 'delayed')
end

function changes.promote(q, set)
  if set ~= 'delayed' then return 'state' end
  promote(q, priorityOf(call('HGET', key, 'priority')), false)
end

function changes.delay(q, set)
  if set ~= 'delayed' then return 'state' end
  call('HSET', key, 'delay', text(amount))
  makeDelayed(q, id, now + amount)
end

function changes.priority(q, set)
  -- Which list takes jobs depends on which exists, so ask before this job can leave it empty.
  readyList(q)
  local ready = set == 'prioritized' and call('ZREM', base .. set, id) == 1
  if not set and call('EXISTS', key .. ':lock') == 0 then ready = leaveLists(base, id, {'wait', 'paused'}) end
  call('HSET', key, 'priority', text(amount))
  if ready and flag then
    makeNext(q, id, amount)
  elseif ready then
    makeReady(q, id, amount, false)
  end
end

-- The job's claimer does the failing, because only a worker can ask whether the job has committed.
function changes.cancel(q, set)
  if set == 'failed' and call('HGET', key, 'failedReason') == cancelReason then return end
  if set == 'completed' or set == 'failed' then return 'state' end
  local owner, doom = call('GET', key .. ':lock'), call('HGET', key, 'defa')
  if owner and string.sub(owner, 1, 7) ~= 'bullgo:' then return doom ~= cancelReason and 'foreign' or nil end
  -- A job that is doomed already keeps its reason, unless it has a handler to stop.
  if owner or not doom then call('HSET', key, 'defa', cancelReason) end
  if set == 'delayed' then
    promote(q, 0, true)
  elseif set == 'waiting-children' then
    call('ZREM', base .. set, id)
    makeReady(q, id, 0, true)
    emitWaiting(q, id, set)
  end
end

return once(function()
  if not isJob(base, id) then return {'missing', ''} end
  -- None of these adds a job, and a full Redis needs its jobs to move on.
  runEvenWhenFull()
  local q = queueAt(base)
  local verdict = changes[args[2]](q, setOf(base, id))
  if verdict then return {verdict, stateOf(base, id)} end
  trimEvents(q)
  flush()
  return {'ok', ''}
end)
