local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")
local private = require("rille.host.private")
local zmq = require("rille.host.zmq")

--- CURVE keys, for tcp. People see them as 64 hexadecimal digits.
---@class rille.sockets.keys
local M = {}

local FORMAT = 1

--- A key's digits.
---@param key string
---@return string
function M.encode(key)
  return ("%02x"):rep(#key):format(key:byte(1, -1))
end

--- The key that `text` spells, if it does.
---@param text any
---@return string?
function M.decode(text)
  return type(text) == "string" and #text == 64 and not text:find("%X")
    and text:gsub("..", function(pair) return string.char(tonumber(pair, 16)) end) or nil
end

--- Writes a new pair into `path`, for its owner alone, and the public key into `path.pub`.
---@param path string
---@return string public_path
function M.create(path)
  local public, secret = zmq.key_pair()
  if fs.exists(path .. ".pub") then
    errors.fail("cannot write %s.pub: File exists", path)
  end
  local made, cause = private.make_file(path,
    json.encode({ format = FORMAT, public = M.encode(public), secret = M.encode(secret) }) .. "\n")
  if not made then
    errors.fail("cannot write %s", cause)
  end
  fs.write(path .. ".pub", M.encode(public) .. "\n")
  return path .. ".pub"
end

--- Reads a pair that `create` wrote.
---@param path string
---@return string public, string secret
function M.read_pair(path)
  local ok, pair = errors.try(json.decode, fs.read(path))
  pair = ok and json.is_object(pair) and pair.format == FORMAT and pair or {}
  local public, secret = M.decode(pair.public), M.decode(pair.secret)
  if not (public and secret) then
    errors.fail("%s is no secret key; rille attach --new-key FILE writes one", path)
  elseif not private.is_private(path) then
    errors.fail("others can reach the secret key %s; it must be yours, with chmod 600", path)
  end
  ---@cast public string
  ---@cast secret string
  return public, secret
end

--- Reads public keys, one a line. What follows a key, or a `#`, is a comment.
---@param path string
---@return string[]
function M.read_list(path)
  local list, number = {}, 0
  local text = fs.read(path):gsub("^\xef\xbb\xbf", ""):gsub("\r\n?", "\n")
  for line in text:gmatch("([^\n]*)\n?") do
    local word = line:match("^%s*([^%s#]+)")
    number = number + 1
    list[#list + 1] = word and (M.decode(word) or errors.fail(
      "%s:%d: a public key is 64 hexadecimal digits, as in a .pub file", path, number))
  end
  if #list == 0 then
    errors.fail("%s lists no key, so nobody could come in", path)
  end
  return list
end

--- What a client needs for tcp.
---@param path string The file of its secret key.
---@param job_key string In digits.
---@return rille.sockets.ClientKeys
function M.for_client(path, job_key)
  local job = M.decode(job_key) or errors.usage("--job-key must be 64 hexadecimal digits")
  local public, secret = M.read_pair(path)
  return { job = job, public = public, secret = secret }
end

return M
