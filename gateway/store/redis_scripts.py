"""The operations that take several commands, as Lua scripts, which Redis runs without interruption."""

from gateway.store import shares

ENTRY_PREFIX = "seekgate:entry:"
SHARES_PREFIX = "seekgate:shares:"
USAGE_PREFIX = "seekgate:tally:"

# These functions apply the rule of `gateway.store.shares`. Each scope has a hash of its entries' sizes and a
# set of them sorted by expiry. An entry that Redis has expired counts until it is swept from those.
_SHARES = f"""
local ENTRY, SHARES = '{ENTRY_PREFIX}', '{SHARES_PREFIX}'
local OVERHEAD, STEP = {shares.ENTRY_OVERHEAD}, {shares.STEP_ENTRIES}
local SCOPES, TOTAL, DISPLACED = SHARES .. 'scopes', SHARES .. 'total', SHARES .. 'displaced'
local SIZES, EXPIRIES = SHARES .. 'sizes:', SHARES .. 'expiries:'
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- Marks are sorted after all other entries. The fraction keeps the writes of one millisecond in order.
local MARKS = 4e12
local function rank(lifetime, size)
  return now + lifetime + time[2] % 1000 / 1000 + (tonumber(size) <= {shares.MARK_BYTES} and MARKS or 0)
end

local function resize(scope, change)
  if tonumber(redis.call('ZINCRBY', SCOPES, change, scope)) <= 0 then redis.call('ZREM', SCOPES, scope) end
  return redis.call('INCRBY', TOTAL, change)
end

local function erase(scope, key)
  local erased = redis.call('DEL', ENTRY .. scope .. ':' .. key)
  local size = redis.call('HGET', SIZES .. scope, key)
  redis.call('ZREM', EXPIRIES .. scope, key)
  if size then
    redis.call('HDEL', SIZES .. scope, key)
    resize(scope, -size)
  end
  return erased
end
"""

_MAKE_ROOM = """
local function make_room(capacity, low_water)
  local displaced, used = {}, tonumber(redis.call('GET', TOTAL) or 0)
  for step = 1, used > capacity and 10 * STEP or 0 do
    local scope, size = unpack(redis.call('ZRANGE', SCOPES, -1, -1, 'WITHSCORES'))
    if not scope then redis.call('DEL', TOTAL) break end
    local key = redis.call('ZRANGE', EXPIRIES .. scope, 0, 0)[1]
    if not key then  -- Only a server that evicts keys gets here.
      redis.call('DEL', SIZES .. scope)
      resize(scope, -size)
    elseif erase(scope, key) == 1 then
      displaced[scope] = (displaced[scope] or 0) + 1
    end
    used = tonumber(redis.call('GET', TOTAL))
    if used <= (step < STEP and low_water or capacity) then break end
  end
  for scope, count in pairs(displaced) do redis.call('HINCRBY', DISPLACED, scope, count) end
  return cjson.encode(displaced)
end
"""

# A server that is out of memory lets a script go on only if its first write frees some, as ZREM does.
COUNT = f"""{_SHARES}{_MAKE_ROOM}
for i = 3, #ARGV, 4 do
  local scope, key, length, lifetime = unpack(ARGV, i, i + 3)
  redis.call('ZREM', EXPIRIES .. scope, key)
  redis.call('ZADD', EXPIRIES .. scope, rank(lifetime, length), key)
  resize(scope, length + OVERHEAD - (redis.call('HGET', SIZES .. scope, key) or 0))
  redis.call('HSET', SIZES .. scope, key, length + OVERHEAD)
end
return make_room(tonumber(ARGV[1]), tonumber(ARGV[2]))
"""

REFUSE = f"""{_SHARES}
erase(ARGV[1], ARGV[2])
redis.call('HINCRBY', DISPLACED, ARGV[1], 1)
return cjson.encode({{[ARGV[1]] = 1}})
"""

DELETE = f"{_SHARES} return erase(ARGV[1], ARGV[2])"

EXTEND = f"""{_SHARES}
local found = {{}}
for i = 3, #ARGV do
  local entry = ENTRY .. ARGV[1] .. ':' .. ARGV[i]
  local left = redis.call('PTTL', entry)
  if left >= 0 and left < tonumber(ARGV[2]) then
    redis.call('PEXPIRE', entry, ARGV[2])
    redis.call('ZADD', EXPIRIES .. ARGV[1], 'XX', rank(ARGV[2], redis.call('STRLEN', entry)), ARGV[i])
  end
  found[i - 2] = left == -2 and 0 or 1
end
return found
"""

# Each call sweeps the next hundred scopes. INFO tells what CONFIG would, which managed servers refuse.
SWEEP = f"""{_SHARES}{_MAKE_ROOM}
local displaced = '{{}}'
if redis.call('GET', KEYS[1]) == ARGV[1] then
  local first, left = ARGV[2] % math.max(1, math.ceil(redis.call('ZCARD', SCOPES) / 100)) * 100, 5 * STEP
  for _, scope in ipairs(redis.call('ZRANGE', SCOPES, first, first + 99)) do
    for _, from in ipairs({{0, MARKS}}) do
      local expired = redis.call('ZRANGEBYSCORE', EXPIRIES .. scope, from, from + now - 1, 'LIMIT', 0, left)
      for _, key in ipairs(expired) do erase(scope, key) end
      left = left - #expired
    end
  end
  displaced = make_room(tonumber(ARGV[3]), tonumber(ARGV[4]))
end
local info = redis.pcall('INFO', 'memory')
return {{displaced, tonumber(redis.call('GET', TOTAL) or 0), type(info) == 'string' and info or ''}}
"""

READ_SPACE = f"""{_SHARES}
local found, sizes = {{}}, redis.call('ZRANGE', SCOPES, 0, -1, 'WITHSCORES')
local displaced = redis.call('HGETALL', DISPLACED)
for i = 1, #sizes, 2 do found[sizes[i]] = {{tonumber(sizes[i + 1]), 0}} end
for i = 1, #displaced, 2 do
  found[displaced[i]] = {{(found[displaced[i]] or {{0}})[1], tonumber(displaced[i + 1])}}
end
return cjson.encode(found)
"""

# This repeats `policies.limits.try_charges`, and a property test checks that the two agree.
TRY_CHARGES = """
local now, counters, changed, denials = tonumber(ARGV[2]), {}, {}, {}

local function load(key)
  if not counters[key] then
    counters[key] = {}
    for bucket, held in pairs(cjson.decode(redis.call('GET', 'seekgate:meter:' .. key) or '{}')) do
      if held[2] > now then counters[key][bucket] = held end
    end
  end
  return counters[key]
end

local function frees_at(counter, limit, otherwise)
  local excess, buckets = -limit, {}
  for _, held in pairs(counter) do
    if held[2] > now then excess, buckets[#buckets + 1] = excess + held[1], held end
  end
  if excess < 0 then return nil end
  table.sort(buckets, function(a, b) return a[2] < b[2] end)
  for _, held in ipairs(buckets) do
    excess = excess - held[1]
    if excess < 0 then return held[2] end
  end
  return otherwise
end

for number, charges in ipairs(cjson.decode(ARGV[1])) do
  local denial = false
  for position, charge in ipairs(charges) do
    local key, _, expires, _, limit = unpack(charge)
    local at = limit ~= cjson.null and frees_at(load(key), limit, expires)
    if at and (not denial or at - now > denial[2]) then denial = {position - 1, at - now} end
  end
  denials[number] = denial
  for _, charge in ipairs(denial and {} or charges) do
    local key, bucket, expires, amount, _, replaces = unpack(charge)
    if amount ~= 0 or replaces then
      local held = load(key)[bucket] or {0, now}
      counters[key][bucket] = {replaces and amount or held[1] + amount, math.max(held[2], expires)}
      changed[key] = true
    end
  end
end

for key in pairs(changed) do
  local last = now + 1
  for _, held in pairs(counters[key]) do last = math.max(last, held[2]) end
  redis.call('SET', 'seekgate:meter:' .. key, cjson.encode(counters[key]), 'EX', math.ceil(last - now))
end
return cjson.encode(denials)
"""

# An audit log is a set sorted by time. An index hash holds how long each log keeps its lines.
WRITE_LEDGER = """
if redis.call('GET', KEYS[1]) == ARGV[1] then return end
redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
local usages, audit_logs, keep_lines, keep_seconds = unpack(cjson.decode(ARGV[3]))
for _, usage in ipairs(usages) do
  for name, count in pairs(usage[3]) do redis.call('HINCRBY', usage[1], name, count) end
  redis.call('PEXPIRE', usage[1], usage[2])
end
for key, lines in pairs(audit_logs) do
  for _, line in ipairs(lines) do redis.call('ZADD', key, line[1], line[2]) end
  redis.call('ZREMRANGEBYRANK', key, 0, -keep_lines - 1)
  redis.call('EXPIRE', key, math.ceil(keep_seconds))
  redis.call('HSET', KEYS[2], key, keep_seconds)
end
"""

READ_USAGE = """
local flat, counts = redis.call('HGETALL', KEYS[1]), {}
for i = 1, #flat, 2 do counts[flat[i]] = tonumber(flat[i + 1]) end
return cjson.encode(counts)
"""

# A step covers the same span of time in every log. The span is halved until it holds few enough lines.
SCAN_AUDIT_LOG = """
local now, before, rows = tonumber(redis.call('TIME')[1]), '(' .. ARGV[2], tonumber(ARGV[3])
local keys, holds, lacks = unpack(cjson.decode(ARGV[4]))
local oldest, first, newest, reached = {}, math.huge, 0, 0
for _, key in ipairs(#keys > 0 and keys or redis.call('HKEYS', KEYS[1])) do
  local since = math.max(tonumber(ARGV[1]), now - (redis.call('HGET', KEYS[1], key) or 0))
  local latest = redis.call('ZREVRANGEBYSCORE', key, before, since, 'WITHSCORES', 'LIMIT', 0, 1)[2]
  if latest then
    oldest[key], first, newest = since, math.min(first, since), math.max(newest, tonumber(latest))
    local rank = redis.call('ZCOUNT', key, '-inf', before) - rows - 1
    if rank >= 0 then
      reached = math.max(reached, tonumber(redis.call('ZRANGE', key, rank, rank, 'WITHSCORES')[2]))
    end
  end
end
reached = math.max(reached, first)
for _ = 1, 50 do
  local count = 0
  for key, since in pairs(oldest) do
    local lines = redis.call('ZCOUNT', key, math.max(since, reached), before)
    if lines == 0 then oldest[key] = nil end
    count = count + lines
  end
  if count <= 2 * rows then break end
  reached = (reached + newest) / 2
end

local function matches(line)
  for _, text in ipairs(holds) do if not line:find(text, 1, true) then return false end end
  for _, text in ipairs(lacks) do if line:find(text, 1, true) then return false end end
  return true
end

local found, times = {}, {}
for key, since in pairs(oldest) do
  for _, line in ipairs(redis.call('ZRANGEBYSCORE', key, math.max(since, reached), before)) do
    if matches(line) then found[#found + 1], times[line] = line, tonumber(redis.call('ZSCORE', key, line)) end
  end
end
table.sort(found, function(a, b) return times[a] > times[b] end)
return {cjson.encode(found), reached > first and string.format('%.17g', reached) or ''}
"""

# A collection is a hash, and a set of its latest writes that is sorted by their numbers. Neither has an
# expiry, so Redis's `volatile-*` policies never evict them.
WRITE_RECORDS = """
local changes, expected = unpack(cjson.decode(ARGV[1]))
for key, value in pairs(expected) do
  if (redis.call('HGET', KEYS[1], key) or cjson.null) ~= value then return 0 end
end
local latest = redis.call('ZRANGE', KEYS[2], -1, -1, 'WITHSCORES')
redis.call('ZADD', KEYS[2], (latest[2] or 0) + 1, ARGV[2])
redis.call('ZREMRANGEBYRANK', KEYS[2], 0, -ARGV[3] - 1)
for key, value in pairs(changes) do
  if value == cjson.null then redis.call('HDEL', KEYS[1], key)
  else redis.call('HSET', KEYS[1], key, value) end
end
return 1
"""

SCAN_RECORDS = """
local cursor, flat = unpack(redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', 1000))
local page = {}
for i = 1, #flat, 2 do page[flat[i]] = flat[i + 1] end
return {cursor, cjson.encode(page)}
"""

READ_RECORD_CHANGES = """
local latest = redis.call('ZRANGE', KEYS[2], -1, -1, 'WITHSCORES')
local number, stamp = tonumber(latest[2] or 0), latest[1] and cjson.decode(latest[1])[1] or ''
if number == tonumber(ARGV[1]) and stamp == ARGV[2] then return {number, stamp, '{}'} end
local since = redis.call('ZRANGEBYSCORE', KEYS[2], ARGV[1], ARGV[1])[1]
if not since or cjson.decode(since)[1] ~= ARGV[2] then return {number, stamp, 'null'} end
local changes = {}
for _, revision in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], '(' .. ARGV[1], '+inf')) do
  for _, key in ipairs(cjson.decode(revision)[2]) do
    changes[key] = redis.call('HGET', KEYS[1], key) or cjson.null
  end
end
return {number, stamp, cjson.encode(changes)}
"""

# The scan also finds the entries that release 0.1.0 wrote, which are in no scope's set.
PURGE = f"""{_SHARES}
local prefix, usage = ENTRY .. ARGV[1] .. ':', '{USAGE_PREFIX}' .. ARGV[1] .. '/'
local pattern = 'seekgate:*:' .. ARGV[1] .. '[:/]*'
local cursor, keys = unpack(redis.call('SCAN', ARGV[2], 'MATCH', pattern, 'COUNT', STEP))
local erased = redis.call('ZCARD', KEYS[2])
redis.call('UNLINK', KEYS[2])
redis.call('HDEL', KEYS[1], KEYS[2])
for _, key in ipairs(keys) do
  if key:sub(1, #prefix) == prefix then erased = erased + erase(ARGV[1], key:sub(#prefix + 1))
  elseif key:sub(1, #usage) == usage then redis.call('UNLINK', key) end
end
return {{cursor, erased}}
"""

# The SET also detects a server that is read-only or out of memory. Each call trims a different audit log.
MAINTAIN = """
redis.call('SET', KEYS[1], ARGV[1], 'NX')
local format = redis.call('GET', KEYS[1])
local audit_logs = format == ARGV[1] and redis.call('HKEYS', KEYS[2]) or {}
if #audit_logs > 0 then
  local now = tonumber(redis.call('TIME')[1])
  local key = audit_logs[now % #audit_logs + 1]
  redis.call('ZREMRANGEBYSCORE', key, '-inf', now - redis.call('HGET', KEYS[2], key))
  if redis.call('EXISTS', key) == 0 then redis.call('HDEL', KEYS[2], key) end
end
local excess, sizes = -ARGV[2], {}
for _, key in ipairs(audit_logs) do
  sizes[key] = redis.call('ZCARD', key)
  excess = excess + sizes[key]
end
if excess > 0 then  -- The longest logs are cut to one length.
  table.sort(audit_logs, function(a, b) return sizes[a] > sizes[b] end)
  local kept, last = -math.min(excess, 20000), 0
  repeat
    last = last + 1
    kept = kept + sizes[audit_logs[last]]
  until kept >= last * (sizes[audit_logs[last + 1]] or 0)
  for i = 1, last do redis.call('ZREMRANGEBYRANK', audit_logs[i], 0, -math.floor(kept / last) - 1) end
end
return format
"""
