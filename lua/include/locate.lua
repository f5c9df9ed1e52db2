-- Finding one job. Its hash holds no state: that is the list or set which has its id.
--#include write

-- How far from each end a list is searched.
local NEAR = 2000

-- isJob tells a job from the queue's other hashes, which an id from outside may name.
local function isJob(at, id)
  if call('TYPE', at .. id).ok ~= 'hash' then return false end
  if not find(id, ':', 1, true) then return id ~= 'meta' end
  local stored = call('HMGET', at .. id, 'timestamp', 'priority', 'processedOn')
  return (stored[1] or stored[2] or stored[3]) and true or false
end

local SETS = {'completed', 'failed', 'delayed', 'prioritized', 'waiting-children'}

local function setOf(at, id)
  for _, name in ipairs(SETS) do
    if call('ZSCORE', at .. name, id) then return name end
  end
  return nil
end

-- nearEnd returns the direction in which LREM soon meets the id, or nil if it is near neither end of the list.
local function nearEnd(key, id)
  if call('LPOS', key, id, 'RANK', '-1', 'MAXLEN', NEAR) then return '-1' end
  return call('LPOS', key, id, 'MAXLEN', NEAR) and '1' or nil
end

-- stateOf never searches a long list: a job that is nowhere else is taken to be in it.
local function stateOf(at, id)
  local set = setOf(at, id)
  if set then return set end
  if call('LPOS', at .. 'active', id) then return 'active' end
  for _, name in ipairs({'wait', 'paused'}) do
    if call('LLEN', at .. name) > 2 * NEAR or nearEnd(at .. name, id) then return 'waiting' end
  end
  return 'unknown'
end

-- leaveLists takes an id out of the first of these lists that has it, and returns that list's name. It also returns
-- how many entries may have been compared: Redis cannot take one from the middle of a list without passing the others.
local function leaveLists(at, id, names)
  local compared = 0
  for _, name in ipairs(names) do
    local key = at .. name
    local length = call('LLEN', key)
    local direction = length > 2 * NEAR and nearEnd(key, id)
    compared = compared + (direction and NEAR or length)
    if length > 0 and write('LREM', key, direction or '-1', id) == 1 then return name, compared end
  end
  return nil, compared
end
