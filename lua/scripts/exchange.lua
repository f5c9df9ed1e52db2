-- One exchange between a worker and its queue: settle the jobs that have ended, then claim jobs for the free slots.
--
-- Arguments  {worker, token, slots to fill, outcomes, retention rules, whether the outcomes were claimed recently,
--            retention backlog to work off}
-- Reply      {answers, claimed ids, their fields, queue state, time to come back or 0, notices, retention backlog}
--            An answer is {position, verdict}, for each outcome that was not simply applied.
-- Twice      Settles nothing and claims nothing. It repeats the answers, and the jobs whose locks are still held.
--#include release
--#include finish
--#include claim

local built
function rare()
  if built then return built end
  --#include moves
  --#include retention
  --#include metrics
  --#include unclaim
  built = {
    childGate = childGate, settleTies = settleTies, fail = fail, runAgain = runAgain, giveBack = giveBack, park = park,
    discard = discard, enforce = enforce, keepNewest = keepNewest, countFinished = countFinished, unpop = unpop,
    reclaim = reclaim, promoteDue = promoteDue, placeArrivals = placeArrivals, flush = flush,
  }
  return built
end

local worker, token, want = args[1], args[2], args[3]
local outcomes, rules = args[4] or {}, args[5] or {}

local function exchange()
  local q = queueAt(base)
  -- As the first write, the trim also lets the rest run when Redis is full, which is how memory comes back.
  trimEvents(q)

  local answers, ended = {}, 0
  if #outcomes > 0 then
    ensureMeta(q)
    local stored, verdicts, kept = release(q, outcomes, args[6])
    ended = moveAll(q, outcomes, stored, verdicts, rules, worker)
    for i = 1, #outcomes do
      if verdicts[i] then answers[#answers + 1] = {i - 1, verdicts[i]} end
    end
    want = want - kept
    q.wake = q.wake or q.concurrency ~= nil
  end
  for _, owed in ipairs(args[7] or {}) do rare().keepNewest(q, owed[1], owed[2], {}) end

  local ids, hashes, state, due = {}, {}, 'more', nil
  if want > 0 then
    local score = firstDelayedScore(q)
    if score and score < (now + 1) * DELAY_STEP then score = rare().promoteDue(q, score) end
    if built then built.placeArrivals(q) end
    local limitedUntil
    ids, hashes, state, limitedUntil = claim(q, want, token, worker)
    due = limitedUntil or (score and floor(score / DELAY_STEP))
  end
  if built then built.flush() else wakeWorker(q) end

  local nothingLeft = want <= 0 or (state == 'empty' and not due)
  if ended > 0 and #ids == 0 and nothingLeft
    and call('EXISTS', base .. 'wait', base .. 'active', base .. 'prioritized') == 0 then
    call('XADD', q.events, '*', 'event', 'drained')
  end
  return {answers, ids, hashes, state, due or 0, notices, backlog}, {answers, ids, notices, backlog}
end

local function again(memo)
  local ids, hashes = rare().reclaim(queueAt(base), memo[2], token, worker)
  return {memo[1], ids, hashes, 'more', 0, memo[3], memo[4]}
end

return once(exchange, again)
