-- Where released jobs go. A batch holds these lists, with one position for each job:
--
--   ids, values  from the worker; the value is a result or a reason
--   kinds        from the worker: {move, token, attempts made as text, rule, length, detail}, or nil for "as before";
--                release() fills it in for each job that has stored
--   keys         the keys of the hashes
--   stored       {ats, parentKey, deid, defa}, unless the job is refused or simply completes
--   verdicts     the answer, if the job is not moved as it was asked
--
--   move      the job
--   complete  is completed
--   recover   is completed, on the word of a marker
--   fail      fails for good
--   retry     runs again after detail's delay, one attempt spent
--   delay     runs again after detail's delay
--   await     waits for its children
--   limit     is next in line, and the queue is rate limited for detail's delay
--   return    is next in line
--   unclaim   is next in line, and its start is not counted
--
-- rule is a position in the call's retention rules, or 0. length is that of the hash of a plain job as the worker knows
-- it, or 0. detail is {delay, stack trace, lifo, exhausted, letter, whether the worker knew of a deferred failure}.
--#include rare
--#include retain

-- moveAll moves each job that release() let go, and returns how many completed and how many failed for good.
local function moveAll(q, batch, rules, letterBox)
  local ids, values, kinds, keys = batch.ids, batch.values, batch.kinds, batch.keys
  local stored, verdicts, events = batch.stored, batch.verdicts, q.events
  if next(stored) then rare().stepBack(q, batch) end

  -- Completions that share a rule are filed together.
  local run, length, runRule, completed, failed = {}, 0, nil, 0, 0
  local kind, completes, attempts, rule, kept
  for i = 1, #ids do
    if kinds[i] then
      kind = kinds[i]
      completes = kind[1] == 'complete' or kind[1] == 'recover'
      attempts = kind[3]
      rule = rules[kind[4]]
      kept = not rule or rule[1] ~= 0
    end
    local move = not verdicts[i] and kind[1]
    if move and completes then
      if rule ~= runRule and length > 0 then
        retain(q, 'completed', run, runRule)
        completed = completed + length
        run = {}
        length = 0
      end
      local id, result = ids[i], values[i]
      if stored[i] then rare().untie(q, batch, i) end
      if kept then call('HSET', keys[i], 'returnvalue', result, 'finishedOn', nowText, 'atm', attempts) end
      call('XADD', events, '*', 'event', 'completed', 'jobId', id, 'returnvalue', result, 'prev', 'active')
      length = length + 1
      run[length] = id
      runRule = rule
    elseif move == 'fail' then
      rare().fail(q, batch, i, rule, letterBox)
      failed = failed + 1
    elseif move == 'retry' or move == 'delay' then
      rare().runAgain(q, batch, i)
    end
  end
  if length > 0 then retain(q, 'completed', run, runRule) end
  return completed + length, failed
end
