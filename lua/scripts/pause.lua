-- One step of pausing or resuming a queue. Where both `wait` and `paused` exist they are merged, `paused` in front.
--
-- Arguments  {whether to pause}
-- Reply      {whether it is done}
-- Twice      Repeats the reply.
--#include queue

local STEP = 5000
local wait, paused = base .. 'wait', base .. 'paused'

-- merge moves ids from one list to the other, and tells whether none is left.
local function merge(from, pop, to, push)
  if call('EXISTS', from) == 0 then return true end
  if call('RENAMENX', from, to) == 1 then return true end
  callWith(push, to, call(pop, from, STEP))
  return call('EXISTS', from) == 0
end

local function pause(q)
  call('HSET', KEYS[1], 'paused', '1')
  call('DEL', base .. 'marker')
  return not keepsPausedList(q) or merge(wait, 'RPOP', paused, 'LPUSH')
end

-- The queue stays paused until the merge is complete, so a resume that is interrupted can be seen and repeated.
local function resume(q)
  if not merge(paused, 'LPOP', wait, 'RPUSH') then return false end
  call('HDEL', KEYS[1], 'paused')
  q.paused = false
  q.wake = call('EXISTS', wait, base .. 'prioritized') > 0
  q.rescheduled = not q.wake
  flush()
  return true
end

return once(function()
  local q = queueAt(base)
  -- As the first write, the trim also lets the rest run when Redis is full.
  trimEvents(q)
  local done = (args[1] and pause or resume)(q)
  if done then call('XADD', q.events, '*', 'event', args[1] and 'paused' or 'resumed') end
  return {done}
end)
