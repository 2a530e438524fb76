local lu = require("luaunit")
local preloaded = require("tests.support.preloaded")
local process = require("rille.process")
local ranks = require("tests.support.ranks")
local support = require("tests.support")
local T = {}

-- Rank 1 stalls just before it writes its share into rank 0's tensor, until rank 0 has given up.
local SCRIPT = [[
  local rank, stall = tonumber(arg[1]), arg[2]
  local comm, x = rille.comm.domain(stall, { rank = rank, size = 2 }), rille.ones(1 << 18)
  local brief = comm:split(0)
  brief:set_timeout(rank == 0 and 0.5 or 300)
  local _, problem = pcall(brief.all_reduce, brief, x)
  x:copy_from(7)
  local has_stalled = rank == 0 and os.remove(stall)
  comm:barrier()
  print(has_stalled, x:eq(7):all():item(), problem)]]

function T.test_a_peer_that_wakes_after_the_time_out_writes_nothing()
  local script, stall = ranks.script(SCRIPT), support.temp_path()
  local late <close> = process.start({ support.executable, script, 1, stall },
    { environment = preloaded("stalled_write", { STALL = stall }), timeout = 300 })
  local said = support.succeed({ script, 0, stall })
  late:wait()
  lu.skipIf(said:find("^nil"), "no rank came to write the other's memory")
  lu.assertStrMatches(said, "true\ttrue\t.*waited .* for rank 1 in all_reduce .* timed out\n")
end

return T
