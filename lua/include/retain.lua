-- Entering `completed` or `failed`. A retention rule is {count, age in ms, limit}, with -1 for a bound that is not set.
--#include rare
--#include delete

-- {state, count} for each count rule that this call had no time to finish. The worker asks for it again.
local backlog = {}

-- retain files jobs that finished together under one rule, or under none.
local function retain(q, state, ids, rule)
  if rule and rule[1] == 0 then
    if state == 'failed' then return rare().discard(q, state, ids) end
    return deleteJobs(q.base, ids)
  end
  local members = {}
  for i = 1, #ids do
    members[2 * i - 1] = nowText
    members[2 * i] = ids[i]
  end
  callWith('ZADD', q.base .. state, members)
  if rule then rare().enforce(q, state, ids, rule) end
end
