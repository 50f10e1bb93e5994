-- Applies one batch. ARGV is read in the order in which apply.go writes it.
local at = 0
local function take()
  at = at + 1
  return ARGV[at]
end
local function flag() return take() == '1' end
local function count() return tonumber(take()) end

local prefix, version, tombstone_seconds = take(), take(), take()
local feed, from, to = take(), take(), take()
local feeds, garbage, sessions = prefix .. 'feeds', prefix .. 'garbage', prefix .. 'sessions'

local function discard(blob)
  if blob and blob ~= '' then redis.call('SADD', garbage, blob) end
end

-- Replaces a head or a slot. Empty JSON removes it.
local function set(history, field, json, blob)
  local old = redis.call('HGET', history, field .. ':blob')
  if old and old ~= blob then
    discard(old)
    redis.call('HDEL', history, field .. ':blob')
  end
  if blob ~= '' then redis.call('HSET', history, field .. ':blob', blob) end
  if json == '' then
    redis.call('HDEL', history, field)
  else
    redis.call('HSET', history, field, json)
  end
end

local function execution(history, accepted)
  local number, length, state, final = take(), take(), take(), flag()
  local stored = redis.call('HMGET', history, number .. ':length', number .. ':final')
  accepted = accepted and not stored[2]
  if accepted then
    for slot = tonumber(length), (tonumber(stored[1]) or 0) - 1 do
      set(history, number .. ':' .. slot, '', '')
    end
    redis.call('HSET', history, number .. ':length', length, number .. ':state', state)
    if final then redis.call('HSET', history, number .. ':final', '1') end
  end
  for _ = 1, count() do
    local field, json, blob = take(), take(), take()
    if accepted then set(history, field, json, blob) else discard(blob) end
  end
end

local function update_table(id, accepted)
  local key = prefix .. take() .. ':' .. id
  if flag() and accepted then redis.call('UNLINK', key) end
  for _ = 1, count() do
    local name, value = take(), take()
    if accepted and value == '' then
      redis.call('HDEL', key, name)
    elseif accepted then
      redis.call('HSET', key, name, value)
    end
  end
end

local function update(refused)
  local id, epoch, json, group, keep, delete = take(), take(), take(), take(), flag(), flag()
  local record = prefix .. 'record:' .. id
  local history, tombstone = prefix .. 'history:' .. id, prefix .. 'deleted:' .. id
  local stored, stored_group = unpack(redis.call('HMGET', record, 'epoch', 'group'))
  local accepted
  if stored then -- Epochs are compared as text, because Lua's numbers have 53 bits.
    accepted = #epoch > #stored or (#epoch == #stored and epoch >= stored)
  else
    accepted = redis.call('EXISTS', tombstone) == 0
  end
  if not accepted then
    refused[#refused + 1] = id
  elseif delete then
    redis.call('UNLINK', record, history)
    redis.call('SREM', sessions, id)
    if stored_group then redis.call('SREM', prefix .. 'group:' .. stored_group, id) end
    redis.call('SET', tombstone, '1', 'EX', tombstone_seconds)
  else
    if not (stored and keep) then
      redis.call('HSET', record, 'epoch', epoch, 'json', json)
      if group ~= '' and group ~= stored_group then
        if stored_group then redis.call('SREM', prefix .. 'group:' .. stored_group, id) end
        redis.call('HSET', record, 'group', group)
        redis.call('SADD', prefix .. 'group:' .. group, id)
      end
    end
    if not stored then redis.call('SADD', sessions, id) end
  end
  for _ = 1, count() do
    local key = take()
    if accepted then discard(key) end
  end
  for _ = 1, count() do update_table(id, accepted) end
  for _ = 1, count() do execution(history, accepted and not delete) end
end

local position, refused = redis.call('HGET', feeds, feed) or '0', {}
if position == from then
  -- A full Redis refuses only a script's first write, and only one that adds.
  redis.call('SET', prefix .. 'version', version, 'NX')
  if redis.call('GET', prefix .. 'version') ~= version then
    return redis.error_reply('ERR the keys have another version: upgrade Cellblock')
  end
  redis.call('HSET', feeds, feed, from)
  for _ = 1, count() do update(refused) end
elseif position ~= to then
  return false
end
redis.call('HSET', feeds, feed, to) -- for a repeated batch too, so that WAIT has a write to wait for
table.insert(refused, 1, tostring(redis.call('EXISTS', garbage)))
return refused
