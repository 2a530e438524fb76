local cuda = require("tests.support.cuda")
local fs = require("rille.fs")
local lu = require("luaunit")
local support = require("tests.support")
local training = require("tests.support.training")
local T = {}

local prefix

-- Builds the example away from the source tree, against the headers as they are installed.
local function build_example(name, flags)
  if not prefix then
    prefix = support.temp_path()
    assert(os.execute("MAKEFLAGS= make --silent install-headers PREFIX=" .. prefix))
    fs.write(prefix .. "/example.c", fs.read("tests/fixtures/backends/example.c"))
  end
  local folder = support.temp_path()
  fs.make_folder(folder)
  assert(os.execute(("cd %s && cc -std=c11 -Wall -Werror -shared -fPIC -Iinclude %s *.c -o %s")
    :format(prefix, flags or "", ("%s/%s.so"):format(folder, name))))
  return { RILLE_BACKEND_PATH = "/absent::" .. folder }, folder
end

function T.test_a_back_end_built_out_of_tree_computes()
  local found = build_example("example")
  lu.assertStrContains(support.succeed({ "devices" }, found),
    "example Example accelerator, 1 GiB")
  lu.assertEquals(support.succeed({ "-e", [[local x = rille.tensor({ 3, 4 }):to("example")
    return x.device, require("rille.tensor.ops").sum_squares(x):item(), pcall(x.exp, x)]] }, found),
    "example\t25.0\tfalse\texp: example has no unary kernel\n")
end

function T.test_a_library_that_cannot_serve_is_named_with_the_cause()
  local found, folder = build_example("old", "-DVERSION=1")
  fs.write(folder .. "/text.so", "no library")
  local listing = support.succeed({ "devices" }, found)
  lu.assertStrContains(listing, "old     absent: it was built for version 1 of the device")
  lu.assertStrContains(listing, "text    absent: it does not load: " .. folder .. "/text.so")
end

function T.test_a_back_end_loads_only_when_it_is_used()
  local loaded = "return io.open('/proc/self/maps'):read('a'):find('cuda.so', 1, true) ~= nil"
  lu.assertEquals(support.succeed({ "-e", "rille.ones(2):to('f16') " .. loaded },
    cuda.environment()), "false\n")
  lu.assertEquals(support.succeed({ "-e", "rille.empty(2, { device = 'cuda' }) " .. loaded },
    cuda.environment()), "true\n")
end

function T.test_it_says_why_there_is_no_gpu()
  for _, case in ipairs({
    { { STAND_IN_DRIVER = 0 }, "no NVIDIA driver is installed" },
    { { STAND_IN_DRIVER = 12040 }, "the NVIDIA driver serves CUDA 12, but rille was built with" },
    { { STAND_IN_DEVICES = 0 }, "it finds none" },
    { { STAND_IN_MAJOR = 7 }, "Stand-in for tests, sm_76 is older than sm_80" },
  }) do
    local variables, cause = cuda.environment(case[1]), case[2]
    lu.assertStrContains(support.succeed({ "devices" }, variables), "cuda    absent: " .. cause)
    local result = support.rille(training.arguments(support.temp_path(), "--device", "cuda"),
      variables)
    lu.assertEquals(result.code, 2)
    lu.assertStrContains(result.stderr, "--device: there is no device 'cuda': " .. cause)
  end
end

function T.test_a_build_without_nvcc_says_so()
  lu.assertStrContains(support.succeed({ "-e", [[require("rille.backends").folders = {}
    return select(2, rille.device.list())[1].problem]] }), "put nvcc 12 or later on the path")
end

function T.test_the_library_that_nvcc_built_loads()
  local built = support.executable:gsub("[^/]*/[^/]*$", "") .. "lib/rille/cuda.so"
  lu.skipIf(not fs.exists(built), "this build has no nvcc")
  assert(package.loadlib(built, "rille_backend_entry")) -- which resolves every symbol at once
  local line = support.succeed({ "devices" }):match("\ncuda[^\n]*")
  lu.assertNotNil(line:find("sm_%d+") or line:find("driver") or line:find("CUDA%-capable"), line)
end

function T.test_several_gpus_have_numbers_and_tensors_move_between_them()
  lu.assertEquals(support.succeed({ "-e", [[rille.device.use("cuda")
    local x = rille.tensor({ { 1, 2 }, { 3, 4 } }):transpose(1, 2):to(rille.device.by_id(1))
    return rille.device.current(), rille.device.count(), x.device, x:clone():to_list()[2] ]] },
    cuda.environment({ STAND_IN_DEVICES = 2 })), "cuda:0\t2\tcuda:1\t3.0\n")
end

function T.test_a_device_with_no_transport_is_named()
  local result = support.rille({ "-e",
    'rille.comm.world():all_gather(rille.empty(3, { device = "example:0" }))' },
    build_example("example"))
  lu.assertEquals(result.code, 1)
  lu.assertStrContains(result.stderr, "no transport carries tensors on example")
end

return T
