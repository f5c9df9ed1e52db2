-- The moves of finish.lua other than a plain completion.
--#include notices
--#include create
--#include parent
--#include dedup_finish
--#include retain
--#include promote

-- childGate says what a job's children allow: nil to go on, 'park' while some are pending, or a refusal.
local function childGate(jobKey, move)
  local pending = call('EXISTS', jobKey .. ':dependencies') == 1
  -- Work that is known to be committed completes even if a child has failed.
  local doomed = move ~= 'recover' and call('EXISTS', jobKey .. ':unsuccessful') == 1
  if move == 'await' then return doomed and 'failed-child' or pending and 'park' or 'no-children' end
  return pending and 'park' or doomed and 'failed-child' or nil
end

-- Siblings tend to finish together, and their parent hears of a run of them at once.
local siblings, results = {}, {}

local function tellParentOfResult(key, result, siblingIsNext)
  siblings[#siblings + 1] = key
  results[#siblings] = result
  if siblingIsNext then return end
  local keys, values = siblings, results
  siblings = {}
  results = {}
  local parent = parentOf(key)
  if parent then childrenCompleted(parent, keys, values) end
end

local function tellParentOfFailure(key, reason)
  local parent = parentOf(key)
  if parent then childFailed(parent, key, reason) end
end

-- settleTies does what a job's end means for its deduplication id and its parent.
local function settleTies(q, outcome, stored, siblingIsNext)
  local id, value = outcome[2], outcome[4]
  if stored[3] then attempt(id, 'settle its deduplication', settleDeduplication, q, id, stored[3]) end
  if not stored[2] then return end
  local tell = outcome[1] == 'fail' and tellParentOfFailure or tellParentOfResult
  attempt(id, 'update its parent', tell, q.base .. id, value, siblingIsNext)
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
  local id, reason, detail = outcome[2], outcome[4], outcome[8]
  local key = q.base .. id
  settleTies(q, outcome, stored)
  call('HSET', key, 'failedReason', reason, 'stacktrace', detail[2], 'finishedOn', nowText, 'atm', outcome[5])
  -- Not by stored, which was read before a child in this batch could doom the job.
  call('HDEL', key, 'defa')
  -- Without its letter the job is the only record of the failure, and stays.
  local posted = not detail[5] or attempt(id, 'add its dead letter', postLetter, box, detail[5])
  retain(q, 'failed', {id}, posted and rule)
  call('XADD', q.events, '*', 'event', 'failed', 'jobId', id, 'failedReason', reason, 'prev', 'active')
  if detail[4] then
    call('XADD', q.events, '*', 'event', 'retries-exhausted', 'jobId', id, 'attemptsMade', outcome[5])
  end
end

local function runAgain(q, outcome, stored)
  local id, detail, spent = outcome[2], outcome[8], outcome[1] == 'retry'
  local key, delay = q.base .. id, detail[1]
  if spent then call('HSET', key, 'failedReason', outcome[4], 'stacktrace', detail[2], 'atm', outcome[5]) end
  -- A job that was cancelled or doomed while it ran has nothing to wait for.
  if stored[4] and not detail[6] then delay = 0 end
  if delay > 0 or not spent then
    call('HSET', key, 'delay', text(delay))
    return makeDelayed(q, id, now + delay)
  end
  -- Jobs that fell due first stay ahead of the retry.
  if not q.promoted then promoteDue(q, firstDelayedScore(q)) end
  q.promoted = true
  makeReady(q, id, priorityOf(call('HGET', key, 'priority')), detail[3])
  emitWaiting(q, id, 'active')
end

local function giveBack(q, outcome, stored)
  local move, id = outcome[1], outcome[2]
  if move == 'limit' then call('SET', q.base .. 'limiter', '9007199254740991', 'PX', text(outcome[8][1])) end
  if move == 'unclaim' then call('HSET', q.base .. id, 'ats', text(math.max((number(stored[1]) or 1) - 1, 0))) end
  makeNext(q, id, priorityOf(call('HGET', q.base .. id, 'priority')))
  emitWaiting(q, id, 'active')
end

local function park(q, id)
  call('ZADD', q.base .. 'waiting-children', nowText, id)
  call('XADD', q.events, '*', 'event', 'waiting-children', 'jobId', id, 'prev', 'active')
end
