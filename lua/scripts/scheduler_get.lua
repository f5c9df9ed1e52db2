-- Reads job schedulers.
--
-- Arguments  {ids}
-- Reply      {id, latest slot, the hash as a flat list} for each one that exists
-- Twice      Changes nothing.

local found = {}
for _, id in ipairs(args[1]) do
  local score = call('ZSCORE', base .. 'repeat', id)
  if score then found[#found + 1] = {id, floor(number(score) or 0), call('HGETALL', base .. 'repeat:' .. id)} end
end
return answer(found)
