local Cache = require("rille.hub.cache")
local errors = require("rille.errors")
local fs = require("rille.fs")
local http = require("rille.hub.http")
local json = require("rille.json")
local settings = require("rille.hub.settings")
local terminal = require("rille.terminal")

--- One commit of a model or a data set, as the hub has it.
---@class rille.hub.Remote
---@field commit string
---@field private name string
---@field private kind table
local Remote = {}
Remote.__index = Remote

local MAX_PAGE_BYTES, MAX_PAGES, ANNOUNCED_BYTES = 1 << 24, 100, 1e7

--- Any answer about the `probe` names the commit, but only a model must have that file.
local KINDS = {
  model = { noun = "model", prefix = "", api = "models", probe = "config.json" },
  dataset = { noun = "data set", prefix = "datasets/", api = "datasets", probe = "README.md" },
}

---@param text string
---@param kept string A character class of what needs no escape.
---@return string
local function escape(text, kept)
  return (text:gsub("[^" .. kept .. "]", function(byte)
    return ("%%%02X"):format(byte:byte())
  end))
end

---@return string
local function file_url(kind, name, revision, file)
  return ("%s/%s%s/resolve/%s/%s"):format(settings.endpoint(), kind.prefix, name,
    escape(revision, "%w._~-"), escape(file, "%w/._~-"))
end

---@param url string
---@return rille.hub.Answer
local function head(url)
  return http.persist(function()
    return http.send({ url = url })
  end)
end

---@param answer rille.hub.Answer
---@return string
local function cause(answer)
  local message = answer.headers["x-error-message"]
  return answer.problem or ("HTTP status %d%s"):format(answer.status,
    message and ", " .. message or "")
end

--- Why the hub refused to describe a model or a data set.
---@param answer rille.hub.Answer
---@param revision string
---@param noun string
---@return string
local function refusal(answer, revision, noun)
  local endpoint = settings.endpoint()
  local advice = settings.token() and "check that your token (HF_TOKEN) may read it"
    or "set HF_TOKEN"
  local reasons = {
    GatedRepo = ("the %s is gated; accept its terms at %s, and %s"):format(noun, endpoint, advice),
    RevisionNotFound = ('the %s has no revision "%s"'):format(noun, revision),
    EntryNotFound = "the model has no config.json, so it is not in transformers' format",
  }
  return reasons[answer.headers["x-error-code"]]
    or ("no such folder, and no such %s at %s (%s); if it is private, %s")
    :format(noun, endpoint, cause(answer), advice)
end

--- Asks the hub which commit a revision stands for. Fails if the hub refuses.
---@param name string
---@param revision string
---@param kind_name? "dataset" If it is not a model.
---@return rille.hub.Remote? remote Absent if the hub cannot be reached.
---@return string? problem
function Remote.find(name, revision, kind_name)
  local kind = KINDS[kind_name or "model"]
  local answer = head(file_url(kind, name, revision, kind.probe))
  local is_absent = answer.headers["x-error-code"] == "EntryNotFound"
  if is_absent and not kind_name then
    local adapter = head(file_url(kind, name, revision, "adapter_config.json"))
    answer = adapter.headers["x-error-code"] == "EntryNotFound" and answer or adapter
  end
  local has_no_card = kind_name and is_absent
  local commit = answer.headers["x-repo-commit"] or ""
  if http.is_outage(answer) then
    return nil, ("%s cannot be reached (%s)"):format(settings.endpoint(), cause(answer))
  elseif answer.status >= 400 and not has_no_card then
    errors.fail("%s: %s", name, refusal(answer, revision, kind.noun))
  elseif not Cache.is_commit(commit) then
    return nil, ("%s is not a hub: its answer names no commit"):format(settings.endpoint())
  end
  return setmetatable({ name = name, kind = kind, commit = commit }, Remote), nil
end

--- One page of a listing, and the address of the next.
---@private
---@param url string
---@return table[], string?
function Remote:page(url)
  local is_json, entries
  local answer = http.persist(function()
    local parts, size = {}, 0
    local attempt = http.send({
      url = url,
      on_body = function(bytes)
        parts[#parts + 1], size = bytes, size + #bytes
        if size > MAX_PAGE_BYTES then
          errors.fail("%s: the list of its files is too long", self.name)
        end
      end,
    })
    is_json, entries = pcall(json.decode, table.concat(parts))
    if not (is_json or attempt.problem) and attempt.status == 200 then
      -- An answer that states no length shows only in this way that it was cut.
      attempt.is_transient = attempt.headers["content-length"] == nil
      attempt.problem = ("%s: %s"):format(url, entries)
    end
    return attempt
  end)
  if answer.problem or answer.status ~= 200 then
    errors.fail("%s: cannot list its files: %s", self.name, cause(answer))
  end
  local following = (answer.headers.link or ""):match('<(https?://[^%c>]*)>; *rel="next"')
  return json.is_array(entries) and entries or {}, following
end

---@private
---@param suffix string Follows the commit in the listing's address.
---@param skipped_type? string
---@return table<string, integer>
function Remote:sizes(suffix, skipped_type)
  ---@type string?
  local url = ("%s/api/%s/%s/tree/%s%s"):format(settings.endpoint(), self.kind.api, self.name,
    self.commit, suffix)
  local sizes = {}
  for _ = 1, MAX_PAGES do
    local entries
    entries, url = self:page(url --[[@as string]])
    for _, entry in ipairs(entries) do
      if json.is_object(entry) and type(entry.path) == "string"
        and not (skipped_type and entry.type == skipped_type) then
        sizes[entry.path] = math.tointeger(entry.size) or 0
      end
    end
    if not url then
      break
    end
  end
  if url then
    errors.fail("%s: the list of its files is too long", self.name)
  end
  return sizes
end

--- Lists one folder.
---@param folder? string By default, the top one.
---@return table<string, integer> sizes Of each file and folder, by its path from the top.
function Remote:list(folder)
  return self:sizes(folder and "/" .. folder or "")
end

--- Lists the files in all folders.
---@return table<string, integer> sizes By path from the top.
function Remote:list_files()
  return self:sizes("?recursive=true", "directory")
end

--- Appends what one request brings to the file at `path`.
---@param url string
---@param path string
---@param size integer Of the whole file.
---@param progress rille.Progress
---@return rille.hub.Answer
local function fetch_rest(url, path, size, progress)
  local file <close>, problem = io.open(path, "ab")
  if not file then
    errors.fail("cannot write %s", problem)
  end
  ---@cast file file*
  file:setvbuf("no")
  local have, has_begun = fs.size(path), false
  local function on_body(bytes, answer)
    if not has_begun then
      has_begun = true
      -- A server that does not do ranges starts again from the first byte.
      local first = tonumber((answer.headers["content-range"] or ""):match("^bytes (%d+)") or 0)
      if first > have then
        errors.fail("%s sent another part of the file than was asked for", url)
      end
      have = first --[[@as integer]]
      fs.truncate(path, have)
    end
    have = have + #bytes
    if have > size then
      fs.remove_tree(path)
      errors.fail("%s sent more than the file's %d bytes", url, size)
    end
    local is_written, cause_of_failure = file:write(bytes)
    if not is_written then
      errors.fail("cannot write %s: %s", path, cause_of_failure)
    end
    progress:update(have)
  end
  if have == size then
    return { status = 200, headers = {} }
  end
  local answer = http.send({ url = url, from = have < size and have or 0, on_body = on_body })
  if not answer.problem and answer.status // 100 == 2 and have ~= size then
    answer.problem, answer.is_transient = ("%d of %d bytes came"):format(have, size), true
  end
  return answer
end

--- Completes the file at `path`, going on from what is there.
---@private
function Remote:download(file, path, size)
  if size >= ANNOUNCED_BYTES then
    terminal.note(("downloading %s of %s (%.0f MB)"):format(file, self.name, size / 1e6))
  end
  local progress <close> = terminal.progress({ label = file, total = size, unit = "bytes" })
  local url = file_url(self.kind, self.name, self.commit, file)
  local furthest = fs.exists(path) and fs.size(path) or 0
  local answer = http.persist(function()
    local attempt = fetch_rest(url, path, size, progress)
    local before = furthest
    furthest = math.max(furthest, fs.size(path))
    return attempt, furthest > before
  end)
  if answer.problem or answer.status // 100 ~= 2 then
    errors.fail("%s: cannot download %s: %s; the next try goes on from where this one stopped",
      self.name, file, cause(answer))
  end
end

--- Brings one of its files into the cache.
---@param cache rille.hub.Cache
---@param file string
---@param listed_size integer Serves if the hub gives no size with the file.
function Remote:copy(cache, file, listed_size)
  local answer = head(file_url(self.kind, self.name, self.commit, file))
  if answer.problem or answer.status >= 400 then
    errors.fail("%s: cannot download %s: %s", self.name, file, cause(answer))
  end
  local headers = answer.headers
  local etag = (headers["x-linked-etag"] or headers.etag or ""):gsub("^W/", ""):gsub('"', "")
  local size = headers["x-linked-size"] or answer.status == 200 and headers["content-length"]
  if not etag:find("^%w[%w._-]*$") then
    errors.fail('%s: the etag of %s, "%s", cannot name a file', self.name, file, etag)
  end
  cache:add(self.commit, file, etag, function(path)
    self:download(file, path, math.tointeger(tonumber(size or "")) or listed_size)
  end)
end

return Remote
