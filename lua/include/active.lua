-- Taking a batch out of `active`. LREM scans the list for each job, so the ends are rewritten in bulk where that helps:
-- a batch is near the old end when jobs finish in turn, and near the new end when slow jobs have piled up.

-- cutEnd removes the wanted ids among the span entries at one end, and returns how many it found.
local function cutEnd(key, wanted, span, oldEnd)
  local window = oldEnd and call('LRANGE', key, -span, '-1') or call('LRANGE', key, '0', span - 1)
  local first, last, step = 1, #window, 1
  if not oldEnd then
    first = #window
    last = 1
    step = -1
  end
  -- Walk outwards. Entries before the first match stay where they are.
  local staying, found = {}, 0
  for i = first, last, step do
    local id = window[i]
    if wanted[id] then
      wanted[id] = nil
      found = found + 1
    elseif found > 0 then
      staying[#staying + 1] = id
    end
  end
  if found == 0 then return 0 end
  local cut = found + #staying
  if oldEnd then call('LTRIM', key, '0', -cut - 1) else call('LTRIM', key, cut, '-1') end
  callWith(oldEnd and 'RPUSH' or 'LPUSH', key, staying)
  return found
end

-- cutScattered reads the list once from one end, overwrites each wanted id with a mark, and removes the marks together.
local function cutScattered(key, wanted, left, oldEnd)
  local found, passed, span = 0, 0, 250
  repeat
    local page = oldEnd and call('LRANGE', key, -passed - span, -passed - 1)
      or call('LRANGE', key, passed, passed + span - 1)
    local before = oldEnd and -passed - #page - 1 or passed - 1
    for i = 1, #page do
      if wanted[page[i]] then
        wanted[page[i]] = nil
        found = found + 1
        call('LSET', key, before + i, 'bullgo:leaving')
      end
    end
    passed = passed + span
  until found == left or #page < span
  if found > 0 then call('LREM', key, oldEnd and -found or found, 'bullgo:leaving') end
end

-- cutOut returns the set of those ids that were not in the list. recent says where to look first.
local function cutOut(key, ids, recent)
  local wanted, left = {}, #ids
  for i = 1, #ids do wanted[ids[i]] = true end
  local fromNewEnd = recent
  if left > 3 then
    -- Jobs that were claimed together tend to end together, so one of them shows where the rest are.
    local fromNew = call('LPOS', key, ids[1], 'RANK', recent and '1' or '-1') or 0
    local fromOld = call('LLEN', key) - 1 - fromNew
    fromNewEnd = fromNew < fromOld
    local depth = math.max(math.min(fromNew, fromOld), 0)
    if depth < 8 * left then left = left - cutEnd(key, wanted, depth + floor(1.5 * left), not fromNewEnd) end
  end
  -- Reading an entry costs about as much as 20 LREMs passing over it.
  if left > 20 then cutScattered(key, wanted, left, not fromNewEnd) end
  if left == 0 or left > 20 then return wanted end
  for i = 1, #ids do
    if wanted[ids[i]] and call('LREM', key, fromNewEnd and '1' or '-1', ids[i]) == 1 then wanted[ids[i]] = nil end
  end
  return wanted
end

-- leaveActive is cutOut with a short cut for the oldest jobs in their order. It returns nil if all were in the list.
local function leaveActive(key, ids, recent)
  local n = #ids
  if n == 1 then return call('LREM', key, recent and '1' or '-1', ids[1]) == 0 and {[ids[1]] = true} or nil end
  if call('LINDEX', key, '-1') ~= ids[1] then return cutOut(key, ids, recent) end
  local popped = call('RPOP', key, text(n))
  for i = 2, n do
    if popped[i] ~= ids[i] then
      local back = {}
      for j = #popped, i, -1 do back[#back + 1] = popped[j] end
      callWith('RPUSH', key, back)
      return cutOut(key, {unpack(ids, i)}, recent)
    end
  end
  return nil
end
