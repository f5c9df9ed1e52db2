-- Things that a worker should hear of, though they stop nothing: {kind, job id, detail}.

local notices = {}

local function notice(kind, id, detail)
  notices[#notices + 1] = {kind, id, detail}
end

-- attempt runs a step that touches keys which may be damaged, so that one job cannot abort its batch.
local function attempt(id, what, step, ...)
  local ok, err = pcall(step, ...)
  if not ok then notice('fault', id, what .. ': ' .. tostring(type(err) == 'table' and err.err or err)) end
  return ok
end
