-- Deleting a job together with its hold on a deduplication id.
--#include delete

local function erase(at, id)
  local did = call('HGET', at .. id, 'deid')
  if did and redis.pcall('GET', at .. 'de:' .. did) == id then call('DEL', at .. 'de:' .. did, at .. 'dn:' .. did) end
  deleteJobs(at, {id})
end

-- isNextIteration tells whether a series would end without this job: its claimer has yet to make the one after it.
local function isNextIteration(id)
  local schedulerId = string.sub(id, 1, 7) == 'repeat:' and call('HGET', base .. id, 'rjk')
  local slot = schedulerId and number(call('ZSCORE', base .. 'repeat', schedulerId))
  return slot and id == 'repeat:' .. schedulerId .. ':' .. text(slot)
end
