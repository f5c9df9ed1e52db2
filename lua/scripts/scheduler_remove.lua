-- Removes a job scheduler, and its pending iteration if that is not yet due.
--
-- Arguments  {scheduler id}
-- Reply      {whether there was one}
-- Twice      Repeats the reply.
--#include delete

return once(function()
  local name = 'repeat:' .. args[1]
  local score = call('ZSCORE', base .. 'repeat', args[1])
  if not score then return {false} end
  call('ZREM', base .. 'repeat', args[1])
  call('DEL', base .. name)
  local id = name .. ':' .. text(number(score) or 0)
  if call('ZREM', base .. 'delayed', id) == 1 then
    deleteJobs(base, {id})
    call('XADD', base .. 'events', '*', 'event', 'removed', 'jobId', id, 'prev', 'delayed')
  end
  return {true}
end)
