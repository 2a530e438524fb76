-- Hostfiles, Slurm's node lists and files of switches. They are only parsed.
local hosts = require("rille.ranks.hosts")
local topology = require("rille.cluster.topology")

local SWITCHES = "#switches\n"

local function check_hosts(text)
  local parsed = hosts.parse(text, "hostfile")
  for _, host in ipairs(parsed) do
    assert(#host.name <= 255 and host.name:find("^[%w_:.][%w_:.%%-]*$"), "an unsafe host name")
    assert(host.user == nil or hosts.is_name(host.user), "an unsafe user name")
  end
  local written = hosts.format(parsed)
  for _, again in ipairs({ written, topology.reorder(text, parsed) }) do
    local ok, reread = pcall(hosts.parse, again, "rewritten")
    assert(ok and hosts.format(reread) == written, "rewriting the file changed its hosts")
  end
end

return {
  seeds = function()
    return {
      "192.0.2.6\n192.0.2.7\n",
      "node1 slots=8 max_slots=8\nnode2 slots = 2\tmax-slots =4\nNode1 cpu=2\n",
      "# x\na // y\n/* b\nc */ d /* e */ count=2 # /*\nf",
      "\u{FEFF}ann@a:4\r\n\r\nb username=bo port=2222\r\n",
      "2001:db8::1 slots=2\n::1\n[2001:db8::2]:4\nfe80::1%eth0",
      "node[01-03,07],gpu7:3, r[1-2]n[08-11]-ib slots=4",
      SWITCHES .. "node[1,3] leafA spine1\nnode2,node4\tleafB # x\n",
    }
  end,
  words = { "slots=", "max_slots=", "port=", "username=", "[", "]", "[1]", "[1-9]", "[0-1]", "-",
    ",", ":", "::", "@", "%", "#", "//", "/*", "*/", "\r", "\n", " ", "\u{FEFF}", "1000000",
    "65535", "999999999999999999" },
  quick_cases = 150,
  read = function(input, path)
    if input:sub(1, #SWITCHES) ~= SWITCHES then
      return check_hosts(input)
    end
    topology.read_switches(path)
  end,
}
