local fs = require("rille.fs")
local lu = require("luaunit")
local support = require("tests.support")
local T = {}

function T.test_one_line_prints_what_it_returns()
  lu.assertEquals(support.succeed({ "-e", "1 + 1, nil" }), "2\tnil\n")
  lu.assertEquals(support.succeed({ "-e", "local x = ... return x", "a" }), "a\n")
  lu.assertEquals(support.succeed({ "-e", "return" }), "")
end

function T.test_a_script_gets_its_arguments_however_it_was_saved()
  local script = support.temp_file(".lua", "\xef\xbb\xbf#!/usr/bin/env rille\r\nprint(arg[0], ...)")
  lu.assertEquals(support.succeed({ script, "--x", "y" }), script .. "\t--x\ty\n")
end

function T.test_a_script_in_a_windows_code_page_runs_with_a_warning()
  local script = support.temp_file(".lua", "\r\n\rprint(#'caf\xe9')")
  lu.assertEquals({ support.succeed({ script }) }, { "4\n", ("warning: %s:3: this line is not "
    .. "UTF-8, as data and samples are; save the file as UTF-8\n"):format(script) })
  lu.assertEquals({ support.succeed({ support.temp_file(".lua", "print(#'café')") }) },
    { "5\n", "" })
end

function T.test_help_and_version()
  lu.assertStrContains(support.succeed({ "--help" }), "Lists the features")
  lu.assertStrMatches(support.succeed({ "--version" }), "rille %d+%.%d+%.%d+\n")
end

function T.test_wrong_usage()
  support.refuse({ "hoks" }, 2, "no command hoks; did you mean hooks?")
  support.refuse({ "a.yaml" }, 2, "rille run a.yaml")
  support.refuse({ "run" }, 2, "FILE.yaml")
  support.refuse({ "-e" }, 2, "needs Lua code")
  support.refuse({ "absent.lua" }, 1, "absent.lua: No such file")
end

function T.test_an_error_is_one_message_with_the_users_whole_path_and_line()
  local faults = {
    ["local x = nil + 1"] = "attempt to perform arithmetic on a nil value",
    ["x = = 1"] = "unexpected symbol near '='",
    ["error({})"] = "an error was raised with a table",
    ["error('\\27[2J', 0)"] = "\\x1b[2J",
    ["rille.fs.read('/absent')"] = "cannot read /absent: No such file or directory",
    ["rille.fs.parent(nil)"] = "attempt to index a nil value (local 'path')",
  }
  for code, message in pairs(faults) do
    local script = support.temp_file(("long"):rep(20) .. ".lua", "\n" .. code)
    local result = support.rille({ script })
    lu.assertEquals({ result.code, result.stderr },
      { 1, ("rille: %s:2: %s\n"):format(script, message) })
  end
  lu.assertStrContains(support.rille({ "-e", "error()" }, { RILLE_TRACEBACK = 1 }).stderr,
    "traceback")
end

function T.test_a_closed_pipe_and_a_failed_write_are_each_named()
  local log = support.temp_path()
  local endless = support.command({ "-e", "while true do print(1) end" })
  os.execute(("trap '' PIPE; %s 2>%s | head -n 1 >/dev/null"):format(endless, log))
  lu.assertEquals(fs.read(log), "rille: the reader of the output has closed the pipe\n")
  for _, arguments in ipairs({ { "-e", "print(1)" }, { "hooks", "--help" } }) do
    lu.assertEquals(select(3, os.execute(support.command(arguments) .. " >/dev/full 2>" .. log)), 1)
    lu.assertStrContains(fs.read(log), "cannot write to standard output")
  end
end

function T.test_new_writes_files_whose_tests_pass_and_overwrites_nothing()
  for _, kind in ipairs({ "feature", "reward", "pipeline" }) do
    local folder = support.temp_path()
    support.succeed({ "new", kind, "My_idea", "--out", folder })
    lu.assertEquals(fs.list(folder), { "my_idea.lua", "my_idea_test.lua" })
    lu.assertEquals(support.succeed({ folder .. "/my_idea_test.lua" }), "passed\n")
    support.refuse({ "new", kind, "my-idea", "--out", folder }, 1, "exists already")
  end
  support.refuse({ "new", "featur", "x" }, 2, "did you mean feature?")
  support.refuse({ "new", "feature", "../x" }, 2, "NAME must be")
end

return T
