local fs = require("rille.fs")
local lu = require("luaunit")
local support = require("tests.support")
local T = {}

function T.test_write_replaces_a_file_and_leaves_no_draft()
  local folder = support.temp_path() .. "/a/b"
  lu.assertTrue(fs.make_folder(folder))
  lu.assertFalse(fs.make_folder(folder))
  fs.write(folder .. "/z", "old")
  fs.write(folder .. "/z", "n\0w\r\n")
  fs.write(folder .. "/y", "")
  lu.assertEquals({ fs.read(folder .. "/z"), fs.size(folder .. "/z") }, { "n\0w\r\n", 5 })
  lu.assertEquals(fs.list(folder), { "y", "z" })
end

function T.test_failures_name_the_path_and_the_cause()
  local missing, file = support.temp_path(), support.temp_file("", "x")
  support.raises("cannot read " .. missing .. ": No such file", fs.read, missing)
  support.raises("cannot write " .. missing .. "/a: No such file", fs.write, missing .. "/a", "")
  support.raises(fs.parent(file) .. ": Is a directory", fs.read, fs.parent(file))
  support.raises(file .. ": File exists", fs.make_folder, file)
  support.raises(file .. ": Not a directory", fs.list, file)
end

function T.test_a_file_or_pipe_is_read_up_to_a_limit()
  local text = ("0123456789"):rep(20000)
  local path, pipe = support.temp_file("", text), support.temp_path()
  lu.assertEquals(fs.read(path, #text), text)
  support.raises(path .. " is over the limit of 199999 bytes", fs.read, path, #text - 1)
  assert(os.execute(("mkfifo %s; cat %s >%s &"):format(pipe, path, pipe)))
  lu.assertEquals(fs.read(pipe, #text), text)
end

function T.test_write_leaves_a_pipe_in_its_place()
  local pipe = support.temp_path()
  assert(os.execute("mkfifo " .. pipe))
  support.raises("a device, a pipe or a socket", fs.write, pipe, "x")
  lu.assertTrue(os.execute("test -p " .. pipe))
end

function T.test_remove_tree_does_not_follow_links()
  local kept, doomed = support.temp_path(), support.temp_path()
  fs.make_folder(kept)
  fs.write(kept .. "/file", "x")
  fs.make_folder(doomed .. "/inner")
  fs.symlink(kept, doomed .. "/inner/link")
  fs.remove_tree(doomed)
  lu.assertEquals({ fs.exists(doomed), fs.list(kept) }, { false, { "file" } })
end

function T.test_paths()
  local parents = { ["a/b/c"] = "a/b", ["a/b/"] = "a", a = ".", ["/a"] = "/", ["/"] = "/" }
  for path, parent in pairs(parents) do
    lu.assertEquals(fs.parent(path), parent, path)
  end
  lu.assertEquals(fs.absolute("tests/../absent/x"), fs.absolute(".") .. "/absent/x")
end

function T.test_a_lock_excludes_others_until_it_is_closed()
  local path = support.temp_path()
  do
    local held <close> = fs.lock(path)
    lu.assertNotNil(held)
    lu.assertNil(fs.lock(path))
  end
  local again <close> = fs.lock(path)
  lu.assertNotNil(again)
end

return T
