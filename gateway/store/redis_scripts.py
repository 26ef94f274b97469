"""The operations that take several commands, as Lua, which Redis runs without interruption."""

# The twin of `policies.limits.settle`; a property test holds the two to the same answers.
SETTLE = """
local now, meters, changed, denials = tonumber(ARGV[2]), {}, {}, {}

local function load(key)
  if not meters[key] then
    meters[key] = {}
    for part, held in pairs(cjson.decode(redis.call('GET', 'seekgate:meter:' .. key) or '{}')) do
      if held[2] > now then meters[key][part] = held end
    end
  end
  return meters[key]
end

local function frees_at(meter, limit, otherwise)
  local excess, parts = -limit, {}
  for _, held in pairs(meter) do
    if held[2] > now then excess, parts[#parts + 1] = excess + held[1], held end
  end
  if excess < 0 then return nil end
  table.sort(parts, function(a, b) return a[2] < b[2] end)
  for _, held in ipairs(parts) do
    excess = excess - held[1]
    if excess < 0 then return held[2] end
  end
  return otherwise
end

for number, ticket in ipairs(cjson.decode(ARGV[1])) do
  local denial = false
  for position, charge in ipairs(ticket) do
    local key, _, expires, _, limit = unpack(charge)
    local at = limit ~= cjson.null and frees_at(load(key), limit, expires)
    if at and (not denial or at - now > denial[2]) then denial = {position - 1, at - now} end
  end
  denials[number] = denial
  for _, charge in ipairs(denial and {} or ticket) do
    local key, part, expires, amount, _, replaces = unpack(charge)
    if amount ~= 0 or replaces then
      local held = load(key)[part] or {0, now}
      meters[key][part] = {replaces and amount or held[1] + amount, math.max(held[2], expires)}
      changed[key] = true
    end
  end
end

for key in pairs(changed) do
  local last = now + 1
  for _, held in pairs(meters[key]) do last = math.max(last, held[2]) end
  redis.call('SET', 'seekgate:meter:' .. key, cjson.encode(meters[key]), 'EX', math.ceil(last - now))
end
return cjson.encode(denials)
"""

# A journal is a sorted set by time. The hash of all journals holds how long each keeps its lines.
RECORD = """
if redis.call('GET', KEYS[1]) == ARGV[1] then return end
redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
local tallies, journals, keep_lines, keep_seconds = unpack(cjson.decode(ARGV[3]))
for _, tally in ipairs(tallies) do
  for name, count in pairs(tally[3]) do redis.call('HINCRBY', tally[1], name, count) end
  redis.call('PEXPIRE', tally[1], tally[2])
end
for key, lines in pairs(journals) do
  for _, line in ipairs(lines) do redis.call('ZADD', key, line[1], line[2]) end
  redis.call('ZREMRANGEBYRANK', key, 0, -keep_lines - 1)
  redis.call('EXPIRE', key, math.ceil(keep_seconds))
  redis.call('HSET', KEYS[2], key, keep_seconds)
end
"""

READ_TALLY = """
local flat, counts = redis.call('HGETALL', KEYS[1]), {}
for i = 1, #flat, 2 do counts[flat[i]] = tonumber(flat[i + 1]) end
return cjson.encode(counts)
"""

READ_JOURNAL = """
local now, limit, best, lines = tonumber(redis.call('TIME')[1]), tonumber(ARGV[2]), {}, {}
for _, key in ipairs(ARGV[1] == '' and redis.call('HKEYS', KEYS[1]) or {ARGV[1]}) do
  local oldest = math.max(now - (redis.call('HGET', KEYS[1], key) or 0), best[limit] and best[limit][1] or 0)
  local flat = redis.call('ZREVRANGEBYSCORE', key, '+inf', oldest, 'WITHSCORES', 'LIMIT', 0, limit)
  for i = 1, #flat, 2 do best[#best + 1] = {tonumber(flat[i + 1]), flat[i]} end
  table.sort(best, function(a, b) return a[1] > b[1] end)
  for i = #best, limit + 1, -1 do best[i] = nil end
end
for i, found in ipairs(best) do lines[i] = found[2] end
return lines
"""

PURGE = """
local cursor, keys = unpack(redis.call('SCAN', ARGV[2], 'MATCH', ARGV[1], 'COUNT', 1000))
local erased = redis.call('ZCARD', KEYS[2])
redis.call('DEL', KEYS[2])
redis.call('HDEL', KEYS[1], KEYS[2])
for _, key in ipairs(keys) do erased = erased + redis.call('DEL', key) end
return {cursor, erased}
"""

# The SET also fails on a server that is read-only or out of memory. Each call trims another journal.
TEND = """
redis.call('SET', KEYS[1], ARGV[1], 'NX')
local format = redis.call('GET', KEYS[1])
local journals = format == ARGV[1] and redis.call('HKEYS', KEYS[2]) or {}
if #journals > 0 then
  local now = tonumber(redis.call('TIME')[1])
  local key = journals[now % #journals + 1]
  redis.call('ZREMRANGEBYSCORE', key, '-inf', now - redis.call('HGET', KEYS[2], key))
  if redis.call('EXISTS', key) == 0 then redis.call('HDEL', KEYS[2], key) end
end
return format
"""
