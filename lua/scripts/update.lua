-- Changes a job's progress, log or data. None of these needs the lock.
--
-- Arguments  {id, 'progress' | 'log' | 'data', value, log lines to keep or 0}
-- Reply      {whether the job exists}
-- Twice      Repeats the reply.
--#include queue

return once(function()
  local id, what, value, keep = args[1], args[2], args[3], args[4]
  local key = base .. id
  if call('TYPE', key).ok ~= 'hash' then return {false} end
  -- A handler that cannot report progress fails, and a full Redis needs its jobs finished.
  runEvenWhenFull()
  if what == 'log' then
    call('RPUSH', key .. ':logs', value)
    if keep > 0 then call('LTRIM', key .. ':logs', -keep, '-1') end
  else
    call('HSET', key, what, value)
  end
  if what == 'progress' then
    local q = queueAt(base)
    trimEvents(q)
    call('XADD', q.events, '*', 'event', 'progress', 'jobId', id, 'data', value)
  end
  return {true}
end)
