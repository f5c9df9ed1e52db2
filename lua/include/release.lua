-- The part that every exit from `active` shares: check ownership, then give up the lock and the place in the list.
-- finish.lua describes a batch.
--#include rare
--#include active

-- examine reads what a move needs of a job that is not known to be plain, and says if something forbids the move.
local function examine(key, move, anyChildren)
  local stored = redis.pcall('HMGET', key, 'ats', 'parentKey', 'deid', 'defa')
  if not stored[1] and (stored.err or call('EXISTS', key) == 0) then return nil, 'no-job' end
  local completes = move == 'complete' or move == 'recover'
  local verdict = (move == 'await' or (anyChildren and completes)) and rare().childGate(key, move) or nil
  if completes and not (verdict or stored[2] or stored[3] or stored[4]) then return nil, nil end
  return stored, verdict
end

-- release fills in the batch's keys, stored and verdicts. It returns how many refused jobs keep their locks.
local function release(q, batch, recent)
  local at, ids, kinds = q.base, batch.ids, batch.kinds
  local keys, locks, childSets, n = batch.keys, {}, {}, #ids
  for i = 1, n do
    local key = at .. ids[i]
    keys[i] = key
    locks[i] = key .. ':lock'
    childSets[2 * i - 1] = key .. ':dependencies'
    childSets[2 * i] = key .. ':unsuccessful'
  end
  local owners = call('MGET', unpack(locks))
  local anyChildren = call('EXISTS', unpack(childSets)) > 0

  local stored, verdicts, try = batch.stored, batch.verdicts, redis.pcall
  local kind, token, length
  for i = 1, n do
    if kinds[i] then
      kind = kinds[i]
      token = kind[2]
      length = not anyChildren and kind[5] > 0 and kind[5]
    end
    if owners[i] ~= token then
      verdicts[i] = owners[i] and 'not-owner' or 'no-lock'
    -- A running job's hash only grows, so its length shows whether it has gained a parent or a deferred failure.
    elseif not length or try('HLEN', keys[i]) ~= length then
      local fields, verdict = examine(keys[i], kind[1], anyChildren)
      kinds[i] = kind
      stored[i] = fields
      verdicts[i] = verdict
    end
  end

  local leaving, kept = ids, 0
  if next(verdicts) then leaving, locks, kept = rare().sortOutRefused(batch, locks) end
  if #leaving == 0 then return kept end
  call('DEL', unpack(locks))
  call('SREM', at .. 'stalled', unpack(leaving))
  local absent = leaveActive(at .. 'active', leaving, recent)
  if absent and next(absent) then rare().refuseAbsent(batch, absent) end
  return kept
end
