-- The jobs of a batch that cannot move as their worker asked.

-- childGate says what a job's children allow: nil to go on, 'park' while some are pending, or a refusal.
local function childGate(jobKey, move)
  local pending = call('EXISTS', jobKey .. ':dependencies') == 1
  -- Work that is known to be committed completes even if a child has failed.
  local doomed = move ~= 'recover' and call('EXISTS', jobKey .. ':unsuccessful') == 1
  if move == 'await' then return doomed and 'failed-child' or pending and 'park' or 'no-children' end
  return pending and 'park' or doomed and 'failed-child' or nil
end

-- sortOutRefused returns the ids and the locks of the jobs that leave `active`, and how many stay with their worker.
local function sortOutRefused(batch, locks)
  local leaving, unlock, kept = {}, {}, 0
  for i, id in ipairs(batch.ids) do
    local verdict = batch.verdicts[i]
    if verdict == 'failed-child' or verdict == 'no-children' then
      batch.stored[i] = nil
      kept = kept + 1
    elseif verdict ~= 'not-owner' and verdict ~= 'no-lock' then
      leaving[#leaving + 1] = id
      unlock[#leaving] = locks[i]
    end
  end
  return leaving, unlock, kept
end

-- refuseAbsent takes the set of ids that were to leave `active` and were not there.
local function refuseAbsent(batch, absent)
  for i, id in ipairs(batch.ids) do
    if absent[id] and (batch.verdicts[i] or 'park') == 'park' then
      batch.stored[i] = nil
      batch.verdicts[i] = 'not-active'
    end
  end
end
