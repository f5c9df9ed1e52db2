-- What upserting a job scheduler shares with continuing one. A slot is the time of one run, and names its job.
--#include create

local function readPlan(plan)
  local id = plan[SchedulerPlan.schedulerId]
  return {
    id = id, key = base .. 'repeat:' .. id, options = plan[SchedulerPlan.options],
    priority = plan[SchedulerPlan.priority], lifo = plan[SchedulerPlan.lifo], every = plan[SchedulerPlan.every],
    offset = plan[SchedulerPlan.offset], endDate = plan[SchedulerPlan.endDate], cron = plan[SchedulerPlan.cronSlots],
    taken = plan[SchedulerPlan.taken], jobIdPrefix = 'repeat:' .. id .. ':',
    -- A job runs lateBy after its slot. Its options have prevMillis if namesSlot is set.
    lateBy = 0, namesSlot = plan[SchedulerPlan.cronSlots][1] ~= nil,
  }
end

local function iterationId(plan, slot)
  return plan.jobIdPrefix .. text(slot)
end

local function slotReply(verdict, slot)
  return SlotReply{verdict = verdict, slot = slot or 0}
end

-- isVersion5 is false for a queue that no Node producer has stamped.
local function isVersion5()
  return find(call('HGET', KEYS[1], 'version') or '', '^[^:]*:5%.') ~= nil
end

local function cronSlot(plan)
  local slot = plan.cron[isVersion5() and 2 or 1]
  return slot ~= 0 and slot or nil
end

-- alignedSlot is the next time at the offset into a period.
local function alignedSlot(every, offset)
  local slot = now - now % every + offset
  return slot > now and slot or slot + every
end

-- slotAfter keeps the beat, and skips the runs that were missed.
local function slotAfter(previous, every, offset)
  return previous + every >= now and previous + every or alignedSlot(every, offset)
end

-- beyond moves a slot on by whole periods until it is later than bound.
local function beyond(bound, slot, every)
  if slot <= bound then slot = slot + (floor((bound - slot) / every) + 1) * every end
  return floor(slot)
end

-- addIteration makes a slot the scheduler's latest and adds its job.
local function addIteration(q, plan, slot, name, data)
  local id, delay = iterationId(plan, slot), math.max(slot + plan.lateBy - now, 0)
  local options = plan.options .. text(slot) .. '","delay":' .. text(delay) .. ',"timestamp":' .. nowText
    .. (plan.namesSlot and ',"prevMillis":' .. text(slot) or '') .. '}'
  write('ZADD', base .. 'repeat', text(slot), plan.id)
  ensureMeta(q)
  trimEvents(q)
  storeJob(q, id, name, data, options, nowText, delay, plan.priority, {'rjk', plan.id})
  enqueueJob(q, id, nowText, delay, plan.priority, plan.lifo)
  flush()
end
