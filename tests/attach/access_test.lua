local fs = require("rille.fs")
local json = require("rille.json")
local live = require("tests.support.live")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local support = require("tests.support")
local T = {}

local function mode_of(path)
  local pipe <close> = assert(io.popen("stat -c %a " .. support.quote(path)))
  return pipe:read("l")
end

local function new_key()
  local path = support.temp_path()
  lu.assertEquals(support.succeed({ "attach", "--new-key", path }), path .. ".pub\n")
  return path
end

function T.test_the_socket_is_private_under_any_umask_and_a_long_path()
  local out = support.temp_path() .. "/" .. ("long"):rep(40)
  local job <close> = live.spawn("umask 0; exec " .. support.command(
    runs.walk(out, "--steps", "1e9", "--pause", "0.01"), { TMPDIR = fs.parent(out) .. "/absent" }))
  job.out = out
  job:await("step ")
  job:ask("pause")
  local folder = fs.parent(json.read(out .. "/attach.json").socket)
  lu.assertEquals(mode_of(folder), "700")
  os.execute("chmod 755 " .. folder)
  job:refuse("status", "only a job's owner can attach")
  os.execute(("chmod 700 %s; cp -r %s %s.copy"):format(folder, out, out))
  support.refuse({ "attach", out .. ".copy", "-e", "stop" }, 1, "it is a copy of")
  support.refuse({ "attach", out, "--key", new_key() }, 2, "without --attach-tcp")
  job:ask("stop")
  job:succeed()
end

function T.test_tcp_admits_only_the_listed_keys()
  local listed, stranger = new_key(), new_key()
  lu.assertEquals(mode_of(listed), "600")
  local list = support.temp_file("", "\xef\xbb\xbf# who\r\n\r\n "
    .. fs.read(listed .. ".pub"):upper():gsub("\n", " me\r\n"))
  local job <close> = live.paused_job({ runs.WALK, "--attach-tcp", "127.0.0.1:0",
    "--attach-keys", list })
  local tcp, key = job:log():match("rille attach (tcp://127%.0%.0%.1:%d+) %-%-job%-key (%x+)")
  lu.assertEquals(job:ask("step()", "--key", listed), "1")
  lu.assertEquals(support.succeed({ "attach", tcp, "--job-key", key, "--key", listed, "-e",
    "run.step" }), "1\n")
  job:refuse("step()", "refused this key", "--key", stranger)
  job:refuse("step()", "check the job's key", "--key", listed, "--job-key",
    fs.read(stranger .. ".pub"):sub(1, 64))
  job:refuse("step()", "is no secret key", "--key", listed .. ".pub")
  support.refuse({ "attach", tcp, "-e", "step()" }, 2, "tcp needs --key")
  support.raises("handshake", require("rille.attach.connection").open, tcp, "without a key")
  os.execute("chmod 644 " .. listed)
  job:refuse("step()", "chmod 600", "--key", listed)
  support.refuse(runs.walk(support.temp_path(), "--attach-tcp", tcp, "--attach-keys", list), 1,
    "cannot listen on " .. tcp)
  lu.assertEquals(job:ask("run.step"), "1")
end

function T.test_wrong_usage()
  local key, out = new_key(), support.temp_path()
  local function refuse(code, message, ...)
    support.refuse(runs.walk(out, "--attach-tcp", ...), code, message)
    lu.assertFalse(fs.exists(out))
  end
  refuse(2, "go together", "127.0.0.1:0")
  refuse(2, "and a port", "127.0.0.1", "--attach-keys", key .. ".pub")
  refuse(1, key .. ":1: a public key is", "127.0.0.1:0", "--attach-keys", key)
  refuse(1, "lists no key", "127.0.0.1:0", "--attach-keys", support.temp_file("", "# none\n"))
  support.refuse({ "attach", "--new-key", key }, 1, "File exists")
  support.refuse({ "attach" }, 2, "the run's folder")
end

return T
