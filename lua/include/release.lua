-- The part that every exit from `active` shares: check ownership, then give up the lock and the place in the list.
-- finish.lua describes an outcome.
--#include rare
--#include active

local UNCHANGED = {'1'}

-- release returns, by position, the stored {ats, parentKey, deid, defa} of each job that it released, and the answer
-- for each job that is not simply moved. It also counts the refused jobs that keep their locks.
local function release(q, outcomes, recent)
  local at, jobKeys, locks, childSets = q.base, {}, {}, {}
  for i = 1, #outcomes do
    local key = at .. outcomes[i][2]
    jobKeys[i] = key
    locks[i] = key .. ':lock'
    childSets[2 * i - 1] = key .. ':dependencies'
    childSets[2 * i] = key .. ':unsuccessful'
  end
  local owners = call('MGET', unpack(locks))
  local anyChildren = call('EXISTS', unpack(childSets)) > 0

  local stored, answers, leaving, unlock, kept = {}, {}, {}, {}, 0
  for i = 1, #outcomes do
    local outcome = outcomes[i]
    local move, verdict = outcome[1], nil
    if owners[i] ~= outcome[3] then
      verdict = owners[i] and 'not-owner' or 'no-lock'
    else
      -- A running job's hash only grows, so its length shows whether it has gained a parent or a deferred failure.
      local fields = outcome[7] > 0 and redis.pcall('HLEN', jobKeys[i]) == outcome[7] and UNCHANGED
        or redis.pcall('HMGET', jobKeys[i], 'ats', 'parentKey', 'deid', 'defa')
      if not fields[1] and (fields.err or call('EXISTS', jobKeys[i]) == 0) then
        verdict = 'no-job'
      elseif move == 'await' or (anyChildren and (move == 'complete' or move == 'recover')) then
        verdict = rare().childGate(jobKeys[i], move)
      end
      if verdict == 'failed-child' or verdict == 'no-children' then
        kept = kept + 1
      else
        leaving[#leaving + 1] = outcome[2]
        unlock[#leaving] = locks[i]
        if verdict ~= 'no-job' then stored[i] = fields end
      end
    end
    answers[i] = verdict
  end
  if #leaving == 0 then return stored, answers, kept end

  call('DEL', unpack(unlock))
  call('SREM', at .. 'stalled', unpack(leaving))
  local absent = leaveActive(q, leaving, recent)
  if next(absent) then
    for i = 1, #outcomes do
      if stored[i] and absent[outcomes[i][2]] then
        stored[i] = nil
        answers[i] = 'not-active'
      end
    end
  end
  return stored, answers, kept
end
