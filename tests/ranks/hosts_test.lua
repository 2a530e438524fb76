local hosts = require("rille.ranks.hosts")
local lu = require("luaunit")
local support = require("tests.support")
local T = {}

local function read(text)
  local words = {}
  for i, host in ipairs(hosts.parse(text, "f")) do
    words[i] = host.name .. (host.slots > 1 and "*" .. host.slots or "")
  end
  return table.concat(words, " ")
end

function T.test_every_dialect()
  for text, expected in pairs({
    ["192.0.2.6\n192.0.2.7\n"] = "192.0.2.6 192.0.2.7",
    ["node1 slots=8 max_slots=8\nnode2 slots = 2\tmax-slots =4"] = "node1*8 node2*2",
    ["a cpu=2\nb count=3\nc max_slots=4\nd SLOTS=5"] = "a*2 b*3 c*4 d*5",
    ["# x\na // y\n/* b\nc */ d /* e */ slots=2 # /*\nf"] = "a d*2 f",
    ["a\nb\na\nA"] = "a*3 b",
    ["a slots=2\nb\na slots=3"] = "a*5 b",
    ["node1:8 # first\nnode2:4\nnode3"] = "node1*8 node2*4 node3",
    ["2001:db8::1 slots=2\n::1\n[2001:db8::2]:4\nfe80::1%eth0"] =
      "2001:db8::1*2 ::1 2001:db8::2*4 fe80::1%eth0",
    ["\xef\xbb\xbfa\r\n\r\n  b:2  \r\nc\rd"] = "a b*2 c d",
    ["node1\nnode01\nw.1.example\nw.2.example"] = "node1 node01 w.1.example w.2.example",
    ["n[1-2]:2, gpu7:3\nm[1-2] slots=4"] = "n1*2 n2*2 gpu7*3 m1*4 m2*4",
  }) do
    lu.assertEquals(read(text), expected, text)
    local parsed = hosts.parse(text, "f")
    lu.assertEquals(hosts.parse(hosts.format(parsed), "f"), parsed)
  end
end

function T.test_slurm_lists_expand_as_slurm_does()
  for text, expected in pairs({
    ["node[01-03,07],gpu7"] = "node01 node02 node03 node07 gpu7",
    ["node[08-11]"] = "node08 node09 node10 node11",
    ["node[8-11]"] = "node8 node9 node10 node11",
    ["n[1-2,5],gpu7"] = "n1 n2 n5 gpu7",
    ["n[001-3]"] = "n001 n002 n003",
    ["r[1-2]n[01-02]"] = "r1n01 r1n02 r2n01 r2n02",
    ["n[1-2]-ib"] = "n1-ib n2-ib",
    ["n[3,1,3]"] = "n3*2 n1",
    ["r[7]n[1-2]p[03][4-5]"] = "r7n1p034 r7n1p035 r7n2p034 r7n2p035",
  }) do
    lu.assertEquals(read(text), expected, text)
  end
end

function T.test_users_and_ports()
  lu.assertEquals(hosts.parse("ann@a\nb username=bo port=2222", "f"), {
    { name = "a", slots = 1, user = "ann" }, { name = "b", slots = 1, user = "bo", port = 2222 } })
end

function T.test_refusals_name_the_line_and_cause()
  for line, cause in pairs({
    ["n[3-1]"] = "runs backwards", ["n[1-2"] = "do not match", ["n[1,2"] = "do not match",
    ["n[]"] = "no number", ["n[1-99999999999]"] = "more than 100000",
    ["a[1-999]b[1-999]"] = "more than 100000", ["a:0"] = "from 1 to", ["a:"] = "from 1 to",
    ["a:x"] = "from 1 to", ["a slots=-1"] = "from 1 to", ["a slots=1.5"] = "from 1 to",
    ["a slots=99999999999999999999"] = "from 1 to", ["a:2 slots=2"] = "given twice",
    ["a slots=4 max_slots=2"] = "above max_slots", ["a gpus=2"] = "not understood",
    ["a 8"] = "not understood", ["-oProxyCommand"] = "starts with -", ["a;id"] = "no host name",
    ["$(id)"] = "no host name", ["a`id`"] = "no host name", ["a/b"] = "no host name",
    ["a:1:2"] = "no host name", ["-x@a"] = "no user name", ["ok port=2"] = "port 2 here",
    ["ok:1000000"] = "slots in all", ["n[1," .. ("0"):rep(18) .. "]" .. ("a"):rep(240)] = "longer",
    ["/* a"] = "has no */", [("a"):rep(300)] = "longer than",
    [(":"):rep(100)] = "no host name", [("a,"):rep(600000)] = "longer than 1 MiB",
  }) do
    support.raises("f:2: ", hosts.parse, "ok port=1\n" .. line, "f")
    support.raises(cause, hosts.parse, "ok port=1\n" .. line, "f")
  end
  support.raises("f:1: the list names no host", hosts.parse, "# none\n", "f")
  support.raises("UTF-8", hosts.read, support.temp_file("", "\xff\xfea\0"))
end

return T
