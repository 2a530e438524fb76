-- Ranks that are processes of one host.
local fs = require("rille.fs")
local lu = require("luaunit")
local process = require("rille.process")
local ranks = require("tests.support.ranks")
local support = require("tests.support")
local T = {}

local CHECK = 'require("tests.support.collectives").check(%s, 7, 5, 40000) '

local function assert_succeeds(job)
  job:wait()
  lu.assertEquals(job.code, 0, job.stderr)
  return job.stdout
end

function T.test_a_domain_with_and_without_single_copies()
  for _, environment in ipairs({ {}, { RILLE_COMM_NO_SINGLE_COPY = "1" } }) do
    for _, rank in ipairs(ranks.start_domain(2, CHECK:format("comm"), environment)) do
      assert_succeeds(rank)
    end
  end
end

function T.test_every_transport_under_mpirun()
  for _, case in ipairs({ { "auto", "shm" }, { "hccl", "mpi" }, { "open_mpi", "open_mpi" } }) do
    local job = ranks.launch(3, "local comm = rille.comm.world({ transport = arg[1] }) "
      .. CHECK:format("comm") .. [[
      local pair = comm:split(comm.rank % 2, -comm.rank)
      local sum = pair:all_reduce(rille.full({ 1 }, comm.rank + 1)):item()
      local all = comm:gather_values(("%d:%g"):format(pair.rank, sum))
      if comm.rank == 0 then
        local executable = require("rille.process").executable()
        local child = require("rille.process").run({ executable, "-e", "rille.comm.world().size" })
        io.write(comm.transport, " ", table.concat(all, " "), " ", child.stdout)
      end]], case[1])
    lu.assertEquals(assert_succeeds(job), case[2] .. " 1:4 0:2 0:4 1\n")
  end
end

function T.test_mpi_has_none_of_open_mpis_arithmetic_faults()
  local job = ranks.launch(2, [[
    local comm = rille.comm.world({ transport = "mpi" })
    local function reduce(op, dtype, ...)
      return comm:all_reduce(rille.full({ 67 }, (select(comm.rank + 1, ...)), dtype), op)
    end
    assert(reduce("sum", "i8", 100, 100):eq(-56):all():item())
    assert(reduce("sum", "i16", 30000, 30000):eq(-5536):all():item())
    assert(not reduce("max", "f32", 1, 0 / 0):isfinite():any():item())
    print("checked")]])
  lu.assertEquals(assert_succeeds(job), "checked\nchecked\n")
end

function T.test_a_job_ends_when_a_rank_goes_wrong_over_mpi()
  for _, case in ipairs({
    { "comm:barrier()", "rank 1 called barrier, but rank 0 called all_reduce %(sum%) of 4 f32" },
    { "require('rille.host.system').sleep(600)",
      "rank 0 waited [%d.]+ s for rank 1 in all_reduce" },
    { "", "rank 1 died or left while rank 0 waited for it in all_reduce" },
  }) do
    local job = ranks.launch(2, ([[
      local comm = rille.comm.world({ transport = "mpi" })
      comm:barrier()
      comm:set_timeout(%d)
      if comm.rank == 0 then comm:all_reduce(rille.ones(4)) else %s end]])
      :format(case[1]:find("sleep") and 1 or 200, case[1]))
    lu.assertEquals({ job.code, job.timed_out }, { 1, false })
    lu.assertStrMatches(job.stderr, ".*" .. case[2] .. ".*")
  end
end

function T.test_a_killed_rank_is_named_and_its_memory_has_no_name_to_outlive_it()
  local all = ranks.start_domain(3, [[
    print("joined") io.stdout:flush()
    local x = rille.zeros(100000)
    while true do comm:all_reduce(x) end]])
  process.wait_any({ all[2] }, 100, true)
  for path in support.read(("/proc/%d/maps"):format(all[2].pid)):gmatch("rw%-s [^/\n]*([^\n]*)") do
    lu.assertTrue(path == "/memfd:rille (deleted)" or path:find("/coverage/marks/") ~= nil, path)
  end
  lu.assertStrContains(support.read(("/proc/%d/maps"):format(all[2].pid)), "/memfd:rille")
  all[2]:kill("KILL")
  for _, rank in ipairs({ all[1], all[3] }) do
    rank:wait()
    lu.assertEquals(rank.code, 1)
    lu.assertStrMatches(rank.stderr, ".*rank 1 died or left while .* in all_reduce.*")
  end
end

function T.test_slurms_tasks_are_ranks()
  local result = support.rille({ "-e", "rille.comm.launched()" },
    { SLURM_PROCID = "1", SLURM_STEP_NUM_TASKS = "3" })
  lu.assertEquals(result.stdout, "1\t3\n")
  lu.assertEquals(support.succeed({ "-e", "rille.comm.launched()" },
    { SLURM_PROCID = "0", SLURM_NTASKS = "3" }), "0\t1\n") -- a batch script is no rank
end

function T.test_the_operation_by_rank_table_under_mpirun()
  local rank_table = support.temp_file(".json", [[
    {"status": "completed", "version": "1.0", "server_count": "2", "server_list": [
      {"server_id": "a", "device": [{"device_id": "0", "rank_id": "0"}]},
      {"server_id": "b", "device": [{"device_id": "3", "rank_id": "1"}]}]}]])
  local job = ranks.launch(2, [[
    local rank = 1 - rille.comm.launched()
    local operation = rille.comm.all_reduce_operation({ rank = rank, rank_size = 2,
      all_reduce_type = "prod", rank_table_file = arg[1] })
    local x, stream = rille.tensor({ -93, -48 }, "i16"), rille.comm.stream()
    operation:execute({ x }, x, nil, stream)
    stream:synchronize()
    if rank == 1 then print(operation.device_id, x:get(1), x:get(2)) end]], rank_table)
  lu.assertEquals(assert_succeeds(job), "3\t8649\t2304\n")
end

function T.test_a_c_program_builds_against_the_installed_header_and_library()
  local prefix, program = support.temp_path(), support.temp_path()
  local build = support.executable:match("^(.*)/bin/rille$")
  assert_succeeds(process.run({ "make", "install-library", "PREFIX=" .. prefix, "BUILD=" .. build,
    "--old-file=" .. build .. "/lib/librille.a" }, { environment = { MAKEFLAGS = false } }))
  lu.assertTrue(fs.exists(prefix .. "/include/rille/comm/all_reduce.h"))
  assert_succeeds(process.run({ "sh", "-c", (os.getenv("RILLE_TEST_CC") or "cc")
    .. ' -std=c11 -Wall -Wextra -Werror -o "$0" tests/comm/all_reduce_program.c'
    .. " $(pkg-config --cflags --libs rille)", program },
    { environment = { PKG_CONFIG_PATH = prefix .. "/lib/pkgconfig" } }))
  lu.assertEquals(assert_succeeds(process.run({ program, prefix })),
    "threads and processes agree\n")
end

return T
