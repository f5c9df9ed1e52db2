-- The last steps of an obliterate: deletes a page of schedulers and then, if no job is left, the queue's own keys.
--
-- Arguments  none
-- Reply      {'more' | 'done' | 'resumed'}
-- Twice      Repeats the reply.

local function keysOf(names)
  local keys = {}
  for i, name in ipairs(names) do keys[i] = base .. name end
  return unpack(keys)
end

return once(function()
  if call('HEXISTS', KEYS[1], 'paused') == 0 then return {'resumed'} end
  runEvenWhenFull()
  local schedulers = call('ZPOPMIN', base .. 'repeat', '1000')
  for i = 1, #schedulers, 2 do call('DEL', base .. 'repeat:' .. schedulers[i]) end
  if call('EXISTS', keysOf({
    'repeat', 'wait', 'paused', 'prioritized', 'delayed', 'active', 'waiting-children', 'completed', 'failed',
  })) > 0 then return {'more'} end

  call('UNLINK', keysOf({
    'meta', 'id', 'pc', 'marker', 'events', 'limiter', 'stalled', 'stalled-check', 'delay',
    'metrics:completed', 'metrics:completed:data', 'metrics:failed', 'metrics:failed:data',
  }))
  return {'done'}
end)
