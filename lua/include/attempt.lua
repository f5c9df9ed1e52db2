-- Steps whose failure must not fail the whole script.
--#include notices

local function shorten(list, length)
  for i = #list, length + 1, -1 do list[i] = nil end
end

-- attempt runs a step for one job. If the step fails it is undone, and the worker hears that it could not do `what`.
--
-- owners, if given, names the keys whose damage is this job's own, together with the keys below them. Any other failure
-- would strand a job that the step has to move, so it fails the script.
local function attempt(id, what, owners, step, ...)
  local undos, events, deletions = #undoSteps, #pendingEvents, #pendingDeletions
  local ok, err = pcall(step, ...)
  if ok then return true end
  local message = tostring(type(err) == 'table' and err.err or err)
  local own = not owners or find(message, 'non local key', 1, true)
  for _, owner in ipairs(find(message, 'WRONGTYPE', 1, true) and owners or {}) do
    own = own or find(lastKey .. ':', owner .. ':', 1, true) == 1
  end
  if not own then error(err, 0) end
  shorten(pendingEvents, events)
  shorten(pendingDeletions, deletions)
  notice('fault', id, what .. ': ' .. rollBack(undos, err))
  return false
end
