-- Renews one lock and touches no other key, so it runs while the queue's slot migrates. KEYS[1] is the lock.
--
-- Arguments  {lock duration as text, token}
-- Reply      'held', 'no-lock' or 'not-owner'
-- Twice      Renews again.

local owner = redis.pcall('GET', KEYS[1])
if owner ~= args[2] then return answer(owner and 'not-owner' or 'no-lock') end
call('PEXPIRE', KEYS[1], args[1])
return answer('held')
