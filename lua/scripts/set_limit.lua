-- Sets or removes a global limit.
--
-- Arguments  {fields of meta, their values or none to remove them}
-- Reply      nothing
-- Twice      Repeats the reply, so a late request cannot undo a later change.
--#include queue

return once(function()
  runEvenWhenFull()
  local values = args[2] or {}
  for i, field in ipairs(args[1]) do
    if values[i] then call('HSET', KEYS[1], field, text(values[i])) else call('HDEL', KEYS[1], field) end
  end
  -- Workers that the old limit held back need not wait for their next poll.
  queueAt(base).wake = call('EXISTS', base .. 'wait', base .. 'prioritized') > 0
  flush()
  return {}
end)
