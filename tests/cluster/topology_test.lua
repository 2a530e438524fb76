local Mock = require("tests.support.mock_cluster")
local fs = require("rille.fs")
local lu = require("luaunit")
local support = require("tests.support")
local topology = require("rille.cluster.topology")
local T = {}

function T.test_the_sort_keeps_lines_and_a_backup_and_is_stable()
  local text = "# all\nnode1:8\nlost\nnode2:8 # old\n# new\nnode3:8\nnode4:8"
  local mock = Mock.new(text)
  mock:write("switches", "\xef\xbb\xbfnode[1,3] A\r\n\r\nNode2 B # x\r\nnode4\tB\r\n")
  local done = mock:run({ "topo", "--switches", "switches", "--json" })
  lu.assertEquals(Mock.columns(done.rows, "host", "leaf"),
    "node1 A; node3 A; node2 B; node4 B; lost null")
  lu.assertEquals(mock:read("hostfile"), text)
  for _ = 1, 2 do
    lu.assertEquals(mock:run({ "topo", "--switches", "switches", "--sort" }).code, 0)
    lu.assertEquals(mock:read("hostfile"),
      "# all\nnode1:8\n# new\nnode3:8\nnode2:8 # old\nnode4:8\nlost\n")
  end
  lu.assertEquals({ mock:read("hostfile.bak"), mock:read("log") }, { text, "" })
  lu.assertFalse(fs.exists(mock.folder .. "/hostfile.bak.1"))
  mock:write("hostfile", "node[1-3]:2")
  mock:run({ "topo", "--switches", "switches", "--sort" })
  lu.assertEquals(mock:read("hostfile"), "node1 slots=2\nnode3 slots=2\nnode2 slots=2\n")
  lu.assertEquals(mock:read("hostfile.bak.1"), "node[1-3]:2")
end

function T.test_a_blank_in_a_list_of_hosts_does_not_make_a_host_a_leaf()
  for _, line in ipairs({ "a, b leaf", "a ,b leaf", "a, leaf, spine", "a,leaf", "a b c d" }) do
    support.raises(":2: a line is HOSTS LEAF [SPINE]", topology.read_switches,
      support.temp_file("", "\r" .. line))
  end
end

function T.test_spines_come_before_leaves()
  local function at(spine, leaf)
    return { spine = spine, leaf = leaf }
  end
  lu.assertEquals(topology.order(6,
    { at("y", "b"), at("x", "a"), nil, at("y", "a"), at("x", "a"), at("y", "b") }),
    { 1, 6, 4, 2, 5, 3 })
end

function T.test_subnets()
  lu.assertEquals(topology.subnet("192.0.2.130", 25), "192.0.2.128/25")
  lu.assertEquals(topology.subnet("10.9.8.7", 12), "10.0.0.0/12")
  lu.assertEquals(topology.subnet("2001:db8:0:1f::5", 60), "2001:db8:0:10:0:0:0:0/60")
end

return T
