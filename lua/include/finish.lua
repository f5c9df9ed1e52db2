-- Where a released job goes. An outcome is {move, id, token, value, attempts made as text, rule, detail}:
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
-- rule is a position in the call's retention rules, or 0. detail is {delay, stack trace, lifo, exhausted, letter,
-- whether the worker knew of a deferred failure}.
--#include notices
--#include create
--#include parent
--#include dedup_finish
--#include retention
--#include metrics
--#include promote

-- Siblings tend to finish together, and a completion needs nothing of the link but the parent's address.
local parentByKey = {}

local function tellParentOfResult(parentKey, key, result)
  parentByKey[parentKey] = parentByKey[parentKey] or parentOf(key)
  if parentByKey[parentKey] then childCompleted(parentByKey[parentKey], key, result) end
end

local function tellParentOfFailure(key, reason)
  local parent = parentOf(key)
  if parent then childFailed(parent, key, reason) end
end

local function complete(q, outcome, stored, rule)
  local id, result = outcome[2], outcome[4]
  if stored[3] then attempt(id, 'settle its deduplication', settleDeduplication, q, id, stored[3]) end
  if stored[2] then attempt(id, 'update its parent', tellParentOfResult, stored[2], q.base .. id, result) end
  if not rule or rule[1] ~= 0 then
    call('HSET', q.base .. id, 'returnvalue', result, 'finishedOn', nowText, 'atm', outcome[5])
    if stored[4] then call('HDEL', q.base .. id, 'defa') end
  end
  call('XADD', q.events, '*', 'event', 'completed', 'jobId', id, 'returnvalue', result, 'prev', 'active')
end

-- postLetter adds a dead letter. box is {the queue's base, opts, priority}; letter is {name, data}.
local function postLetter(box, letter)
  local q = queueAt(box[1])
  local id = nextJobId(q)
  ensureMeta(q)
  trimEvents(q)
  storeJob(q, id, letter[1], letter[2], box[2], nowText, 0, box[3])
  enqueueJob(q, id, nowText, 0, box[3], false)
  placeArrivals(q)
end

local function fail(q, outcome, stored, rule, box)
  local id, reason, detail = outcome[2], outcome[4], outcome[7]
  local key = q.base .. id
  if stored[3] then attempt(id, 'settle its deduplication', settleDeduplication, q, id, stored[3]) end
  if stored[2] then attempt(id, 'update its parent', tellParentOfFailure, key, reason) end
  call('HSET', key, 'failedReason', reason, 'stacktrace', detail[2], 'finishedOn', nowText, 'atm', outcome[5])
  if stored[4] then call('HDEL', key, 'defa') end
  -- Without its letter the job is the only record of the failure, and stays.
  local posted = not detail[5] or attempt(id, 'add its dead letter', postLetter, box, detail[5])
  retain(q, 'failed', {id}, posted and rule)
  call('XADD', q.events, '*', 'event', 'failed', 'jobId', id, 'failedReason', reason, 'prev', 'active')
  if detail[4] then
    call('XADD', q.events, '*', 'event', 'retries-exhausted', 'jobId', id, 'attemptsMade', outcome[5])
  end
end

local function runAgain(q, outcome, stored)
  local id, detail, spent = outcome[2], outcome[7], outcome[1] == 'retry'
  local key, delay = q.base .. id, detail[1]
  if spent then call('HSET', key, 'failedReason', outcome[4], 'stacktrace', detail[2], 'atm', outcome[5]) end
  -- A job that was cancelled or doomed while it ran has nothing to wait for.
  if stored[4] and not detail[6] then delay = 0 end
  if delay > 0 or not spent then
    call('HSET', key, 'delay', text(delay))
    return makeDelayed(q, id, now + delay)
  end
  -- Jobs that fell due first stay ahead of the retry.
  if not q.promoted then promoteDue(q) end
  q.promoted = true
  makeReady(q, id, priorityOf(call('HGET', key, 'priority')), detail[3])
  emitWaiting(q, id, 'active')
end

local function giveBack(q, outcome, stored)
  local move, id = outcome[1], outcome[2]
  if move == 'limit' then call('SET', q.base .. 'limiter', '9007199254740991', 'PX', text(outcome[7][1])) end
  if move == 'unclaim' then call('HSET', q.base .. id, 'ats', text(math.max((number(stored[1]) or 1) - 1, 0))) end
  makeNext(q, id, priorityOf(call('HGET', q.base .. id, 'priority')))
  emitWaiting(q, id, 'active')
end

local function park(q, id)
  call('ZADD', q.base .. 'waiting-children', nowText, id)
  call('XADD', q.events, '*', 'event', 'waiting-children', 'jobId', id, 'prev', 'active')
end

-- moveAll moves each job that release() let go, and returns how many ended for good.
local function moveAll(q, outcomes, stored, answers, rules, worker)
  -- Parents park first, so that a child in the same batch finds them waiting. Jobs that go back to the front do so
  -- last one first, which keeps their order.
  for i = #outcomes, 1, -1 do
    local move = stored[i] and outcomes[i][1]
    if move and answers[i] == 'park' then
      park(q, outcomes[i][2])
    elseif move == 'return' or move == 'unclaim' or move == 'limit' then
      giveBack(q, outcomes[i], stored[i])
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
      complete(q, outcome, stored[i], rule)
      run[#run + 1] = outcome[2]
      runRule = rule
      completed = completed + 1
    elseif move == 'fail' then
      fail(q, outcome, stored[i], rule, worker[7])
      failed = failed + 1
    elseif move == 'retry' or move == 'delay' then
      runAgain(q, outcome, stored[i])
    end
  end
  if #run > 0 then retain(q, 'completed', run, runRule) end

  if worker[5] > 0 then
    if completed > 0 then attempt('', 'count metrics', countFinished, q, 'completed', completed, worker[5]) end
    if failed > 0 then attempt('', 'count metrics', countFinished, q, 'failed', failed, worker[5]) end
  end
  return completed + failed
end
