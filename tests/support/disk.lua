-- A disk that fills up: a small tmpfs, in a mount namespace of the command's own.
local fs = require("rille.fs")
local lu = require("luaunit")
local support = require("tests.support")
local M = {}

local SCRIPT = [[folder=$1 kept=$2 pages=$3 names=$4; shift 4
mount -t tmpfs -o "size=16m,nr_inodes=$(($(find "$kept" | wc -l) + 1 + names))" full "$folder" &&
  cp -a "$kept/." "$folder" && rm -r "$kept" &&
  fallocate -l $((($(stat -fc %a "$folder") - pages) * $(stat -fc %S "$folder"))) "$folder/.fill" ||
  exit 99
"$@"
code=$?
rm "$folder/.fill" && cp -a "$folder" "$kept" && exit $code]]

local can_mount

-- Calls `action(confine)`, where `confine` goes before one shell command. For that command `folder`
-- has room for only `room.pages` more pages, or `room.names` more files and folders. Afterwards it
-- holds what the command left, and has room again.
function M.within(folder, room, action)
  can_mount = can_mount or os.execute("unshare -rm mount -t tmpfs none /tmp 2>/dev/null")
  lu.skipIf(not can_mount, "this user cannot mount a tmpfs in a namespace")
  fs.make_folder(folder)
  fs.rename(folder, folder .. ".kept")
  fs.make_folder(folder)
  local first, second = action(("unshare -rm sh -c %s sh %s %s.kept %d %d "):format(
    support.quote(SCRIPT), folder, folder, room.pages or 2000, room.names or 1000))
  fs.remove_tree(folder)
  fs.rename(folder .. ".kept", folder)
  return first, second
end

-- As `support.rille`, with little room in `folder`. `input` is a file to pipe in.
function M.rille(folder, room, arguments, environment, input)
  return M.within(folder, room, function(confine)
    local stdout, stderr = support.temp_path(), support.temp_path()
    local _, _, code = os.execute(("cat %s | %s >%s 2>%s"):format(input or "/dev/null",
      confine .. support.command(arguments, environment), stdout, stderr))
    lu.assertNotEquals(code, 99, fs.read(stderr))
    return { code = code, stdout = fs.read(stdout), stderr = fs.read(stderr) }
  end)
end

-- The bytes of every file under a folder, by its path from there.
function M.contents(folder, prefix, files)
  files = files or {}
  for _, name in ipairs(fs.list(folder)) do
    local path, key = folder .. "/" .. name, (prefix or "") .. name
    if fs.is_folder(path) then
      M.contents(path, key .. "/", files)
    else
      files[key] = fs.read(path)
    end
  end
  return files
end

return M
