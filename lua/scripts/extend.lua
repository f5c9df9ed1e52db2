-- Renews locks.
--
-- Arguments  {lock duration as text, ids, tokens, the deferred failure that means "cancelled"}
-- Reply      a verdict for each id: 'held', 'cancelled' (and held), 'no-lock' or 'not-owner'
-- Twice      Renews again. A lock that is gone is never made anew.

local ids, tokens = args[2], args[3]
local locks, verdicts, held = {}, {}, {}
for i = 1, #ids do locks[i] = base .. ids[i] .. ':lock' end
local owners = call('MGET', unpack(locks))

for i = 1, #ids do
  if owners[i] == tokens[i] then
    -- PEXPIRE, unlike SET, is allowed when Redis is full.
    call('PEXPIRE', locks[i], args[1])
    held[#held + 1] = ids[i]
    verdicts[i] = redis.pcall('HGET', base .. ids[i], 'defa') == args[4] and 'cancelled' or 'held'
  else
    verdicts[i] = owners[i] and 'not-owner' or 'no-lock'
  end
end
callWith('SREM', base .. 'stalled', held)
return answer(verdicts)
