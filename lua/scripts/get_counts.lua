-- Counts the jobs in each state, at one moment.
--
-- Arguments  none
-- Reply      {waiting, prioritized, delayed, active, waiting-children, completed, failed}
-- Twice      Only reads.
--#include count

local function size(name) return call('ZCARD', base .. name) end

return answer({
  countWaiting(), size('prioritized'), size('delayed'), call('LLEN', base .. 'active'), size('waiting-children'),
  size('completed'), size('failed'),
})
