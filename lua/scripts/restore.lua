-- Finds which of these jobs are in no state and, if asked to, puts each into the state that its hash shows.
--
-- Takes RestoreArgs and answers RestoreReply. It may check only the first ids, and always checks one.
-- Twice: repeats the reply. A later call finds the jobs in a state, and leaves them alone.
--#include parent

-- Only a search of a whole list shows that an id is not in it. This bounds the entries that one call compares.
local MAX_COMPARED = 500000
local LISTS = {'active', 'wait', 'paused'}
local SETS = {'completed', 'failed', 'delayed', 'prioritized', 'waiting-children'}
local compared = 0

local function isInAState(id)
  for _, name in ipairs(SETS) do
    if peek('ZSCORE', base .. name, id) then return true end
  end
  for _, name in ipairs(LISTS) do
    local index = peek('LPOS', base .. name, id)
    compared = compared + (index or peek('LLEN', base .. name) or 0)
    if index then return true end
  end
  return false
end

-- isInnerQueues tells a job of another queue, whose prefix starts with this queue's prefix and name.
local function isInnerQueues(id)
  for colon in string.gmatch(id, '():') do
    local inner = base .. sub(id, 1, colon)
    if call('EXISTS', inner .. 'meta', inner .. 'id') > 0 then return true end
  end
  return false
end

-- readStranded returns the fields of a job that is in no state, or nil. A scheduler's hash, and what a late update
-- leaves of a removed job, have no timestamp.
local function readStranded(id)
  local stored = peek('HMGET', base .. id, 'name', 'timestamp', 'finishedOn', 'delay', 'priority', 'processedOn')
  if not (stored and stored[1] and stored[2]) or isInAState(id) or isInnerQueues(id) then return nil end
  local since = number(stored[6]) or number(stored[2]) or 0
  local delay = number(stored[4]) or 0
  return {finishedOn = number(stored[3]), due = delay > 0 and since + delay or 0, priority = priorityOf(stored[5])}
end

-- A job that has finished never runs again. One whose worker still holds its lock goes back to that worker.
local function stateFor(id, job)
  if job.finishedOn then return call('HEXISTS', base .. id, 'returnvalue') == 1 and 'completed' or 'failed' end
  if call('EXISTS', base .. id .. ':lock') == 1 then return 'active' end
  if hasPendingChildren(base .. id) and call('HEXISTS', base .. id, 'defa') == 0 then return 'waiting-children' end
  if job.due > now then return 'delayed' end
  return job.priority > 0 and 'prioritized' or 'waiting'
end

-- tellParent does nothing if the parent has already heard of the job's end.
local function tellParent(key, state)
  local parent = parentOf(key)
  if parent and state == 'completed' then
    childrenCompleted(parent, {key}, {call('HGET', key, 'returnvalue')})
  elseif parent then
    childFailed(parent, key, call('HGET', key, 'failedReason') or '')
  end
end

local function place(q, id, job, state)
  if job.finishedOn then
    write('ZADD', base .. state, text(job.finishedOn), id)
    tellParent(base .. id, state)
  elseif state == 'active' then
    write('LPUSH', base .. 'active', id)
  elseif state == 'waiting-children' then
    write('ZADD', base .. state, nowText, id)
  elseif state == 'delayed' then
    makeDelayed(q, id, job.due)
  else
    makeReady(q, id, job.priority, false)
    emitWaiting(q, id, 'unknown')
  end
end

local function restore()
  local q, stranded, seen, checked = args[RestoreArgs.move] and queueAt(base), {}, {}, 0
  if q then trimEvents(q) end
  for _, id in ipairs(args[RestoreArgs.ids]) do
    if compared >= MAX_COMPARED then break end
    checked = checked + 1
    local job = not seen[id] and readStranded(id)
    seen[id] = true
    if job then
      local state = stateFor(id, job)
      stranded[#stranded + 1] = StrandedJob{id = id, state = state}
      if q then place(q, id, job, state) end
    end
  end
  if q then flush() end
  return RestoreReply{checked = checked, stranded = stranded}
end

if args[RestoreArgs.move] then return once(restore) end
return answer(restore())
