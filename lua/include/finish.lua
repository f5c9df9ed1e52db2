-- Where a released job goes. An outcome is {move, id, token, value, attempts made as text, rule, length, detail}:
--
--   move      value    the job
--   complete  result   is completed
--   recover   result   is completed, on the word of a marker
--   fail      reason   fails for good
--   retry     reason   runs again after detail's delay, one attempt spent
--   delay              runs again after detail's delay
--   await              waits for its children
--   limit              is next in line, and the queue is rate limited for detail's delay
--   return             is next in line
--   unclaim            is next in line, and its start is not counted
--
-- rule is a position in the call's retention rules, or 0. length is that of the hash of a plain job as the worker knows
-- it, or 0. detail is {delay, stack trace, lifo, exhausted, letter, whether the worker knew of a deferred failure}.
--#include rare
--#include notices
--#include retain

local function complete(q, outcome, stored, rule, siblingIsNext)
  local id, result = outcome[2], outcome[4]
  if stored[2] or stored[3] then rare().settleTies(q, outcome, stored, siblingIsNext) end
  if not rule or rule[1] ~= 0 then
    call('HSET', q.base .. id, 'returnvalue', result, 'finishedOn', nowText, 'atm', outcome[5])
    if stored[4] then call('HDEL', q.base .. id, 'defa') end
  end
  call('XADD', q.events, '*', 'event', 'completed', 'jobId', id, 'returnvalue', result, 'prev', 'active')
end

-- moveAll moves each job that release() let go, and returns how many ended for good.
local function moveAll(q, outcomes, stored, answers, rules, worker)
  -- Parents park first, so that a child in the same batch finds them waiting. Jobs that go back to the front do so
  -- last one first, which keeps their order.
  for i = #outcomes, 1, -1 do
    local move = stored[i] and outcomes[i][1]
    -- A job that was cancelled while it ran has nothing to wait for.
    if move == 'await' and stored[i][4] then
      rare().giveBack(q, outcomes[i], stored[i])
    elseif move and answers[i] == 'park' then
      rare().park(q, outcomes[i][2])
    elseif move == 'return' or move == 'unclaim' or move == 'limit' then
      rare().giveBack(q, outcomes[i], stored[i])
    end
  end

  local run, runRule, completed, failed = {}, nil, 0, 0
  for i = 1, #outcomes do
    local outcome = outcomes[i]
    local move, rule = not answers[i] and outcome[1], rules[outcome[6]]
    if move == 'complete' or move == 'recover' then
      if rule ~= runRule and #run > 0 then
        retain(q, 'completed', run, runRule)
        run = {}
      end
      local following = stored[i][2] and not answers[i + 1] and stored[i + 1]
      local siblingIsNext = following and following[2] == stored[i][2] and outcomes[i + 1][1] == move
      complete(q, outcome, stored[i], rule, siblingIsNext)
      run[#run + 1] = outcome[2]
      runRule = rule
      completed = completed + 1
    elseif move == 'fail' then
      rare().fail(q, outcome, stored[i], rule, worker[7])
      failed = failed + 1
    elseif move == 'retry' or move == 'delay' then
      rare().runAgain(q, outcome, stored[i])
    end
  end
  if #run > 0 then retain(q, 'completed', run, runRule) end

  if worker[5] > 0 then
    if completed > 0 then attempt('', 'count metrics', rare().countFinished, q, 'completed', completed, worker[5]) end
    if failed > 0 then attempt('', 'count metrics', rare().countFinished, q, 'failed', failed, worker[5]) end
  end
  return completed + failed
end
