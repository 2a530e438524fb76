local fs = require("rille.fs")
local hosts = require("rille.ranks.hosts")
local lu = require("luaunit")
local mpirun = require("rille.ranks.mpirun")
local process = require("rille.process")
local support = require("tests.support")
local T = {}

local function placed(text, job)
  job.hosts, job.program = hosts.parse(text, "f"), { "true" }
  local launch <close> = mpirun.prepare(job)
  return launch.hostfile:gsub(" slots=", ":"):gsub("\n", " ") .. launch.ranks
end

function T.test_ranks_are_spread_as_the_slots_are()
  lu.assertEquals(placed("a:2\r\nb", {}), "a:2 b:1 3")
  lu.assertEquals(placed("a\nb", { ranks = 5 }), "a:3 b:2 5")
  lu.assertEquals(placed("a:8\nb:4", { ranks = 6 }), "a:4 b:2 6")
  lu.assertEquals(placed("a\nb\nc", { ranks = 2 }), "a:1 b:1 2")
  lu.assertEquals(placed("u@a:8 port=23\nb", { ranks_per_host = 2 }), "u@a:2 port=23 b:2 4")
  support.raises("max_slots", placed, "a max_slots=2", { ranks = 3 })
end

function T.test_values_are_in_no_argument_and_the_hostfile_is_removed()
  local line
  do
    local launch <close> = mpirun.prepare({ hosts = hosts.parse("a", "f"), program = { "true" },
      variables = { HF_TOKEN = "secret" }, ssh = { "ssh", "-p", "23" } })
    line = process.quote(launch.arguments)
    lu.assertEquals(launch.environment.HF_TOKEN, "secret")
    lu.assertEquals(fs.read(line:match("%-%-hostfile (%S+)")), "a slots=1\n")
    lu.assertTrue(require("rille.host.private").is_private(line:match("%-%-hostfile (%S+)/")))
  end
  lu.assertNotStrContains(line, "secret")
  lu.assertStrContains(line, "-x HF_TOKEN")
  lu.assertStrContains(line, "--mca plm_rsh_args '-p 23'")
  lu.assertFalse(fs.exists(line:match("%-%-hostfile (%S+)/")))
end

function T.test_local_ranks_are_unbound_and_get_their_arguments()
  lu.skipIf(not process.find("mpirun"), "no mpirun")
  local program = { "sh", "-c", 'echo "$(nproc) $A $1 $2"', "-", ":", "$x y" }
  local launch <close> = mpirun.prepare({ ranks = 2, program = program, variables = { A = "a" } })
  lu.assertEquals(process.run(launch.arguments, { environment = launch.environment }).stdout,
    (process.run({ "nproc" }).stdout:gsub("\n", "") .. " a : $x y\n"):rep(2))
end

return T
