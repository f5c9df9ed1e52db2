-- The moves of finish.lua other than a plain completion.
--#include notices
--#include create
--#include parent
--#include dedup_finish
--#include retain
--#include promote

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

-- untie does what a job's end means for its deduplication id, its parent and its deferred failure.
local function untie(q, batch, i)
  local id, key, stored, move = batch.ids[i], batch.keys[i], batch.stored[i], batch.kinds[i][1]
  if stored[3] then attempt(id, 'settle its deduplication', settleDeduplication, q, id, stored[3]) end
  if stored[2] and move == 'fail' then
    attempt(id, 'update its parent', tellParentOfFailure, key, batch.values[i])
  elseif stored[2] then
    local following = not batch.verdicts[i + 1] and batch.stored[i + 1]
    local siblingIsNext = following and following[2] == stored[2] and batch.kinds[i + 1][1] == move
    attempt(id, 'update its parent', tellParentOfResult, key, batch.values[i], siblingIsNext)
  end
  -- A failure does not go by stored, which was read before a child in this batch could doom the job.
  if stored[4] or move == 'fail' then call('HDEL', key, 'defa') end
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

local function fail(q, batch, i, rule, box)
  local id, reason, attempts, detail = batch.ids[i], batch.values[i], batch.kinds[i][3], batch.kinds[i][6]
  untie(q, batch, i)
  call('HSET', batch.keys[i], 'failedReason', reason, 'stacktrace', detail[2], 'finishedOn', nowText, 'atm', attempts)
  -- Without its letter the job is the only record of the failure, and stays.
  local posted = not detail[5] or attempt(id, 'add its dead letter', postLetter, box, detail[5])
  retain(q, 'failed', {id}, posted and rule)
  call('XADD', q.events, '*', 'event', 'failed', 'jobId', id, 'failedReason', reason, 'prev', 'active')
  if detail[4] then call('XADD', q.events, '*', 'event', 'retries-exhausted', 'jobId', id, 'attemptsMade', attempts) end
end

local function runAgain(q, batch, i)
  local id, key, kind = batch.ids[i], batch.keys[i], batch.kinds[i]
  local detail, spent = kind[6], kind[1] == 'retry'
  if spent then call('HSET', key, 'failedReason', batch.values[i], 'stacktrace', detail[2], 'atm', kind[3]) end
  -- A job that was cancelled or doomed while it ran has nothing to wait for.
  local delay = batch.stored[i][4] and not detail[6] and 0 or detail[1]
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

local function giveBack(q, batch, i)
  local id, key, kind = batch.ids[i], batch.keys[i], batch.kinds[i]
  if kind[1] == 'limit' then call('SET', q.base .. 'limiter', '9007199254740991', 'PX', text(kind[6][1])) end
  if kind[1] == 'unclaim' then call('HSET', key, 'ats', text(math.max((number(batch.stored[i][1]) or 1) - 1, 0))) end
  makeNext(q, id, priorityOf(call('HGET', key, 'priority')))
  emitWaiting(q, id, 'active')
end

local function park(q, id)
  call('ZADD', q.base .. 'waiting-children', nowText, id)
  call('XADD', q.events, '*', 'event', 'waiting-children', 'jobId', id, 'prev', 'active')
end

-- stepBack makes the moves that come before all others. Parents park first, so that a child in the same batch finds
-- them waiting. Jobs that go back to the front do so last one first, which keeps their order.
local function stepBack(q, batch)
  for i = #batch.ids, 1, -1 do
    local move = batch.stored[i] and batch.kinds[i][1]
    -- A job that was cancelled while it ran has nothing to wait for.
    if move == 'return' or move == 'unclaim' or move == 'limit' or (move == 'await' and batch.stored[i][4]) then
      giveBack(q, batch, i)
    elseif move and batch.verdicts[i] == 'park' then
      park(q, batch.ids[i])
    end
  end
end
