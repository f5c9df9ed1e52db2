-- Reads one job.
--
-- Arguments  {id, 'fields' | 'state' | 'outcome'}
-- Reply      {whether it exists, values}. The values are its hash, {state}, or for an outcome
--            {'completed' | 'failed' | '', its result or reason, the id of the stream's last event}.
-- Twice      Only reads.
--#include locate

local id, what = args[1], args[2]
if not isJob(base, id) then return answer({false, {}}) end
if what == 'fields' then return answer({true, call('HGETALL', base .. id)}) end
if what == 'state' then return answer({true, {stateOf(base, id)}}) end

for state, field in pairs({completed = 'returnvalue', failed = 'failedReason'}) do
  if call('ZSCORE', base .. state, id) then
    return answer({true, {state, call('HGET', base .. id, field) or '', ''}})
  end
end
local last = call('XREVRANGE', base .. 'events', '+', '-', 'COUNT', '1')[1]
return answer({true, {'', '', last and last[1] or '0-0'}})
