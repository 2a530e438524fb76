-- Over a slow link, waiting for the logged figures of other ranks delays the optimiser's step. This
-- sends them before that step and reads them after it.

--- Each rank sends this much, so that no exchange of lengths has to come first.
local BYTES = 8192

local function as_tensor(totals)
  local text = require("rille.comm.values").encode(totals)
  if #text + 4 > BYTES then
    require("rille.errors").fail("--async-log-allreduce: the logged figures take %d bytes, and it "
      .. "has room for %d", #text, BYTES - 4)
  end
  text = string.pack("<s4", text)
  return rille.tensor({ (text .. ("\0"):rep(BYTES - #text)):byte(1, -1) },
    { dtype = "u8", device = "cpu" })
end

local function from_tensor(bytes)
  local list = {}
  for rank, row in ipairs(bytes:reshape(-1, BYTES):to_table()) do
    list[rank] = require("rille.comm.values").decode(
      (string.unpack("<s4", string.char(table.unpack(row)))))
  end
  return list
end

return rille.feature({
  name = "async-log-allreduce",
  summary = "Combines the ranks' logged figures while the optimiser steps",
  on_workers = false,
  patch = function(hooks)
    local meeting = require("rille.ranks.meeting")

    hooks:replace("train.start_totals", function(totals)
      local comm = hooks.run.comm
      local handle = meeting.protect(comm.all_gather, comm, as_tensor(totals), { async = true })
      return function()
        local all = from_tensor(meeting.protect(handle.wait, handle))
        return meeting.comm and require("rille.parallel.sharing").by_team(all) or all
      end
    end)
  end,
})
