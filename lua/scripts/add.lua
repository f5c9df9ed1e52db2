-- Adds a batch of jobs, or a flow.
--
-- Arguments  {jobs, whether they are one flow, the stream length to set or 0}
--            A job is {name, data, opts, custom id or '', timestamp or '', delay, priority, lifo, extras or nil}, or
--            only the first three if it needs none of the rest.
--            Extras are {queue base, parent or nil, whether it has children, deduplication or nil, key or ''}.
--            A parent is {key, JSON, queue base, id}. In a flow, parents come before their children.
-- Reply      {ids, exceptions, timestamp}. An exception is {position, verdict, and of the job that stands in for this
--            one: timestamp, bullgoKey, rjk}. Verdicts: 'duplicate', 'deduplicated', 'no-parent', 'other-parent',
--            'not-a-job'. A flow with one of the last three has no ids: nothing of it was written.
-- Twice      Repeats the reply.
--#include create
--#include parent
--#include dedup_add

local jobs, isFlow = args[1], args[2]
local PLAIN = {base, nil, false, nil, ''}
local exceptions, adopting = {}, {}

local function except(i, verdict, key)
  local stored = key and call('HMGET', key, 'timestamp', 'bullgoKey', 'rjk') or {}
  exceptions[#exceptions + 1] = {i - 1, verdict, stored[1] or '', stored[2] or '', stored[3] or ''}
end

-- inspect says why a job cannot be added as new, or nil. coming holds the keys that the flow will have made by then.
local function inspect(job, extras, coming)
  local parent = extras[2]
  if parent and not coming[parent[1]] and call('TYPE', parent[1]).ok ~= 'hash' then return 'no-parent' end
  if job[4] == '' then return nil end
  local key = extras[1] .. job[4]
  local kind = call('TYPE', key).ok
  if kind == 'none' then return nil end
  if kind ~= 'hash' then return 'not-a-job' end
  local current = parent and call('HGET', key, 'parentKey')
  if current and current ~= parent[1] and call('EXISTS', current) == 1 then return 'other-parent' end
  return 'duplicate'
end

local function flowIsSound()
  local coming = {}
  for i, job in ipairs(jobs) do
    local verdict = inspect(job, job[9], coming)
    if verdict and verdict ~= 'duplicate' then
      except(i, verdict)
      return false
    end
    coming[job[9][1] .. job[4]] = true
  end
  return true
end

-- adopt gives an existing job to a parent.
local function adopt(q, id, parent)
  local key = q.base .. id
  if call('ZSCORE', q.base .. 'completed', id) then
    call('HSET', parent[1] .. ':processed', key, call('HGET', key, 'returnvalue') or 'null')
    adopting[#adopting + 1] = {key = parent[1], base = parent[3], id = parent[4]}
  else
    call('SADD', parent[1] .. ':dependencies', key)
  end
  call('HSET', key, 'parentKey', parent[1], 'parent', parent[2])
end

local function furtherFields(extras)
  local parent = extras[2]
  local fields = parent and {'parentKey', parent[1], 'parent', parent[2]} or {}
  if extras[4] then
    fields[#fields + 1] = 'deid'
    fields[#fields + 1] = extras[4][1]
  end
  if extras[5] ~= '' then
    fields[#fields + 1] = 'bullgoKey'
    fields[#fields + 1] = extras[5]
  end
  return fields
end

local function addPlain(job, q)
  q.serial = q.serial + 1
  local id = text(q.serial)
  storeJob(q, id, job[1], job[2], job[3], nowText, 0, 0)
  enqueueJob(q, id, nowText, 0, 0, false)
  return id
end

local NOTHING = {}

local function add(i, job, extras, q)
  local verdict = inspect(job, extras, NOTHING)
  if verdict == 'no-parent' then q.unused = (q.unused or 0) + 1 else q.serial = q.serial + 1 end
  local id = job[4] ~= '' and job[4] or text(q.serial)
  local parent, timestamp = extras[2], job[5] ~= '' and job[5] or nowText
  if verdict then
    except(i, verdict, verdict == 'duplicate' and q.base .. id)
    if verdict ~= 'duplicate' then return '' end
    if parent then adopt(q, id, parent) end
    call('XADD', q.events, '*', 'event', 'duplicated', 'jobId', id)
    return id
  end

  local owner = extras[4] and deduplicate(q, extras[4], {
    id = id, name = job[1], data = job[2], opts = job[3], delay = job[6], due = tonumber(timestamp) + job[6],
    key = extras[5],
  })
  if owner then
    except(i, 'deduplicated', q.base .. owner)
    return owner
  end

  storeJob(q, id, job[1], job[2], job[3], timestamp, job[6], job[7], extras ~= PLAIN and furtherFields(extras))
  if extras[3] then
    call('ZADD', q.base .. 'waiting-children', timestamp, id)
    call('XADD', q.events, '*', 'event', 'waiting-children', 'jobId', id)
  else
    enqueueJob(q, id, timestamp, job[6], job[7], job[8])
  end
  if parent then call('SADD', parent[1] .. ':dependencies', q.base .. id) end
  return id
end

return once(function()
  if isFlow and not flowIsSound() then return {{}, exceptions, nowText} end

  local targets, queues = {}, {}
  for i = 1, #jobs do
    local at, q = (jobs[i][9] or PLAIN)[1], queues[i - 1]
    if not q or q.base ~= at then q = queueAt(at) end
    if not q.adds then targets[#targets + 1] = q end
    q.adds = (q.adds or 0) + 1
    queues[i] = q
  end
  for _, q in ipairs(targets) do
    -- The first write, and one that a full Redis refuses.
    q.serial = call('INCRBY', q.base .. 'id', q.adds) - q.adds
    if args[3] > 0 and q.base == base and q.maxEvents ~= args[3] then
      q.maxEvents = args[3]
      call('HSET', KEYS[1], 'opts.maxLenEvents', text(args[3]))
    end
    ensureMeta(q)
    trimEvents(q)
  end

  local ids = {}
  for i = 1, #jobs do
    local job = jobs[i]
    ids[i] = job[4] and add(i, job, job[9] or PLAIN, queues[i]) or addPlain(job, queues[i])
  end
  -- Every add uses up a number, but for one whose parent is missing.
  for _, q in ipairs(targets) do
    if q.unused and call('DECRBY', q.base .. 'id', q.unused) == 0 then call('DEL', q.base .. 'id') end
  end
  for _, parent in ipairs(adopting) do releaseParentIfDone(parent) end
  flush()
  return {ids, exceptions, nowText}
end)
