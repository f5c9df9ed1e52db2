-- Claims that did not go straight through.
--#include claim

-- unpop puts back, in order, the popped ids from a position on.
local function unpop(q, ids, scores, from)
  local plain, ranked = {}, {}
  for i = #ids, from, -1 do
    if scores[i] then
      ranked[#ranked + 1] = scores[i]
      ranked[#ranked + 1] = ids[i]
    else
      plain[#plain + 1] = ids[i]
    end
  end
  callWith('RPUSH', q.base .. 'wait', plain)
  callWith('ZADD', q.base .. 'prioritized', ranked)
end

-- reclaim answers a repeated claim with the jobs whose locks it still holds, and renews those.
local function reclaim(q, claimed, token, worker)
  local ids, hashes = {}, {}
  for _, id in ipairs(claimed) do
    local lock = q.base .. id .. ':lock'
    local fields = redis.pcall('GET', lock) == token and redis.pcall('HGETALL', q.base .. id)
    if fields and fields[1] then
      survey(fields, worker[3])
      call('PEXPIRE', lock, worker[2])
      ids[#ids + 1] = id
      hashes[#ids] = fields
    end
  end
  return ids, hashes
end
