-- Moving due jobs from `delayed` to the ready ones.
--#include queue

-- Three commands a job: more would hold Redis too long. The caller comes back at once for the rest.
local MAX_PROMOTIONS = 256

-- promoteDue returns when the next delayed job is due, or nil if there is none.
local function promoteDue(q)
  local score = firstDelayedScore(q)
  local limit = (now + 1) * DELAY_STEP
  if score and score < limit then
    local key = q.base .. 'delayed'
    local due = call('ZRANGEBYSCORE', key, '-inf', '(' .. text(limit), 'LIMIT', '0', MAX_PROMOTIONS)
    if #due > 0 then call('ZREMRANGEBYRANK', key, '0', #due - 1) end
    for _, id in ipairs(due) do
      -- An id without a sound hash goes along untouched, for its claimer to report.
      local stored = redis.pcall('HMGET', q.base .. id, 'priority', 'delay')
      if stored[2] then call('HSET', q.base .. id, 'delay', '0') end
      makeReady(q, id, priorityOf(stored[1]), false)
      emitWaiting(q, id, 'delayed')
    end
    score = firstDelayedScore(q)
  end
  return score and floor(score / DELAY_STEP)
end
