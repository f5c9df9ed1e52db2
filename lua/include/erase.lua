-- Deleting a job at once, so that the rest of the script finds it gone and can use its id.
--#include write
--#include delete

local function deleteJobNow(at, id)
  local before = #pendingDeletions
  deleteJobs(at, {id})
  local keys = {unpack(pendingDeletions, before + 1)}
  for i = #pendingDeletions, before + 1, -1 do pendingDeletions[i] = nil end
  -- Most jobs have only their hash.
  for i = 1, call('EXISTS', unpack(keys, 2)) > 0 and #keys or 1 do write('DEL', keys[i]) end
end

-- erase also gives up the job's hold on a deduplication id.
local function erase(at, id)
  local did = call('HGET', at .. id, 'deid')
  if did and peek('GET', at .. 'de:' .. did) == id then
    write('DEL', at .. 'de:' .. did)
    write('DEL', at .. 'dn:' .. did)
  end
  deleteJobNow(at, id)
end

-- isNextIteration tells whether a series would end without this job: its claimer has yet to make the one after it.
local function isNextIteration(id)
  local schedulerId = sub(id, 1, 7) == 'repeat:' and call('HGET', base .. id, 'rjk')
  local slot = schedulerId and number(call('ZSCORE', base .. 'repeat', schedulerId))
  return slot and id == 'repeat:' .. schedulerId .. ':' .. text(slot)
end
