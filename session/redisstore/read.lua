-- Reads a window of a history. ARGV is the room in bytes, the first slot, and
-- the execution numbers. The reply is flat: for each execution its place in the
-- window, head, state, length and a count, then that many slots' index and JSON.
local room, first_slot, reply = tonumber(ARGV[1]), tonumber(ARGV[2]), {}
local function add(value) reply[#reply + 1] = tostring(value) end

for i = 3, #ARGV do
  if room <= 0 then break end
  local number = ARGV[i]
  local stored = redis.call('HMGET', KEYS[1], number, number .. ':state', number .. ':length')
  if stored[1] then
    add(i - 3) add(stored[1]) add(stored[2]) add(stored[3]) add(0)
    local count_at = #reply
    room = room - #stored[1]
    for slot = first_slot, tonumber(stored[3]) - 1 do
      if room <= 0 then break end
      local json = redis.call('HGET', KEYS[1], number .. ':' .. slot)
      if json then
        add(slot)
        reply[#reply + 1] = json
        room = room - #json
      end
    end
    reply[count_at] = tostring((#reply - count_at) / 2)
  end
  first_slot = 0
end
return reply
