-- Moves a page of completed, failed or delayed jobs to the back of the line. As in BullMQ, priorities are passed over.
--
-- Arguments  {state, cursor, the failure that means "cancelled", whether to reset the attempts}
-- Reply      {jobs moved, next cursor}
-- Twice      Repeats the reply.
--#include locate
--#include walk
--#include revive

return once(function()
  local q, state, moved = queueAt(base), args[1], 0
  trimEvents(q)
  local cursor = walk(state, args[2], function(id)
    if not isJob(base, id) then return TAKE end
    if state == 'delayed' then
      makeReady(q, id, 0, false)
      emitWaiting(q, id, state)
    else
      if args[4] then resetAttempts(q.base .. id) end
      revive(q, id, state, args[3], true)
    end
    moved = moved + 1
    return TAKE
  end)
  flush()
  return {moved, cursor}
end)
