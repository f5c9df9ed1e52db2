-- Describes a page of a queue's groups, one group, or the group of one job.
--
-- Takes GroupListArgs and answers GroupListReply.
-- Twice: only reads.
--#include meta
--#include group_id
--#include group_slots

local GROUPS_IN_PAGE, MAX_CHECKED = 50, 2000
local groups, checksLeft = {}, MAX_CHECKED

index.header = readHeader()
-- Without a header, any keys of ours are left from a queue that was obliterated.
if not index.header then return answer(GroupListReply{groups = groups, cursor = '', ahead = -1}) end
local held = countHeld()
local hasStaleEntries = call('ZCARD', LINES) > held

-- firstJob returns the entry of the first job that is still held, and takes any stale entries off the group's size.
local function firstJob(group)
  if held == 0 then group.waiting = 0 end
  if group.waiting == 0 then return nil end
  local entries = readGroupLine(group, hasStaleEntries and math.max(math.min(checksLeft, 1000), 10) or 1)
  checksLeft = checksLeft - #entries
  local first, _, _, isHeld = nil, checkEntries(entries)
  for i = 1, #entries do
    if isHeld[i] then first = first or entries[i] else group.waiting = math.max(group.waiting - 1, 0) end
  end
  return first
end

local function createdAt(entry)
  local id = entry and select(2, splitEntry(entry))
  return id and number((peek('HMGET', base .. id, 'timestamp') or {})[1]), id
end

-- oldestJob also looks at the first job of the least urgent priority, which is the one that starves.
local function oldestJob(group)
  local time, id = createdAt(firstJob(group))
  if time and group.waiting > 1 and not isOrdered(group.name) then
    local prefix = linePrefix(group.name)
    local last = call('ZREVRANGEBYLEX', LINES, '(' .. prefix .. ':', '(' .. prefix, 'LIMIT', '0', '1')[1]
    local otherTime, other = createdAt(readGroupLine(group, 1, prefix .. sub(splitEntry(last), 1, -17))[1])
    if otherTime and otherTime < time then return otherTime, other end
  end
  return time or 0, time and id or ''
end

-- headOf returns the job that an ordered group waits for, and when it is due if it is delayed.
local function headOf(group)
  local id = group.holder
  local slot = isOrdered(group.name) and id ~= '' and call('HGET', SLOTS, id)
  if not slot then return '' end
  if not needsSlot(id, group.name, sub(slot, 1, PLACE_LENGTH)) then
    group.running = math.max(group.running - 1, 0)
    return ''
  end
  local score = number(call('ZSCORE', base .. 'delayed', id))
  return id, score and floor(score / DELAY_STEP)
end

local function describe(group, always)
  local oldestAt, oldest = oldestJob(group)
  local head, due = headOf(group)
  local room, hold, ends = roomOf(group)
  local own = group.pace.settings
  if hold == 'full' and due then
    hold = 'delayed'
    ends = due
  elseif room > 0 or (hold == 'full' and group.waiting == 0) then
    hold = ''
  elseif hold == 'limited' then
    hold = 'rate_limited'
  end
  if not always and group.waiting + group.running == 0 and hold == '' and not next(own) then return end
  groups[#groups + 1] = GroupRow{
    id = group.name, waiting = group.waiting, active = due and group.running - 1 or group.running, oldestJob = oldest,
    oldestAt = oldestAt, hold = hold, heldUntil = ends or 0, heldBy = own.failedJob or head, weight = own.weight or 0,
    concurrency = own.concurrency or 0, limitMax = own.max or 0, limitMillis = own.duration or 0,
  }
end

local function describeJob(id)
  local stored = peek('HMGET', base .. id, 'bullgoGroup', 'bullgoPlace')
  if not stored or not stored[1] or not stored[2] then return -1 end
  describe(groupAt(stored[1]), true)
  local prefix = linePrefix(stored[1])
  local entry = prefix .. stored[2] .. id
  local _, _, isHeld = checkEntries({entry})
  return isHeld[1] and call('ZLEXCOUNT', LINES, '(' .. prefix, '(' .. entry) or -1
end

-- describePage goes through the groups that have a state, and then those that only have settings. The cursor is the
-- letter of the pass and the scan's own, or '' before the first page and after the last.
local function describePage(cursor)
  local isSecondPass = sub(cursor, 1, 1) == 'b'
  local page = call('HSCAN', isSecondPass and SETTINGS or STATES, cursor == '' and '0' or sub(cursor, 2),
    'COUNT', GROUPS_IN_PAGE)
  local names = every(page[2], 1, 2)
  loadGroups(names)
  for _, name in ipairs(names) do
    if not (isSecondPass and index.groups[name].stored) then describe(index.groups[name]) end
  end
  if page[1] ~= '0' then return (isSecondPass and 'b' or 'a') .. page[1] end
  return isSecondPass and '' or 'b0'
end

local mode, subject, cursor, ahead = args[GroupListArgs.mode], args[GroupListArgs.subject], '', -1
if mode == 'page' then
  cursor = describePage(subject)
elseif mode == 'job' then
  ahead = describeJob(subject)
else
  describe(groupAt(groupName(subject)), true)
end
return answer(GroupListReply{groups = groups, cursor = cursor, ahead = ahead})
