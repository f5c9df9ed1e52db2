-- One step of removing a job and its descendants. The tree is gone through twice, first to look for locks and then to
-- delete, children before their parent. A tree of a few dozen jobs takes one call, and so is removed atomically.
--
-- Takes RemoveArgs and answers RemoveReply.
-- Twice: repeats the reply.
--#include locate
--#include parent
--#include erase

local rootId, keepChildren = args[RemoveArgs.id], args[RemoveArgs.keepChildren]
local cancelReason, pass, path = args[RemoveArgs.cancelReason], args[RemoveArgs.pass], args[RemoveArgs.path] or {}
local root = base .. rootId

-- The path has a frame for each job from the root down, which only this script reads.
-- A frame's fields: the job's queue base and id, which of LINKS is being read, the scan's cursor or '' at its end, the
-- children of the last page that are still to visit, and whether the job's last pending child has gone.
local AT, ID, LINK, CURSOR, TODO, RELEASED = 1, 2, 3, 4, 5, 6

-- The keys that name a job's children. A scan returns `items` values for each child.
local LINKS = {
  {suffix = ':processed', scan = 'HSCAN', items = 2, remove = 'HDEL'},
  {suffix = ':failed', scan = 'HSCAN', items = 2, remove = 'HDEL'},
  {suffix = ':unsuccessful', scan = 'ZSCAN', items = 2, remove = 'ZREM'},
  {suffix = ':dependencies', scan = 'SSCAN', items = 1, remove = 'SREM'},
}

-- In commands, roughly.
local allowance = 3000

local function keyOf(frame) return frame[AT] .. frame[ID] end

local function newFrame(at, id)
  local key = at .. id
  local links = {}
  for i, link in ipairs(LINKS) do links[i] = key .. link.suffix end
  local isLeaf = keepChildren or call('EXISTS', unpack(links)) == 0
  return {at, id, isLeaf and #LINKS + 1 or 1, '0', {}, false}
end

-- splitKey finds where a job's id starts. Both ids and prefixes may hold colons, so it asks which queue exists.
local function splitKey(key)
  local last = string.match(key, '^(.*:)')
  local at = last
  while at do
    -- A shorter guess may be in another Cluster slot, or outside the keys that the user may read.
    local found = redis.pcall('EXISTS', at .. 'meta', at .. 'events')
    if type(found) == 'number' and found > 0 then break end
    at = string.match(sub(at, 1, -2), '^(.*:)')
  end
  at = at or last
  return at, sub(key, #at + 1)
end

-- scan reads the next page of a job's children, or moves on to the next link.
local function scan(frame)
  local link = LINKS[frame[LINK]]
  local key = keyOf(frame) .. link.suffix
  if frame[CURSOR] == '' then
    frame[CURSOR] = '0'
    -- Children may have arrived behind the cursor.
    if pass == 'check' or call('EXISTS', key) == 0 then frame[LINK] = frame[LINK] + 1 end
    return
  end
  local page = call(link.scan, key, frame[CURSOR], 'COUNT', '50')
  frame[CURSOR] = page[1] == '0' and '' or page[1]
  for i = #page[2] - link.items + 1, 1, -link.items do table.insert(frame[TODO], page[2][i]) end
  allowance = allowance - #page[2]
end

local function forgetChild(frame, childKey)
  local link = LINKS[frame[LINK]]
  write(link.remove, keyOf(frame) .. link.suffix, childKey)
end

-- BullMQ releases a parent as its last pending child goes, and only then removes it. The events here are the same, but
-- the parent stays out of the workers' reach.
local function announceRelease(frame)
  if frame[LINK] ~= #LINKS or frame[RELEASED] or call('SCARD', keyOf(frame) .. ':dependencies') ~= 1
    or not call('ZSCORE', frame[AT] .. 'waiting-children', frame[ID]) then return end
  frame[RELEASED] = true
  emitWaiting(queueAt(frame[AT]), frame[ID], 'waiting-children')
end

local function descend(frame, childKey)
  allowance = allowance - 6
  -- An id can come back as another job, and a damaged flow can lead back to its root.
  local isChild = childKey ~= root and peek('HGET', childKey, 'parentKey') == keyOf(frame)
  if pass == 'delete' then
    announceRelease(frame)
    if not isChild then forgetChild(frame, childKey) end
  end
  if isChild then path[#path + 1] = newFrame(splitKey(childKey)) end
end

local function delete(frame)
  local at, id = frame[AT], frame[ID]
  if not isJob(at, id) then return end
  local place, compared = setOf(at, id), 0
  if place then
    write('ZREM', at .. place, id)
  else
    place, compared = leaveLists(at, id, {'wait', 'paused', 'active'})
  end
  if frame[RELEASED] and place == 'waiting-children' then place = 'wait' end
  erase(at, id)
  local q = queueAt(at)
  trimEvents(q)
  emit(q, 'removed', 'jobId', id, 'prev', place or 'unknown')
  allowance = allowance - 25 - compared / 100
end

-- traverse works on the path until it is empty or the allowance is spent. It returns the key of a locked job.
local function traverse()
  local checked
  while #path > 0 and allowance > 0 do
    local frame = path[#path]
    if frame ~= checked and call('EXISTS', keyOf(frame) .. ':lock') == 1 then return keyOf(frame) end
    checked = frame
    allowance = allowance - 2
    if #frame[TODO] > 0 then
      descend(frame, table.remove(frame[TODO]))
    elseif frame[LINK] <= #LINKS then
      scan(frame)
    else
      path[#path] = nil
      if pass == 'delete' then
        delete(frame)
        if #path > 0 then forgetChild(path[#path], keyOf(frame)) end
      end
    end
  end
  return nil
end

-- Between calls, a worker can finish a parent's last remaining child. The parent must not run without the others.
local function cancelPath()
  for i = #path, 1, -1 do
    local frame = path[i]
    if frame[LINK] <= #LINKS and call('ZSCORE', frame[AT] .. 'waiting-children', frame[ID])
      and isJob(frame[AT], frame[ID]) and write('HSETNX', keyOf(frame), 'defa', cancelReason) == 0 then return end
  end
end

local function remove()
  if pass ~= 'delete' then
    if not isJob(base, rootId) then return 'missing' end
    if isNextIteration(rootId) then return 'scheduled' end
    if pass == 'start' then path = {newFrame(base, rootId)} end
    pass = 'check'
    local locked = traverse() or (call('EXISTS', root .. ':lock') == 1 and root)
    if locked then return 'locked', locked end
    if #path > 0 then return pass end
  end

  runEvenWhenFull()
  if pass == 'check' then
    pass = 'delete'
    path = {newFrame(base, rootId)}
    local parent = parentOf(root)
    if parent then childDeleted(parent, root) end
    flush()
  end
  local locked = traverse()
  cancelPath()
  if locked then return 'locked', locked end
  return #path > 0 and pass or 'ok'
end

return once(function()
  local verdict, detail = remove()
  return RemoveReply{verdict = verdict, detail = detail or '', path = path}
end)
