-- What groups take off a queue's backlog.
--#include group_state

-- groupBacklog returns how many of the held jobs could not start even on a free worker. Of the others, it shows a few
-- to consider(id), or gives since(time) the time from which they could have started.
local function groupBacklog(consider, since)
  local held = countHeld()
  index.header = held > 0 and readHeader()
  local header = index.header
  if not header or header.rebuild or countIndexKeys() < header.keys then
    if held > 0 then consider(call('ZRANGEBYSCORE', PRIORITIZED, HELD_FROM, '+inf', 'LIMIT', '0', '1')[1]) end
    return 0
  end

  local jobs = header.jobs
  local blocked, paused = math.min(jobs.full + jobs.limited + jobs.paused, held), jobs.paused
  for _, name in ipairs(call('LRANGE', TURNS, '0', '9')) do
    local group = groupAt(name)
    local entry = roomOf(group) > 0 and readGroupLine(group, 1)[1]
    -- A job that has waited for its group's limits has not waited for a worker.
    if entry and (group.pace.concurrency < UNLIMITED or group.pace.max > 0) then
      since(group.turnAt)
    elseif entry then
      consider((select(2, splitEntry(entry))))
    end
  end
  -- Only a worker notices that a rate limit has ended or that a job was removed, so the queue must ask for one.
  if blocked == held and paused < held and not hasWorkers(header) then
    since(header.changedAt)
    return blocked - 1
  end
  return blocked
end
